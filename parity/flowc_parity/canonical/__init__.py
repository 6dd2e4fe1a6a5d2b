"""The canonical cases: small flows with literal expected results, which every target must pass."""

from flowc_parity.canonical.cases import CASES
from flowc_parity.canonical.driver import check_case, play_case
from flowc_parity.canonical.script import Case

__all__ = ["CASES", "Case", "check_case", "play_case"]
