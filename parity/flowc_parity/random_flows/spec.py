"""A random flow as plain data, from which come both its program and its expected results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

END = "END"


@dataclass(frozen=True)
class Work:
    """What a body or an item does, in this order. It always logs what it saw."""

    #: Calls a tool, with no approval or with one that gets this reply.
    call: Literal["", "free", "approve", "deny"] = ""
    ask: bool = False
    #: How many times it then fails, on each visit.
    fails: int = 0
    #: What a node also writes: to `total`, to `last`, to `n`, or a reset of `total`.
    writes: Literal["", "sum", "last", "replace", "reset"] = ""
    #: Runs in a thread, if it need not await anything.
    sync: bool = False


@dataclass(frozen=True)
class Items:
    """A Map with different work for each item."""

    works: tuple[Work, ...]
    collect_errors: bool


@dataclass(frozen=True)
class Children:
    """A Map over a sub-flow."""

    flow: FlowSpec
    count: int


@dataclass(frozen=True)
class RouteSpec:
    #: Its function takes one of these by the state. Each has one name unless `many`.
    picks: tuple[tuple[str, ...], ...]
    many: bool
    loop: tuple[str, ...]
    max_loops: int
    on_exhausted: str | None


@dataclass(frozen=True)
class NodeSpec:
    name: str
    action: Work | Items | Children | FlowSpec | None
    #: Its edges, or its route's targets.
    to: tuple[str, ...]
    route: RouteSpec | None
    join: bool
    retries: int
    #: Its gate's reply. A field's name approves with an edit of that field.
    gate: Literal["", "approve", "deny", "n", "total", "log"]


@dataclass(frozen=True)
class FlowSpec:
    name: str
    nodes: tuple[NodeSpec, ...]


@dataclass(frozen=True)
class Trial:
    flow: FlowSpec
    max_steps: int
    concurrency: int | None
    #: Which of the pending requests each resume answers.
    answer: Literal["all", "first", "last"]
    #: Seeds the order in which siblings and items finish.
    shuffle: int
    #: Whether each turn has a new runner, on a SQLite file.
    stored: bool
