"""What both FlowGram protocols need to know of a task."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from flowc.canvas.executions import Execution
from flowc.errors import FlowcError
from flowc.serve.service import TaskService
from flowc.serve.task import ENDED, Call, Task

R = TypeVar("R", Execution, Call)


class Standing(NamedTuple):
    #: One of a task's five.
    status: str
    started: float | None
    ended: float | None

    @property
    def terminated(self) -> bool:
        return self.status in ENDED

    @classmethod
    def of_task(cls, task: Task) -> Standing:
        return cls(task.status, task.started, task.ended)

    @classmethod
    def of_node(cls, executions: Sequence[Execution]) -> Standing:
        if not executions:
            return cls("pending", None, None)
        latest = executions[-1]
        status = latest.status if latest.status in ENDED else "processing"
        return cls(status, executions[0].started, latest.ended)


def by_node(records: Iterable[R]) -> dict[str, list[R]]:
    grouped: dict[str, list[R]] = {}
    for record in records:
        grouped.setdefault(record.node or "", []).append(record)
    return grouped


async def nodes_of(service: TaskService, task: Task) -> dict[str, dict[str, Any]]:
    """Each node's settings. A task is still reported once its flow cannot be had any more."""
    try:
        return (await service.catalog.of(task)).nodes
    except FlowcError:
        return {}
