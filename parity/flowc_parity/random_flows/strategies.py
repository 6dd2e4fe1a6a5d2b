"""Draws valid flows.

A flow is drawn as a list of drafts, each whole in itself, so that shrinking can drop any node. A
draft names other nodes by numbers, which wrap round whatever there is to choose from. The first
value of every choice is the simplest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from hypothesis import strategies as st

from flowc_parity.random_flows.spec import (
    END,
    Children,
    FlowSpec,
    Items,
    NodeSpec,
    RouteSpec,
    Trial,
    Work,
)

NAMES = ("a", "b", "c", "d", "a10", "a2", "Z", "_e", "class", "log", "configurable")
#: The most nodes in each part of a flow, at each depth of sub-flows.
SIZES = ((4, 4, 3), (4,), (2,))


def _one(*options: Any) -> st.SearchStrategy[Any]:
    return st.sampled_from(options)


def _rarely(one_in: int, *options: Any, otherwise: Any = False) -> st.SearchStrategy[Any]:
    return _one(*[otherwise] * (one_in - 1) * len(options), *options)


def _few(numbers: st.SearchStrategy[int]) -> st.SearchStrategy[tuple[int, ...]]:
    return st.tuples(numbers) | st.tuples(numbers) | st.tuples(numbers, numbers)


_NUMBER = _one(*range(6))


@dataclass(frozen=True)
class _RouteDraft:
    picks: list[tuple[int, ...]]
    many: bool
    loop: tuple[int, ...]
    #: Picks a loop edge whatever the state, so that the count decides.
    insists: bool
    max_loops: int
    on_exhausted: int | None


@dataclass(frozen=True)
class _Draft:
    name: int
    #: Counted back from this node. With none, it has the parents of the node before it.
    parents: tuple[int, ...]
    action: Any
    route: _RouteDraft | None
    also_ends: bool
    #: A number that makes it a join: 1 where branches meet, and 2 anywhere.
    join: int
    retries: int
    gate: Any


def _works(**more: st.SearchStrategy[Any]) -> st.SearchStrategy[Work]:
    return st.builds(
        Work,
        call=_rarely(7, "free", "free", "approve", "deny", otherwise=""),
        ask=_rarely(10, True),
        fails=_rarely(10, 1, 1, 2, otherwise=0),
        **more,
    )


def _actions(depth: int) -> st.SearchStrategy[Any]:
    writes = _one("", "sum", "sum", "sum", "last", "last", "replace", "replace", "reset")
    kinds: list[st.SearchStrategy[Any]] = [_works(writes=writes, sync=_rarely(6, True))] * 12
    kinds += [st.builds(Items, st.lists(_works(), max_size=3).map(tuple), _rarely(3, True))] * 2
    kinds.append(st.none())
    if depth + 1 < len(SIZES):
        kinds += [_flows(depth + 1), st.builds(Children, _flows(depth + 1), _one(1, 2, 2))]
    return _one(*kinds).flatmap(lambda kind: kind)


def _flows(depth: int) -> st.SearchStrategy[FlowSpec]:
    routes = st.builds(
        _RouteDraft,
        picks=st.lists(_few(_NUMBER), min_size=1, max_size=3),
        many=_rarely(3, True),
        loop=_one((), (0,), (0,), (1,), (2,), (3,), (5,), (0, 1), (1, 2)),
        insists=st.booleans(),
        max_loops=_one(1, 1, 2, 0),
        on_exhausted=_one(*[0, 1, 2] * 4, None),
    )
    drafts = st.builds(
        _Draft,
        name=_one(*range(len(NAMES))),
        parents=_few(_one(0, 0, 0, 1, 1, 2, 3, 5)) | st.just(()),
        action=_actions(depth),
        route=_one(*[st.none()] * 3, routes, routes).flatmap(lambda kind: kind),
        also_ends=_rarely(4, True),
        join=_one(0, 0, 0, 1, 1, 1, 2),
        retries=_rarely(3, 1, otherwise=0),
        gate=_rarely(
            8, "approve", "n", "total", "log", "approve", "approve", "approve", "deny", otherwise=""
        ),
    )
    # Hypothesis keeps a list short. Several short ones make a larger flow, and shrink as well.
    parts = st.tuples(*[st.lists(drafts, max_size=size) for size in SIZES[depth]])
    return parts.map(lambda lists: [*chain(*lists)]).filter(bool).map(_flow)


def trials() -> st.SearchStrategy[Trial]:
    return st.builds(
        Trial,
        flow=_flows(0).map(lambda flow: _named(flow, "f")),
        max_steps=_one(20, 20, 20, 20, 8, 4),
        concurrency=_one(None, None, 1, 2),
        answer=_one("all", "all", "first", "last"),
        shuffle=_one(*range(100)),
        stored=_rarely(4, True),
    )


def _chosen(options: Sequence[str], numbers: Sequence[int]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(options[number % len(options)] for number in numbers))


def _flow(drafts: list[_Draft]) -> FlowSpec:
    """Edges lead forward in the order of the drafts, and loop edges back to an ancestor."""
    parents: dict[str, tuple[str, ...]] = {}
    lineage: dict[str, list[str]] = {}
    for draft in drafts:
        [name] = _chosen([name for name in NAMES if name not in parents], [draft.name])
        earlier = [*reversed(parents)]
        if earlier:
            own = _chosen(earlier, draft.parents) or parents[earlier[0]] or (earlier[0],)
        parents[name] = own if earlier else ()
        lineage[name] = [*dict.fromkeys([name, *(a for p in parents[name] for a in lineage[p])])]
    nodes: list[NodeSpec] = []
    for name, draft in zip(parents, drafts, strict=True):
        to = [child for child in parents if name in parents[child]]
        to += [END] if draft.also_ends or not to else []
        route = _route(draft.route, to, lineage[name]) if draft.route else None
        edited = draft.gate not in ("", "deny") and any(n.gate == draft.gate for n in nodes)
        nodes.append(
            NodeSpec(
                name,
                draft.action,
                (*(route.loop if route else ()), *to),
                route,
                join=draft.action is None or draft.join + (len(parents[name]) > 1) >= 2,
                retries=draft.retries if isinstance(draft.action, Work | Items) else 0,
                gate="approve" if edited else draft.gate,  # two edits of a field would be refused
            )
        )
    return FlowSpec("", tuple(nodes))


def _route(draft: _RouteDraft, onward: list[str], lineage: list[str]) -> RouteSpec:
    loop = _chosen(lineage, draft.loop)
    picks = [_chosen([*loop, *onward], numbers) for numbers in draft.picks]
    if loop and draft.insists:
        picks = [tuple(dict.fromkeys([*loop, *picks[0]]))]
    otherwise = None
    if loop and draft.on_exhausted is not None:
        [otherwise] = _chosen([*onward, END], [draft.on_exhausted])
    picks = picks if draft.many else [pick[:1] for pick in picks]
    return RouteSpec(tuple(picks), draft.many, loop, draft.max_loops, otherwise)


def _named(flow: FlowSpec, name: str) -> FlowSpec:
    """Names each sub-flow after its node."""
    nodes = []
    for node in flow.nodes:
        match node.action:
            case FlowSpec() as child:
                node = replace(node, action=_named(child, f"{name}_{node.name}"))
            case Children(child, count):
                node = replace(node, action=Children(_named(child, f"{name}_{node.name}"), count))
        nodes.append(node)
    return FlowSpec(name, tuple(nodes))
