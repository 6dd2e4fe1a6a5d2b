"""`Steps`: what generated code states a flow with, in LangGraph's own builder.

`compile` reads the flow back from the builder, so the nodes and edges that are written are the ones
that run.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer
from pydantic import BaseModel

from flowc.engine import Action, Deployment, FlowGraph, Node, Route, StaleCode, UsageError, Wiring
from flowc_langgraph.runtime.graph import FlowStateGraph
from flowc_langgraph.runtime.lowering import lowered
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.schemas import typed_dict
from flowc_langgraph.runtime.threads import program_of

#: Options of `add_node` that would go around the flow's journal.
_UNSUPPORTED = ("retry_policy", "cache_policy", "timeout", "error_handler_node")


class _Stated(Runnable[Any, Any]):
    """The arguments of a `Node` or a `Route`, as a builder holds them."""

    def __init__(self, work: Any, options: Mapping[str, Any]) -> None:
        self.name, self.work, self.options = None, work, options

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        raise UsageError(
            "A flow's builder cannot be compiled by itself. Call `build(checkpointer)` from its "
            "generated module, or copy the graph: `graph.copy({'checkpointer': ...})`."
        )


class Steps:
    """Takes what `Flow` takes, and each field's merge rule."""

    def __init__(self, name: str, state: type[BaseModel], **declared: Any) -> None:
        self._name, self._model, self._declared = name, state, declared
        #: For `StateGraph`. The model itself is what validates.
        self.state = typed_dict(
            state.__name__, {key: info.annotation for key, info in state.model_fields.items()}
        )

    def node(
        self, action: Callable[..., Any] | Action | None = None, **options: Any
    ) -> Runnable[Any, Any]:
        """For `add_node`. It takes a node's options, and its `name` if LangGraph reserves that."""
        return _Stated(action, options)

    def route(self, fn: Callable[[Any], Any], **options: Any) -> Runnable[Any, Any]:
        """For `add_conditional_edges`. It takes a route's options."""
        return _Stated(fn, options)

    def subflow(self, builder: StateGraph[Any]) -> FlowGraph:
        """The flow that the builder states."""
        names = {key: self._name_of(key, spec) for key, spec in builder.nodes.items()}
        order = {key: place for place, key in enumerate(names)}
        names[END] = END
        edges: dict[str, list[str]] = {}
        for source, target in sorted(builder.edges, key=lambda e: order.get(e[1], len(order))):
            edges.setdefault(source, []).append(self._known(target, names))
        for source in {*edges, *builder.branches} - {START}:
            self._known(source, names)
        start = edges.get(START, [])
        if len(start) != 1 or start == [END] or START in builder.branches:
            raise self._stale("needs one edge from START, to a node")
        if builder.waiting_edges:
            raise self._stale("has an edge from several nodes at once")
        nodes = []
        for key, spec in builder.nodes.items():
            stated: Any = spec.runnable
            route = self._route(builder.branches.get(key, {}), names)
            if route and key in edges:
                raise self._stale(f"has both an edge and a route from {key!r}")
            options = {**stated.options, "name": names[key], "to": edges.get(key, ())}
            nodes.append(Node(action=stated.work, join=spec.defer, route=route, **options))
        nodes.sort(key=lambda node: node.name != start[0])
        return FlowGraph(self._name, self._model, nodes, **self._declared)

    def compile(
        self,
        builder: StateGraph[Any],
        checkpointer: Checkpointer = None,
        wiring: Wiring | None = None,
        **options: Any,
    ) -> CompiledStateGraph[Any]:
        """`options` are those of a runner, without `store`."""
        program = Program(Deployment(self.subflow(builder), wiring, **options))
        return lowered(program, builder, checkpointer)

    def _name_of(self, key: str, spec: Any) -> str:
        if not isinstance(spec.runnable, _Stated):
            raise self._stale(f"has a node {key!r} that `steps.node` did not make")
        for option in _UNSUPPORTED:
            if getattr(spec, option, None):
                raise self._stale(f"gives {key!r} LangGraph's own {option}")
        return str(spec.runnable.options.get("name", key))

    def _route(self, branches: Mapping[str, Any], names: Mapping[str, str]) -> Route | None:
        for branch in branches.values():
            if len(branches) > 1 or not (isinstance(branch.path, _Stated) and branch.ends):
                raise self._stale("has conditional edges other than a `steps.route` with targets")
            targets = {label: self._known(to, names) for label, to in branch.ends.items()}
            return Route(branch.path.work, targets, **branch.path.options)
        return None

    def _known(self, key: str, names: Mapping[str, str]) -> str:
        if key not in names and key not in names.values():
            raise self._stale(f"has an edge at {key!r}, which is no node")
        return names.get(key, key)

    def _stale(self, fault: str) -> StaleCode:
        return StaleCode(
            f"The generated graph of flow {self._name!r} {fault}. "
            "Make the change in the flow, and run `flowc compile` again."
        )


def flow_of(graph: CompiledStateGraph[Any]) -> FlowGraph:
    """The flow that a generated graph runs."""
    if not isinstance(graph, FlowStateGraph):
        raise StaleCode("The generated module exports no graph. Run `flowc compile` again.")
    return program_of(graph).graph
