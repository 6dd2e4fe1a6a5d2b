"""What generated code imports."""

from flowc_temporal.runtime.activities import FlowActivities
from flowc_temporal.runtime.connection import TemporalUnavailable, connect
from flowc_temporal.runtime.sealing import sealed
from flowc_temporal.runtime.worker import WORKER_OPTIONS, serve
from flowc_temporal.runtime.workflow import FlowWorkflow

__all__ = [
    "WORKER_OPTIONS",
    "FlowActivities",
    "FlowWorkflow",
    "TemporalUnavailable",
    "connect",
    "sealed",
    "serve",
]
