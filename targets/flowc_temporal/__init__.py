"""The Temporal target. Importing this package, or generating code, does not import Temporal."""

from flowc_temporal.compile.generator import TemporalTarget

target = TemporalTarget()
