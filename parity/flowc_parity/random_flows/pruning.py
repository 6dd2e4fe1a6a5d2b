"""Finishes what Hypothesis's shrinking leaves: it knows no way to take a node out of a path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from flowc import FlowDefinitionError
from flowc_parity.random_flows.spec import Children, FlowSpec, NodeSpec, Trial


def prune(trial: Trial, fails: Callable[[Trial], bool]) -> None:
    """Tries ever smaller trials, until no valid one that is smaller than the last failure fails."""
    for flow in _smaller(trial.flow):
        with suppress(FlowDefinitionError):
            if fails(candidate := replace(trial, flow=flow)):
                prune(candidate, fails)
                return


def _smaller(flow: FlowSpec) -> Iterator[FlowSpec]:
    for node in flow.nodes:
        if len(flow.nodes) > 1:
            rest = tuple(_bypassing(other, node) for other in flow.nodes if other is not node)
            yield replace(flow, nodes=rest)
        mapped = node.action if isinstance(node.action, Children) else None
        if isinstance(child := mapped.flow if mapped else node.action, FlowSpec):
            yield replace(child, name=flow.name)
            for less in _smaller(child):
                changed = replace(node, action=replace(mapped, flow=less) if mapped else less)
                yield replace(flow, nodes=tuple(changed if n is node else n for n in flow.nodes))


def _bypassing(node: NodeSpec, gone: NodeSpec) -> NodeSpec:
    """The node, leading straight to wherever `gone` led on."""
    onward = [name for name in gone.to if not (gone.route and name in gone.route.loop)]

    def past(names: Iterable[str]) -> tuple[str, ...]:
        each = (onward if name == gone.name else [name] for name in names)
        return tuple(dict.fromkeys(name for several in each for name in several))

    route = node.route and replace(
        node.route,
        picks=tuple(past(pick)[: None if node.route.many else 1] for pick in node.route.picks),
        loop=past(node.route.loop),
        on_exhausted=node.route.on_exhausted and past([node.route.on_exhausted])[0],
    )
    return replace(node, to=past(node.to), route=route)
