"""Writes a flow's stages out as the nodes and edges of an ADK `Workflow`."""

from __future__ import annotations

import builtins
import keyword
import textwrap
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Unpack

from flowc.engine import END, FlowGraph
from flowc.targets import Expression, Project, Requirements, Source, Target, quoted
from flowc_adk.compile.bundle import as_package
from flowc_adk.compile.names import RESERVED, app_name, node_name, unused, workflow_name
from flowc_adk.compile.stages import FINISH, STEPPER, Plan, Stage, plan_stages

if TYPE_CHECKING:
    from flowc.engine import NativeClient, Probe, Runner, RunnerOptions, Store, StoreLocation

#: ADK looks for cycles of unrouted edges by recursion, which a longer flow would overflow.
_MOST_UNROUTED = 150
_PYTHON_NAMES = {*keyword.kwlist, *vars(builtins), "l", "I", "O"}
_TEMPLATE_NAMES = {"FLOW", "START", "WIRING", "JoinNode", "Nodes", "Workflow", "nodes", "options"}


class AdkTarget(Target):
    name = extra = "adk"
    engine = "google.adk"

    def entry(self, graph: FlowGraph) -> str:
        return f"{app_name(graph.name)}/agent.py"

    def generate(self, source: Source) -> Project:
        graph = source.graph
        plan = plan_stages(graph)
        drawing = _Drawing(graph, plan)
        text = source.render(
            __package__,
            "agent.py.jinja",
            name=workflow_name(graph),
            nodes=drawing.nodes,
            edges=[line for edge in drawing.edges for line in edge.lines(12, ",")],
            helpers=drawing.helpers,
            stepped=textwrap.wrap(", ".join(plan.stepped), 80),
        )
        return Project({self.entry(graph): text}, list(_notes(graph, plan)))

    def bundle(self, graph: FlowGraph, project: Project, requirements: Requirements) -> Project:
        return as_package(super().bundle(graph, project, requirements), self.entry(graph))

    def runner(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> Runner[Any]:
        from flowc_adk.client.runner import AdkRunner

        return AdkRunner(module, **options)

    def native(self, module: ModuleType, probe: Probe, store: StoreLocation) -> NativeClient[Any]:
        from flowc_adk.client.native import AdkClient

        return AdkClient(module, probe, store)

    async def delete_runs(self, store: Store, runs: Sequence[tuple[str, str]]) -> None:
        from flowc_adk.client.sessions import Sessions

        await Sessions(store).delete(runs)


def _notes(graph: FlowGraph, plan: Plan) -> Iterator[str]:
    if plan.stepped:
        yield (
            "These nodes share a superstep with different siblings at different times, so they "
            "can fall back to the stepper, whose steps `adk web` does not draw: "
            f"{', '.join(plan.stepped)}."
        )
    for name in RESERVED:
        if name in graph.nodes:
            yield f"ADK reserves the name {name}, so that node is called {node_name(graph, name)}."


class _Drawing:
    """The statements that make the nodes, and the edges between them."""

    def __init__(self, graph: FlowGraph, plan: Plan) -> None:
        self.graph, self.plan = graph, plan
        self.nodes: list[str] = []
        self.edges: list[Expression] = []
        #: The kinds of helper node that this flow needs.
        self.helpers: set[str] = set()
        self._taken = {node_name(graph, name) for name in graph.nodes}
        self._variables: set[str] = set()
        #: Of each stage: what edges into it point at, their route, and where edges out of it begin.
        self._entries: dict[Stage, Expression] = {}
        self._routes: dict[Stage, str] = {}
        self._exits: dict[Stage, Expression] = {}
        self._inner: dict[Stage, Expression] = {}

        start = self._helper("start", "_start")[1]
        for stage in plan.exits:
            self._declare(stage)
        # Otherwise a last stage has no edge out, and its output is the workflow's.
        ends_apart = any(FINISH in to and len(to) > 1 for to in plan.exits.values())
        if ends_apart:
            self._routes[FINISH], self._entries[FINISH] = self._helper("end", "_end")
        self.edges.append(_group(Expression("START"), start, self._entries[plan.first]))
        for stage, following in plan.exits.items():
            if stage in self._inner:
                self.edges.append(self._inner[stage])
            if ends_apart or following != [FINISH]:
                self.edges.append(_group(self._exits[stage], self._way_on(stage, following)))

    def _declare(self, stage: Stage) -> None:
        if stage == STEPPER or len(stage) == 1:
            named = self._helper("stepper", "_step") if stage == STEPPER else self._node(stage[0])
            self._routes[stage], self._entries[stage] = named
            self._exits[stage] = self._entries[stage]
            return
        stem = "_".join(stage) if len(stage) == 2 else f"{stage[0]}_and_{len(stage) - 1}_more"
        gated = not self.graph.gates.isdisjoint(stage)
        gate = [self._helper("pause", f"_pause_{stem}")[1]] if gated else []
        names, variables = zip(*(self._node(name, "sibling") for name in stage), strict=True)
        siblings = _group(*variables)
        join = self._helper("join", f"_join_{stem}")[1]
        merge = self._exits[stage] = self._helper("merge", f"_merge_{stem}")[1]
        self._entries[stage] = gate[0] if gate else siblings
        self._routes[stage] = "+".join(names) if len(stage) < 4 else f"{names[0]}+..."
        self._inner[stage] = _group(*gate, siblings, join, merge)

    def _node(self, name: str, kind: str = "node") -> tuple[str, Expression]:
        making = Expression(f"nodes.{kind}(", [Expression(quoted(name))], ")")
        return node_name(self.graph, name), self._assign(name, making)

    def _helper(self, kind: str, wanted: str) -> tuple[str, Expression]:
        self.helpers.add(kind)
        self._taken.add(name := unused(wanted, self._taken))
        call = "JoinNode(name=" if kind == "join" else f"nodes.{kind}("
        head, _, keyword = call.partition("(")
        making = Expression(f"{head}(", [Expression(keyword + quoted(name))], ")")
        return name, self._assign(name, making)

    def _assign(self, name: str, making: Expression) -> Expression:
        # Linters take a leading underscore to mean unused, and the formatter cannot wrap a name.
        wanted = name.strip("_")[:36]
        wanted = wanted if wanted.isidentifier() else f"node{wanted}"
        variable = unused(wanted, _PYTHON_NAMES, _TEMPLATE_NAMES)
        if variable in self._variables:
            variable = unused(f"{wanted}_{len(self._variables)}", self._variables)
        self._variables.add(variable)
        self.nodes.append(making.prefixed(f"{variable} = ").text(4))
        return Expression(variable)

    def _way_on(self, stage: Stage, following: list[Stage]) -> Expression:
        routed = stage == STEPPER or any(self.graph.nodes[name].route for name in stage)
        if len(following) == 1 and not routed and len(self.plan.exits) <= _MOST_UNROUTED:
            return self._entries[following[0]]
        own = self._labels(stage)
        routes = [own.get(to, self._routes[to]) for to in following]
        if len(set(routes)) < len(routes):
            routes = [self._routes[to] for to in following]
        parts = [
            self._entries[to].prefixed(f"{quoted(route)}: ")
            for route, to in zip(routes, following, strict=True)
        ]
        return Expression("{", parts, "}")

    def _labels(self, stage: Stage) -> dict[Stage, str]:
        """The flow's own labels, where a lone node's route has one for a stage."""
        route = len(stage) == 1 and stage != STEPPER and self.graph.nodes[stage[0]].route
        labels: dict[Stage, list[Any]] = {}
        for label, name in route.by_label.items() if route else ():
            labels.setdefault(FINISH if name == END else (name,), []).append(label)
        return {
            to: label
            for to, (label, *more) in labels.items()
            if not more and type(label) is str and label.isascii() and label.isprintable()
            if label and label not in (END, *RESERVED)
        }


def _group(*parts: Expression) -> Expression:
    return Expression("(", parts, ")")
