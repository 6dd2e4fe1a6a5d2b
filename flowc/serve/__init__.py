"""Runs flows and submitted canvases as durable tasks. See docs/serve.md.

Only `flowc.serve.http` needs the `serve` extra.
"""

from flowc.serve.access import Access
from flowc.serve.bounds import Bounds, Busy
from flowc.serve.catalog import UnknownFlow
from flowc.serve.scheduler import UnknownTask
from flowc.serve.service import TaskService
from flowc.serve.task import Call, Task, TaskEvent

__all__ = [
    "Access", "Bounds", "Busy", "Call", "Task", "TaskEvent", "TaskService", "UnknownFlow",
    "UnknownTask",
]  # fmt: skip
