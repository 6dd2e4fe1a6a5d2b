"""A flow whose nodes have effects, and what disturbs its run, as plain data. Also draws them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from random import Random
from typing import Literal, TypeVar

T = TypeVar("T")

StepKind = Literal[
    # A call with an effect; an equal call for a new ticket; `ctx.once`; `ctx.ask`; a short sleep.
    "pay", "ticket", "once", "ask", "sleep",
    # A call that fails at first, which the node lets pass, or catches and makes up for.
    "flaky", "fallback",
    # A call that the node gives up by `wait_for`; the node itself fails at first.
    "wait_for", "fail",
    # Branches: by `gather`, under a semaphore, in a `TaskGroup`, and in the order that they end.
    "gather", "limited", "group", "race",
    # Branches by `as_completed`, and as jobs for two workers on a queue.
    "completed", "pool",
    # A `TaskGroup` whose error is caught; a tool that makes calls itself; a model's tool loop.
    "doomed_group", "nested", "agent",
]  # fmt: skip
#: How a call goes: at once, in a thread, slowly in one, past its own timeout, after an approval, or
#: with a hook that fails at first.
Manner = Literal["", "sync", "slow", "timeout", "approved", "hooked"]


@dataclass(frozen=True)
class Step:
    kind: StepKind
    #: Names its effect and its result. No two steps of a flow share one.
    label: int
    manner: Manner = ""
    #: Its branches, the body of its tool, or each turn's calls.
    parts: tuple[tuple[Step, ...], ...] = ()


@dataclass(frozen=True)
class Node:
    body: tuple[Step, ...]
    #: Where the body runs: in the node, in each of two Map items, or in a sub-flow.
    within: Literal["node", "map", "subflow"] = "node"
    retries: int = 0
    has_timeout: bool = False


@dataclass(frozen=True)
class Trial:
    supersteps: tuple[tuple[Node, ...], ...]
    #: Each stops one stretch of the run, once that has made so many notes in the diary.
    stops: tuple[tuple[Literal["cancel", "kill"], int], ...] = ()
    #: Whether each stretch has a new runner, on a SQLite file. A kill needs that.
    stored: bool = False
    answer: Literal["all", "first", "last"] = "all"

    @property
    def size(self) -> int:
        return sum(1 for nodes in self.supersteps for node in nodes for _ in steps_in(node.body))


def steps_in(body: tuple[Step, ...]) -> Iterator[Step]:
    for step in body:
        yield step
        for part in step.parts:
            yield from steps_in(part)


_SIMPLE: dict[StepKind, float] = {
    "pay": 6, "ticket": 4, "once": 4, "sleep": 4, "ask": 2,
    "flaky": 1, "fallback": 1, "wait_for": 0.6, "fail": 1,
}  # fmt: skip
_COMPOUND: dict[StepKind, float] = {
    "gather": 5, "group": 3, "limited": 0.3, "race": 1, "doomed_group": 1, "nested": 1, "agent": 2,
    "completed": 1, "pool": 0.7,
}  # fmt: skip
_MANNERS: dict[Manner, float] = {
    "": 8, "sync": 3, "slow": 1, "timeout": 0.5, "approved": 2, "hooked": 0.7,
}  # fmt: skip


def draw(seed: str) -> Trial:
    chance, labels = Random(seed), count(1)

    def step(kinds: dict[StepKind, float], depth: int) -> Step:
        [kind] = chance.choices([*kinds], [*kinds.values()])
        [manner] = chance.choices([*_MANNERS], [*_MANNERS.values()])
        if kind in ("gather", "limited", "group", "completed"):
            return Step(kind, next(labels), parts=several(2, 3, depth + 1))
        if kind == "pool":
            jobs = [(step({"once": 1}, depth), step({"pay": 1}, depth)) for _ in range(4)]
            return Step(kind, next(labels), parts=tuple(jobs))
        if kind == "nested":
            return Step(kind, next(labels), parts=several(1, 1, depth + 1))
        if kind in ("race", "agent"):
            calls = [
                [step({"pay": 1}, depth) for _ in range(chance.randint(1, 2))]
                for _ in range(chance.randint(2, 3))
            ]
            usual = [
                [replace(c, manner="") if c.manner == "hooked" else c for c in t] for t in calls
            ]
            return Step(kind, next(labels), manner, tuple(map(tuple, usual)))
        return Step(
            kind, next(labels), manner if kind in ("pay", "wait_for", "doomed_group") else ""
        )

    def several(least: int, most: int, depth: int) -> tuple[tuple[Step, ...], ...]:
        kinds = _SIMPLE | {kind: weight / 4**depth for kind, weight in _COMPOUND.items()}
        return tuple(
            tuple(step(kinds if depth < 3 else _SIMPLE, depth) for _ in range(chance.randint(1, 4)))
            for _ in range(chance.randint(least, most))
        )

    def node(body: tuple[Step, ...]) -> Node:
        within = chance.choice(["node"] * 6 + ["map", "subflow"])
        return Node(body, within, chance.choice([0, 0, 1, 3]), chance.random() < 0.25)  # type: ignore[arg-type]

    trial = Trial(
        tuple(
            tuple(map(node, several(1, chance.choice([1, 1, 2]), 0)))
            for _ in range(chance.choice([1, 1, 2]))
        ),
        answer=chance.choice(["all", "all", "first", "last"]),
    )
    ways: list[Literal["cancel", "kill"]] = ["kill"] if chance.random() < 0.1 else []
    ways += ["cancel"] * chance.choice([0, 0, 1, 1, 2])
    stops = [(way, chance.randint(1, 2 * trial.size)) for way in chance.sample(ways, len(ways))]
    return replace(trial, stops=tuple(stops), stored="kill" in ways or chance.random() < 0.15)


def simpler(trial: Trial) -> Iterator[Trial]:
    """The trial without each of its parts in turn."""
    for stops in _without_one(trial.stops):
        yield replace(trial, stops=stops)
    for supersteps in filter(None, _without_one(trial.supersteps)):
        yield replace(trial, supersteps=supersteps)
    for index, nodes in enumerate(trial.supersteps):
        changed = [*filter(None, _without_one(nodes))]
        for at, node in enumerate(nodes):
            plainer = [Node(node.body)] if node != Node(node.body) else []
            plainer += [replace(node, body=body) for body in _simpler_bodies(node.body)]
            changed += [_with(nodes, at, other) for other in plainer]
        for other_nodes in changed:
            yield replace(trial, supersteps=_with(trial.supersteps, index, other_nodes))


def _simpler_bodies(body: tuple[Step, ...]) -> Iterator[tuple[Step, ...]]:
    yield from filter(None, _without_one(body))
    for index, step in enumerate(body):
        for parts in filter(None, _without_one(step.parts)):
            yield _with(body, index, replace(step, parts=parts))
        for at, part in enumerate(step.parts):
            for other in _simpler_bodies(part):
                yield _with(body, index, replace(step, parts=_with(step.parts, at, other)))


def _without_one(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    return (items[:index] + items[index + 1 :] for index in range(len(items)))


def _with(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])
