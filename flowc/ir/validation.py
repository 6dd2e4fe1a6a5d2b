"""Checks a flow's definition, and reports every problem at once."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import networkx as nx

from flowc.errors import FlowDefinitionError, Problem, a_type, did_you_mean
from flowc.ir.graph import END, UNBOUNDED, Action, FlowGraph, Mistake, Node, Place, Route
from flowc.ir.mistakes import field_mistake, signature_mistake
from flowc.ir.repeats import repeated_nodes
from flowc.state.annotations import alternatives, classes_in, may_be_stored, members, outline
from flowc.state.merge import Merge
from flowc.state.schema import Field
from flowc.tools.retry import policy_mistake
from flowc.tools.tool import is_tool

_SUMMABLE = (int, float, complex, Decimal, Fraction, timedelta)


def located(mistake: Mistake, place: Place, node: str | None = None) -> Problem:
    return Problem(*mistake, *place, node)


def is_name(name: object) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier() and name != END


def validated(draft: FlowGraph, place: Place, found: Sequence[Problem] = ()) -> FlowGraph:
    """The graph with its loop edges filled in, or `FlowDefinitionError` with `found` and more."""
    problems = [*found, *(located(mistake, place) for mistake in _flow_mistakes(draft))]
    for name, field in draft.schema.fields.items():
        problems += [located(m, _field_place(draft, name) or place) for m in _field_mistakes(field)]
    nodes = []
    for node in draft.nodes.values():
        problems += [located(m, node.place, node.name) for m in _node_mistakes(node, draft)]
        if route := node.route:
            node = _with_loop_edges(node, route, draft)
            problems += [located(m, route.place, node.name) for m in _route_mistakes(node, draft)]
        nodes.append(node)
    graph = dataclasses.replace(draft, nodes=nodes)  # type: ignore[arg-type]
    if nodes:
        reported = {
            problem.node for problem in problems if problem.code in ("missing-loop", "bad-loop")
        }
        problems += [
            located(mistake, graph.nodes[name].place, name)
            for name, mistake in _structure_mistakes(graph, reported)
        ]
    if problems:
        raise FlowDefinitionError(
            draft.name, sorted(problems, key=lambda p: (p.file or "", p.line or 0))
        )
    return graph


def _flow_mistakes(graph: FlowGraph) -> Iterator[Mistake]:
    if not is_name(graph.name):
        fix = "Use ASCII letters, digits and underscores, and no digit first."
        yield Mistake("bad-name", f"{graph.name!r} cannot be a flow's name.", fix)
    if not graph.nodes:
        yield Mistake("no-nodes", "The flow has no nodes.", "Add one with flow.node(name, fn).")
    yield from _interface_mistakes(graph)
    for name, info in graph.state.model_fields.items():
        rules = [note for note in info.metadata if isinstance(note, Merge)]
        uncalled = any(note is Merge.keyed or note is Merge.by for note in info.metadata)
        if (
            uncalled
            or isinstance(info.default, Merge)
            or len(rules) > 1
            or _hides_rule(info.annotation)
        ):
            message = f"Field {name!r} has a merge rule that would not take effect."
            fix = (
                "Give one rule, on the whole type, as in Annotated[list[Hit], Merge.keyed('url')]."
            )
            yield Mistake("bad-merge", message, fix)
        elif not rules and any(inspect.isroutine(note) for note in info.metadata):
            message = f"Field {name!r} is annotated with a bare function, which would be ignored."
            yield Mistake("bad-merge", message, "Use Merge.append, Merge.sum or Merge.by(fn).")


def _interface_mistakes(graph: FlowGraph) -> Iterator[Mistake]:
    for option in ("remember", "inputs", "outputs"):
        for name in getattr(graph, option) or ():
            yield from field_mistake(f"{option}=", name, graph.schema.fields)
    for name, info in graph.state.model_fields.items():
        if info.is_required() and name not in graph.schema.inputs:
            message = f"Field {name!r} has no default, and inputs= does not let a caller set it."
            yield Mistake("bad-option", message, "Add it to inputs=, or give it a default.")
    if not (graph.deps_type is None or isinstance(graph.deps_type, type)):
        message = f"deps_type= is {a_type(graph.deps_type)}, not a class."
        yield Mistake("bad-option", message, "Give the class here, and the object as deps=.")
    if not isinstance(graph.description, str):
        yield Mistake("bad-option", f"description= is {a_type(graph.description)}.", "Give text.")


def _hides_rule(annotation: Any) -> bool:
    inner = (*getattr(annotation, "__metadata__", ()), *getattr(annotation, "__args__", ()))
    if type(annotation).__name__ == "TypeAliasType":
        inner = getattr(annotation.__value__, "__metadata__", ())
    return any(isinstance(part, Merge) or _hides_rule(part) for part in inner)


def _field_mistakes(field: Field) -> Iterator[Mistake]:
    if bad := next((cls for cls in classes_in(field.annotation) if not may_be_stored(cls)), None):
        message = f"Field {field.name!r} holds a {bad.__name__}, which cannot be stored."
        fix = "Use plain data, a pydantic model or a dataclass; pass clients as `deps`."
        yield Mistake("unstorable-field", message, fix)
    misfit = f"{field.rule} does not fit field {field.name!r}, of type {outline(field.annotation)}."
    key = field.rule.argument
    if field.kind in ("append", "keyed") and field.element is None:
        yield Mistake("bad-merge", misfit, "Make the field a list, or use Merge.by(fn).")
    elif field.kind == "sum" and any(
        kind not in _SUMMABLE for kind in alternatives(field.annotation)
    ):
        yield Mistake(
            "bad-merge", misfit, "Make the field a number, or use Merge.append or Merge.by(fn)."
        )
    elif field.kind == "by":
        yield from signature_mistake(
            f"The rule of {field.name!r}", key, {2: "current, write"}, sync=True
        )
    elif field.kind == "keyed" and not isinstance(key, str):
        yield from signature_mistake(f"The key of {field.name!r}", key, {1: "item"}, sync=True)
    elif field.kind == "keyed":
        for kind in alternatives(field.element):
            known = members(kind) if isinstance(kind, type) else {}
            if (known or kind in (str, *_SUMMABLE)) and key not in known and not hasattr(kind, key):
                fix = did_you_mean(key, known) if known else "Use Merge.keyed(lambda item: item)."
                yield Mistake("bad-merge", f"{misfit} Its items have no {key!r}.", fix)


def _field_place(graph: FlowGraph, name: str) -> Place | None:
    if not any(_field_mistakes(graph.schema.fields[name])):
        return None
    try:
        lines, first = inspect.getsourcelines(graph.state)
    except (OSError, TypeError):
        return None
    offset = next((i for i, line in enumerate(lines) if line.lstrip().startswith(f"{name}:")), 0)
    return Place(inspect.getsourcefile(graph.state), first + offset)


def _node_mistakes(node: Node, graph: FlowGraph) -> Iterator[Mistake]:
    subject = f"Node {node.name!r}"
    if not is_name(node.name):
        fix = (
            "Use ASCII letters, digits and underscores, and no digit first; label= takes any text."
        )
        yield Mistake("bad-name", f"{node.name!r} cannot be a node's name.", fix)
    if isinstance(node.action, Action):
        for mistake in node.action.node_mistakes(graph.schema):
            yield mistake._replace(message=f"{subject}: {mistake.message}")
    elif is_tool(node.action):
        fix = f"Wrap it: Call({node.action.name}, args=..., into=...)."
        yield Mistake("bad-signature", f"{subject} is given a tool as its function.", fix)
    elif hasattr(node.action, "validate") and not callable(node.action):
        fix = "Wrap it: SubFlow(child, input=..., output=...)."
        yield Mistake("bad-signature", f"{subject} is given a flow as its function.", fix)
    elif node.action is not None or not node.join:
        yield from signature_mistake(
            f"The action of {node.name!r}", node.action, {1: "state", 2: "state, ctx"}
        )
    if not isinstance(node.pause, bool):
        yield from signature_mistake(f"The pause of {node.name!r}", node.pause, {1: "state"})
    if mistake_text := policy_mistake(node):
        yield Mistake("bad-option", f"{subject} has a bad option.", mistake_text)
    if node.to and node.route:
        fix = "Remove the edges or the route; a route with many=True can pick several targets."
        yield Mistake("mixed-exits", f"{subject} has both edges and a route.", fix)
    elif not node.to and not node.route:
        yield Mistake("no-exit", f"{subject} leads nowhere.", f"Add flow.edge({node.name!r}, END).")


def _leading_back(node: Node, route: Route, graph: FlowGraph) -> list[str]:
    component = graph.topology.component
    targets = dict.fromkeys(route.by_label.values())
    return [t for t in targets if component[t] == component[node.name] and t != route.on_exhausted]


def _with_loop_edges(node: Node, route: Route, graph: FlowGraph) -> Node:
    if route.max_loops is None or route.loop or len(back := _leading_back(node, route, graph)) != 1:
        return node
    return dataclasses.replace(node, route=dataclasses.replace(route, loop=back))


def _route_mistakes(node: Node, graph: FlowGraph) -> Iterator[Mistake]:
    route, subject = node.route, f"The route of {node.name!r}"
    assert route is not None
    yield from signature_mistake(subject, route.fn, {1: "state"})
    if not route.by_label:
        yield Mistake("no-exit", f"{subject} has no targets.", "List the nodes that it may pick.")
    limit = route.max_loops
    if limit is None:
        if route.loop or route.on_exhausted:
            fix = "Add max_loops=, or remove them."
            yield Mistake(
                "bad-loop", f"{subject} has loop= or on_exhausted= but no max_loops.", fix
            )
        return
    if callable(limit):
        yield from signature_mistake(f"max_loops of {node.name!r}", limit, {1: "state"}, sync=True)
    elif limit != UNBOUNDED and (type(limit) is not int or limit < 0):
        fix = "Give a whole number from 0, a function of the state, or UNBOUNDED."
        yield Mistake("bad-option", f"{subject} has max_loops={limit!r}.", fix)
    back = _leading_back(node, route, graph)
    if not route.loop and back:
        message = f"{subject} has several targets that lead back: {', '.join(back)}."
        yield Mistake("missing-loop", message, f"Say which to count, as in loop=[{back[0]!r}].")
    elif not route.loop:
        message = f"{subject} has max_loops, but no target (other than on_exhausted) leads back."
        yield Mistake("bad-loop", message, "Remove max_loops, or add the way back.")
    for name in route.loop:
        if name == route.on_exhausted:
            fix = "Give on_exhausted a node outside loop=."
            yield Mistake("bad-loop", f"{subject} has {name!r} in loop= and as on_exhausted.", fix)
        elif name not in back:
            message = f"{subject} has {name!r} in loop=, which is not a target that leads back."
            yield Mistake("bad-loop", message, did_you_mean(name, back))


def _structure_mistakes(
    graph: FlowGraph, reported: set[str | None]
) -> Iterator[tuple[str, Mistake]]:
    whole, forward = graph.topology.whole, graph.topology.forward
    reached = nx.descendants(whole, graph.start) | {graph.start}
    # Dead ends and unknown nodes are reported as such, so they count as ways out here.
    exits = [name for name, degree in whole.out_degree if degree == 0]
    ending = {name for layer in nx.bfs_layers(whole.reverse(copy=False), exits) for name in layer}
    for name in graph.nodes:
        if name not in reached:
            fix = f"Add an edge to it, or remove it. The flow starts at {graph.start!r}."
            yield name, Mistake("unreachable", f"Node {name!r} is never reached.", fix)
        if name not in ending:
            fix = "Give it, or a node after it, an edge or a route to END."
            yield name, Mistake("no-end", f"Node {name!r} has no way to END.", fix)
    cyclic = False
    for group in nx.strongly_connected_components(forward):
        first = min(group)
        if len(group) > 1 or forward.has_edge(first, first):
            cyclic = True
            if reported.isdisjoint(group):
                inner: nx.DiGraph[str] = nx.DiGraph(
                    (a, b) for a in sorted(group) for b in forward[a] if b in group
                )
                cycle = [edge[0] for edge in nx.find_cycle(inner, first)]
                closer = next((name for name in cycle if graph.nodes[name].route), first)
                message = f"The cycle {' -> '.join([*cycle, cycle[0]])} has no loop edge."
                fix = "Close it with a route that has max_loops=N, or max_loops=UNBOUNDED."
                yield closer, Mistake("unbounded-cycle", message, fix)
    if not cyclic and whole.nodes <= graph.nodes.keys() | {END}:
        for name, fork in repeated_nodes(graph).items():
            message = f"Node {name!r} would run twice: branches from {fork!r} differ in length."
            fix = f"Make it flow.join({name!r}, ...) to run it once, or say repeat=True."
            yield name, Mistake("runs-twice", message, fix)
