"""What a planner asks about its plan: is it complete, is it stalled, and why."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from flowc.plans.tasks import PlanState

_SHOWN = 8  # of a cycle's tasks


@dataclass(frozen=True)
class Blocker:
    """The root cause of a task's never running, however many tasks lie between."""

    reason: Literal["failed", "unknown", "cycle"]
    #: The prerequisite that failed or is unknown, or the tasks that wait for each other.
    ids: tuple[str, ...]
    #: The failed prerequisite's error.
    error: str | None = None

    def __str__(self) -> str:
        names = ", ".join(map(repr, self.ids[:_SHOWN])) + (", ..." if self.ids[_SHOWN:] else "")
        if self.reason == "cycle":
            return f"its prerequisites form a cycle: {names}"
        if self.reason == "unknown":
            return f"prerequisite {names} is unknown"
        return f"prerequisite {names} failed" + (f": {self.error}" if self.error else "")


def unmet_needs(state: PlanState) -> dict[str, list[str]]:
    """Each unfinished task in order, with those of its prerequisites that have not succeeded."""
    succeeded = {result.task_id: not result.failed for result in state.results}
    return {
        task.id: [id for id in task.prerequisites if not succeeded.get(id)]
        for task in state.tasks
        if task.id not in succeeded
    }


def plan_complete(state: PlanState) -> bool:
    """Whether every task has finished. A task that failed has finished too."""
    return not unmet_needs(state)


def plan_stalled(state: PlanState) -> bool:
    """Whether some tasks remain, and none of them can run."""
    needs = unmet_needs(state)
    return bool(needs) and all(needs.values())


def plan_blockers(state: PlanState) -> dict[str, Blocker]:
    """Why each task that cannot run as the plan stands cannot, by id and in the tasks' order."""
    needs = unmet_needs(state)
    results = {result.task_id: result for result in state.results}
    place = {id: index for index, id in enumerate(needs)}
    graph: nx.DiGraph[str] = nx.DiGraph(dict[str, Iterable[str]](needs))
    found: dict[str, Blocker | None] = {}
    # Groups come prerequisites first, so a task's cause is known by the time that it is reached.
    for group in nx.strongly_connected_components(graph):
        id, *others = group
        blocker: Blocker | None
        if others or graph.has_edge(id, id):
            blocker = Blocker("cycle", tuple(sorted(group, key=place.__getitem__)))
        elif id in needs:
            blocker = next(filter(None, (found[need] for need in needs[id])), None)
        elif id in results:
            blocker = Blocker("failed", (id,), results[id].error)
        else:
            blocker = Blocker("unknown", (id,))
        found |= dict.fromkeys(group, blocker)
    return {id: blocker for id in needs if (blocker := found[id])}
