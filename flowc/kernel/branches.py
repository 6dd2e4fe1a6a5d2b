"""The parallel branches of one node: the tasks that it starts, as by `gather` or a `TaskGroup`.

A branch is named by who started it and in what order, so it has the same name when the node runs
again, however the timing differs.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from flowc.kernel.surroundings import CompletionOrder
from flowc.kernel.tasks import Task

#: In the path of a task that was not started through the event loop, and so has no known place.
UNPLACED = "?"


@dataclass(slots=True, eq=False)
class Branch:
    parent: Branch | None
    #: Such as "/pay1/check0": the second task of `pay`, and its first of `check`.
    path: str
    #: Sorts branches in the order of the code that started them.
    rank: tuple[int, ...]
    #: When it was started, by `Branches.tick`.
    born: int
    #: The callee and arguments of its last call, or else of its parent's when it was started.
    last_call: str = ""
    task: Task | None = None
    #: Whether it is in a call that is under way, in one that waits, or in the node's own code.
    state: Literal["calling", "waiting", "free"] = "free"
    has_called: bool = False
    #: Whether it has replayed a value by its place alone, though its variables have changed.
    may_have_swapped: bool = False
    _started: dict[str, int] = field(default_factory=dict)
    _ranks: int = 0

    def next_rank(self) -> tuple[int, ...]:
        self._ranks += 1
        return (*self.rank, self._ranks)

    def child(self, name: str, born: int, index: int | None = None) -> Branch:
        """`index` places it among tasks that are started together, in no order."""
        name = name if index is None else f"{name}#{index}."
        # Counted by name, so that tasks which a library starts in between change nothing.
        number = self._started[name] = self._started.get(name, -1) + 1
        path = f"{self.path}/{name}{'' if name == UNPLACED else number}"
        rank = self.next_rank() if index is None else (*self.rank, self._ranks, index)
        return Branch(self, path, rank, born, self.last_call)

    @property
    def has_children(self) -> bool:
        return bool(self._started)

    def lineage(self, moment: int) -> Iterator[tuple[Branch, int]]:
        """This branch at `moment`, then each ancestor at the moment that the line left it."""
        yield (branch := self), moment
        while branch.parent:
            yield branch.parent, branch.born
            branch = branch.parent


class Branches:
    """`changed` is called whenever a branch starts, ends or changes its state."""

    def __init__(self, root: Task | None, changed: Callable[[], None]) -> None:
        self.root = Branch(None, "", (), 0, task=root)
        self.live: dict[Task | None, Branch] = {root: self.root}
        #: The live branches that are in the node's own code.
        self.free = {self.root}
        self.by_path = {"": self.root}
        #: Tasks that have ended after a call. They are kept until their errors are masked.
        self._ended_tasks: list[Task] = []
        self._completion_order = CompletionOrder()
        self.calling = self._ticks = 0
        self.changed = changed
        self._starting: Branch | None = None

    def tick(self) -> int:
        self._ticks += 1
        return self._ticks

    def current(self) -> Branch:
        task = asyncio.current_task()
        if branch := self.live.get(task):
            return branch
        # An eager task takes its first step before `spawn` has it.
        branch = self._starting or self.root.child(UNPLACED, self.tick())
        self.by_path[branch.path] = branch
        if task:
            self._bind(branch, task)
        return branch

    def spawn(self, coroutine: Any, create: Callable[[], Task]) -> Task:
        name, index = (
            getattr(coroutine, "__name__", "task"),
            self._completion_order.place(coroutine),
        )
        if isinstance(index, str):
            name, index = f"{name}~{index}.", int(index, 16)
        outer, self._starting = self._starting, self.current().child(name, self.tick(), index)
        try:
            self._bind(self._starting, task := create())
        finally:
            self._starting = outer
        return task

    def move(self, branch: Branch, state: Literal["calling", "waiting", "free"]) -> None:
        self.calling += (state == "calling") - (branch.state == "calling")
        branch.state = state
        (self.free.add if state == "free" else self.free.discard)(branch)
        self.changed()

    def _bind(self, branch: Branch, task: Task) -> None:
        if branch.task is None:
            branch.task, self.live[task] = task, branch
            self.by_path[branch.path] = branch
            self.free.add(branch)
            task.add_done_callback(self._ended)
            self.changed()

    def _ended(self, task: Task) -> None:
        branch = self.live.pop(task)
        branch.task = None
        self._ended_tasks += [task] if branch.has_called else []
        self.free.discard(branch)
        self.changed()


def owns(path: str, others: Iterable[str]) -> bool:
    """Whether the branch at `path` is, or is an ancestor of, any of the others."""
    return any(other == path or other.startswith(f"{path}/") for other in others)
