"""What generated code imports."""

from flowc_temporal.activities import FlowActivities
from flowc_temporal.connection import TemporalUnavailable, connect
from flowc_temporal.serving import WORKER_OPTIONS, serve
from flowc_temporal.workflow import FlowWorkflow

__all__ = [
    "WORKER_OPTIONS",
    "FlowActivities",
    "FlowWorkflow",
    "TemporalUnavailable",
    "connect",
    "serve",
]
