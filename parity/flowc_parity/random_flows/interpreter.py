"""The rules again, as slowly and plainly as they can be put, sharing no code with the kernel.

Nothing here is concurrent or stored. It runs a `Trial` one node at a time, keeps what has finished
in dicts, and searches the graph afresh for every question about it.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from flowc_parity.random_flows.spec import END, Children, FlowSpec, Items, NodeSpec, Trial, Work

MAX_TURNS = 10
EDITS = {"n": 100, "total": 50, "log": ["edited"]}
Writes = dict[str, Any]


@dataclass(frozen=True)
class Reset:
    value: int


@dataclass
class Failed(Exception):
    kind: str
    path: str | None


@dataclass
class Waiting(Exception):
    #: The payload of each request, by its id.
    requests: dict[str, Any]


def reaches(flow: FlowSpec, source: str, target: str, *, by_loop_edges: bool) -> bool:
    seen = {source}
    for _ in flow.nodes:
        for node in flow.nodes:
            if node.name in seen:
                seen |= {
                    name for name in node.to
                    if by_loop_edges or not (node.route and name in node.route.loop)
                }  # fmt: skip
    return target in seen


def upstream(flow: FlowSpec, k: str, j: str) -> bool:
    return reaches(flow, k, j, by_loop_edges=False) or (
        reaches(flow, k, j, by_loop_edges=True) and not reaches(flow, j, k, by_loop_edges=True)
    )


def encloses(flow: FlowSpec, outer: str, inner: str) -> bool:
    return reaches(flow, outer, inner, by_loop_edges=True) and (
        not reaches(flow, inner, outer, by_loop_edges=True)
        or reaches(flow, inner, outer, by_loop_edges=False)
    )


def merged(state: dict[str, Any], writes: Iterable[Writes]) -> dict[str, Any]:
    state = copy.deepcopy(state)
    pairs = [pair for each in writes for pair in each.items()]
    for name, value in sorted(pairs, key=lambda pair: not isinstance(pair[1], Reset)):
        if isinstance(value, Reset):
            state[name] = value.value
        elif name in ("log", "errors", "total"):
            state[name] += value
        else:
            state[name] = value
    return state


def all_of(jobs: Iterable[Callable[[], Any]]) -> list[Any]:
    """Siblings or items: all finish; then the first failure counts, or else every pause."""
    results, failures, requests = [], [], {}
    for job in jobs:
        try:
            results.append(job())
        except Failed as failure:
            failures.append(failure)
        except Waiting as waiting:
            requests.update(waiting.requests)
    if failures:
        raise failures[0]
    if requests:
        raise Waiting(requests)
    return results


@dataclass
class Frame:
    """One flow's progress: the run's own, or a sub-flow's."""

    flow: FlowSpec
    id_prefix: str
    path: str
    state: dict[str, Any]
    pending: set[str]
    visits: Counter[str] = field(default_factory=Counter)
    loops: Counter[str] = field(default_factory=Counter)
    steps: int = 0

    def visit_id(self, node: NodeSpec) -> str:
        return f"{self.id_prefix}{self.flow.name}:{node.name}:{self.visits[node.name] + 1}"

    def path_of(self, node: NodeSpec) -> str:
        return f"{self.path}/{node.name}" if self.path else node.name

    def ready(self) -> list[NodeSpec]:
        nodes = sorted((n for n in self.flow.nodes if n.name in self.pending), key=lambda n: n.name)
        return [node for node in nodes if not node.join] or [
            j
            for j in nodes
            if not any(upstream(self.flow, k.name, j.name) for k in nodes if k is not j)
        ]


class Interpreter:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.frames: dict[str, Frame] = {}
        self.finished: dict[str, Any] = {}
        self.waiting: dict[str, dict[str, Any]] = {}
        #: The reply that each request will get, and those that have got theirs.
        self.replies: dict[str, Any] = {}
        self.answered: set[str] = set()
        self.ran: Counter[str] = Counter()
        self.failed: Counter[str] = Counter()

    def turns(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """The replies given for each turn, and the facts that must hold after it."""
        turns: list[tuple[dict[str, Any], dict[str, Any]]] = []
        replies: dict[str, Any] = {}
        while len(turns) < MAX_TURNS:
            facts = self.turn(replies)
            turns.append((replies, facts))
            # Any failure but an injected one would only happen again.
            if not (facts["pending"] or (facts["error"] and facts["error"][0] == "node")):
                break
            ids = list(facts["pending"])
            chosen = {"all": ids, "first": ids[:1], "last": ids[-1:]}[self.trial.answer]
            replies = {id: self.replies[id] for id in chosen}
        return turns

    def turn(self, replies: dict[str, Any]) -> dict[str, Any]:
        self.answered |= set(replies)
        status, error, pending = "done", None, {}
        if any(id.endswith(":gate") and not reply["approve"] for id, reply in replies.items()):
            status = "denied"
        else:
            try:
                self.run_flow(self.trial.flow, "", "", 0)
            except Failed as failure:
                status, error = "failed", (failure.kind, failure.path)
            except Waiting as waiting:
                status, pending = "paused", waiting.requests
        root = self.frames[""]
        return {
            "status": status,
            "error": error,
            "pending": pending,
            "steps": root.steps,
            "visits": dict(sorted(root.visits.items())),
            "state": copy.deepcopy(root.state),
            "ran": dict(sorted(self.ran.items())),
        }

    def run_flow(self, flow: FlowSpec, id_prefix: str, path: str, total: int) -> str:
        state = {"log": [], "total": total, "last": "", "n": 0, "errors": []}
        fresh = Frame(flow, id_prefix, path, state, {flow.nodes[0].name})
        frame = self.frames.setdefault(id_prefix, fresh)
        while frame.pending:
            self.superstep(frame)
        return f"({' '.join(frame.state['log'])})"

    def superstep(self, frame: Frame) -> None:
        ready = frame.ready()
        if frame.steps >= self.trial.max_steps:
            raise Failed("step_limit", frame.path or None)
        gated = [node for node in ready if node.gate]
        all_of(partial(self.pass_gate, frame, node) for node in gated)
        for node in gated:
            if node.gate in EDITS:
                frame.state[node.gate] = copy.copy(EDITS[node.gate])
        outcomes = all_of(
            partial(self.once, frame.visit_id(node), partial(self.visit, frame, node))
            for node in ready
        )
        written = [(node, outcome[0]) for node, outcome in zip(ready, outcomes, strict=True)]
        for rivals in (
            [node for node, writes in written if isinstance(writes.get("total"), Reset)],
            [node for node, writes in written if "n" in writes],
        ):
            if len(rivals) > 1:  # the first two have both failed
                del (
                    self.finished[frame.visit_id(rivals[0])],
                    self.finished[frame.visit_id(rivals[1])],
                )
                raise Failed("merge_conflict", frame.path_of(rivals[1]))
        frame.state = merged(frame.state, [writes for writes, _, _ in outcomes])
        frame.steps += 1
        frame.visits.update(node.name for node in ready)
        frame.pending -= {node.name for node in ready}
        frame.pending |= {name for _, targets, _ in outcomes for name in targets} - {END}
        looped = [node.name for node, outcome in zip(ready, outcomes, strict=True) if outcome[2]]
        frame.loops.update(looped)
        for outer in looped:
            for inner in frame.loops:
                if inner != outer and encloses(frame.flow, outer, inner):
                    frame.loops[inner] = 0

    def pass_gate(self, frame: Frame, node: NodeSpec) -> None:
        edit = {"edit": {node.gate: EDITS[node.gate]}} if node.gate in EDITS else {}
        reply = {"approve": node.gate != "deny", **edit}
        self.request(f"{frame.visit_id(node)}:gate", frame.state["total"], reply)

    def request(self, id: str, payload: Any, reply: dict[str, Any]) -> None:
        self.replies[id] = reply
        if id not in self.answered:
            raise Waiting({id: payload})

    def once(self, id: str, job: Callable[[], Any]) -> Any:
        """Runs a visit or an item, unless it has finished or has had none of its replies."""
        if id not in self.finished:
            if id in self.waiting and not self.answered & set(self.waiting[id]):
                raise Waiting(self.waiting[id])
            self.waiting.pop(id, None)
            try:
                self.finished[id] = job()
            except Waiting as waiting:
                self.waiting[id] = waiting.requests
                raise
        return self.finished[id]

    def visit(self, frame: Frame, node: NodeSpec) -> tuple[Writes, set[str], bool]:
        """The node's writes, where it leads, and whether that is by a loop edge."""
        for retries_left in range(node.retries, -1, -1):
            try:
                writes = self.act(frame, node)
                break
            except Failed:
                if not retries_left:
                    raise
        if (route := node.route) is None:
            return writes, set(node.to), False
        seen = merged(frame.state, [writes])
        picked = set(route.picks[(seen["total"] + len(seen["log"])) % len(route.picks)])
        if not picked & set(route.loop):
            return writes, picked, False
        if frame.loops[node.name] < route.max_loops:
            return writes, picked, True
        if route.on_exhausted is None:
            raise Failed("loop_limit", frame.path_of(node))
        return writes, picked - set(route.loop) | {route.on_exhausted}, False

    def act(self, frame: Frame, node: NodeSpec) -> Writes:
        id, path, state = frame.visit_id(node), frame.path_of(node), frame.state
        match node.action:
            case Work() as work:
                more: dict[str, Writes] = {
                    "sum": {"total": 1},
                    "last": {"last": node.name},
                    "replace": {"n": state["n"] + 1},
                    "reset": {"total": Reset(7)},
                }
                line = self.work(work, id, path, node.name, state)
                return {"log": [line], **more.get(work.writes, {})}
            case FlowSpec() as child:
                return {"log": [self.run_flow(child, f"{id}/", path, state["total"])], "total": 1}
            case Children(child, count):
                return {
                    "log": all_of(
                        partial(self.run_flow, child, f"{id}:{i}/", f"{path}[{i}]", i)
                        for i in range(count)
                    )
                }
            case Items(works, collect_errors):

                def item(index: int) -> str | None:
                    try:
                        return self.work(works[index], f"{id}:{index}", path, str(index), state)
                    except Failed:
                        if collect_errors:
                            return None
                        raise

                lines = all_of(
                    partial(self.once, f"{id}:{i}", partial(item, i)) for i in range(len(works))
                )
                failed = [index for index, line in enumerate(lines) if line is None]
                return {"log": [line for line in lines if line], "errors": failed}
        return {}

    def work(self, work: Work, id: str, path: str, name: str, state: dict[str, Any]) -> str:
        self.ran[id] += 1
        line = f"{name}@{state['total']},{state['n']}"
        if work.call in ("approve", "deny"):
            self.request(f"{id}:pay-#-1", {"who": id}, {"approve": work.call == "approve"})
        if work.call == "deny":
            line += "-denied"
        elif work.call:
            self.ran[f"{id}:tool"] = 1
            line += "-called"
        if work.ask:
            self.request(f"{id}:ask-#-1", None, {"value": len(id)})
            line += f"-{len(id)}"
        if self.failed[id] < work.fails:
            self.failed[id] += 1
            raise Failed("node", path)
        return line
