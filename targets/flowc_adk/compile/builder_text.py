"""The statements of one builder function: a flow's nodes, and its stages as a `Workflow`."""

from __future__ import annotations

import builtins
import keyword
import textwrap
from collections.abc import Collection
from typing import Any

from flowc.engine import END
from flowc.targets import Expression, FlowText, call, quoted
from flowc_adk.compile.exits import TO_THE_END, Leads, read_targets, read_to
from flowc_adk.compile.names import RESERVED, node_name, unused, workflow_name
from flowc_adk.compile.stages import FINISH, STEPPER, Stage, plan_stages

#: ADK looks for cycles of unrouted edges by recursion, which a longer flow would overflow.
_MOST_UNROUTED = 150
_PYTHON_NAMES = {*keyword.kwlist, *vars(builtins)}


class BuilderText:
    """Its variables avoid the names that are `taken` at the top level of the module.

    A paused run resumes only on the edges that it began on, so the names of helpers and routes
    must stay as they are from one release to the next.
    """

    def __init__(self, flow: FlowText, taken: Collection[str], is_root: bool) -> None:
        self.graph, self.function, self.is_root = flow.graph, flow.function, is_root
        self.plan = plan = plan_stages(flow.graph)
        self.stepped = textwrap.wrap(", ".join(plan.stepped), 80)
        #: The kinds of helper node that this flow needs.
        self.helpers: set[str] = set()
        self._flow, self._variables = flow, {*taken, *_PYTHON_NAMES}
        self._node_names = {node_name(self.graph, name) for name in self.graph.nodes}
        self._nodes, self._workflow, self.options = map(
            self._variable, ("nodes", "workflow", "options")
        )
        self._helper_statements: list[Expression] = []
        self._variable_of: dict[str, Expression] = {}
        #: Of each stage: what edges into it point at, their route, and where edges out of it begin.
        self._entries: dict[Stage, Expression] = {}
        self._routes: dict[Stage, str] = {}
        self._exits: dict[Stage, Expression] = {}
        self._inner: dict[Stage, Expression] = {}
        #: What the edges after each drawn node say of its exits.
        self._leads: dict[str, Leads] = {}
        self._edges = self._draw()

    @property
    def statements(self) -> list[str]:
        arguments = dict(self._flow.arguments)
        settings = {"name": Expression(quoted(workflow_name(self.graph)))}
        if description := arguments.pop("description", None):
            settings["description"] = description
        for schema in ("input_schema", "output_schema") if self.is_root else ():
            settings[schema] = Expression(f"{self._nodes}.{schema}")
        edges = Expression("[", self._edges, "]")
        wiring = [Expression("WIRING"), Expression(f"**{self.options}")] if self.is_root else []
        last = f"return {self._nodes}.{'deploy' if self.is_root else 'connect'}("
        siblings = {name for stage in self._inner for name in stage}
        statements = [
            call("Nodes", arguments, "name", "state").prefixed(f"{self._nodes} = "),
            *(self._node_statement(name, name in siblings) for name in self.graph.nodes),
            *self._helper_statements,
            call("Workflow", settings | {"edges": edges}).prefixed(f"{self._workflow} = "),
            Expression(last, [Expression(self._workflow), *wiring], ")"),
        ]
        return [statement.statement(4) for statement in statements]

    def _node_statement(self, name: str, is_sibling: bool) -> Expression:
        node, leads = self.graph.nodes[name], self._leads.get(name, {"": None})
        arguments = dict(self._flow.nodes[name])
        if node.route:
            route = dict(self._flow.routes[name])
            read = read_targets(leads, node.route.on_exhausted) or {}
            if [*read.items()] == [*node.route.by_label.items()] and _are_text(node.route.by_label):
                del route["targets"]
            arguments |= {"route": route.pop("fn"), **route}
        elif node.to and sorted(read_to(leads) or ()) == sorted(node.to):
            del arguments["to"]
        if name in RESERVED:
            arguments["adk_name"] = Expression(quoted(node_name(self.graph, name)))
        making = call(
            f"{self._nodes}.{'sibling' if is_sibling else 'node'}", arguments, "name", "action"
        )
        variable = self._variable_of.get(name)  # a node that only the stepper runs has none
        return making.prefixed(f"{variable.head} = ") if variable else making

    def _draw(self) -> list[Expression]:
        plan = self.plan
        start = [self._helper("start", "_start")[1]] if self.is_root else []
        for stage in plan.exits:
            self._declare(stage)
        # Otherwise a last stage has no edge out, and its output is the workflow's.
        ends_apart = any(FINISH in to and len(to) > 1 for to in plan.exits.values())
        if ends_apart:
            self._routes[FINISH], self._entries[FINISH] = self._helper("end", TO_THE_END)
        edges = [_group(Expression("START"), *start, self._entries[plan.first])]
        for stage, following in plan.exits.items():
            ways: dict[str, Stage] = {}
            if stage in self._inner:
                edges.append(self._inner[stage])
            if ends_apart or following != [FINISH]:
                ways = self._ways_on(stage, following)
                edges.append(_group(self._exits[stage], self._pointing(ways)))
            leads = {route: None if to == STEPPER else to for route, to in ways.items()}
            self._leads |= dict.fromkeys(stage, leads)
        return edges

    def _declare(self, stage: Stage) -> None:
        if stage == STEPPER or len(stage) == 1:
            named = self._helper("stepper", "_step") if stage == STEPPER else self._node(stage[0])
            self._routes[stage], self._entries[stage] = named
            self._exits[stage] = self._entries[stage]
            return
        stem = "_".join(stage) if len(stage) == 2 else f"{stage[0]}_and_{len(stage) - 1}_more"
        gated = not self.graph.gates.isdisjoint(stage)
        gate = [self._helper("pause", f"_pause_{stem}")[1]] if gated else []
        names, variables = zip(*map(self._node, stage), strict=True)
        siblings = _group(*variables)
        join = self._helper("join", f"_join_{stem}")[1]
        merge = self._exits[stage] = self._helper("merge", f"_merge_{stem}")[1]
        self._entries[stage] = gate[0] if gate else siblings
        self._routes[stage] = "+".join(names) if len(stage) < 4 else f"{names[0]}+..."
        self._inner[stage] = _group(*gate, siblings, join, merge)

    def _node(self, name: str) -> tuple[str, Expression]:
        # The node's function often has its name.
        self._variable_of[name] = Expression(self._variable(name, "_node"))
        return node_name(self.graph, name), self._variable_of[name]

    def _helper(self, kind: str, wanted: str) -> tuple[str, Expression]:
        self.helpers.add(kind)
        self._node_names.add(name := unused(wanted, self._node_names))
        given, variable = {"name": Expression(quoted(name))}, self._variable(name)
        making = (
            call("JoinNode", given)
            if kind == "join"
            else call(f"{self._nodes}.{kind}", given, "name")
        )
        self._helper_statements.append(making.prefixed(f"{variable} = "))
        return name, Expression(variable)

    def _variable(self, name: str, suffix: str = "") -> str:
        # Linters take a leading underscore to mean unused, and the formatter cannot wrap a name.
        wanted = name.strip("_")[: 36 - len(suffix)] + suffix
        wanted = wanted if wanted.isidentifier() and wanted[0] != "_" else f"node{wanted}"
        if wanted in self._variables and f"{wanted}_" in self._variables:
            wanted += f"_{len(self._variables)}"
        self._variables.add(variable := unused(wanted, self._variables))
        return variable

    def _ways_on(self, stage: Stage, following: list[Stage]) -> dict[str, Stage]:
        """The stages that follow by their routes. An edge without a route has an empty one."""
        routed = stage == STEPPER or any(self.graph.nodes[name].route for name in stage)
        if len(following) == 1 and not routed and len(self.plan.exits) <= _MOST_UNROUTED:
            return {"": following[0]}
        labels = self._labels(stage)
        order = {to: index for index, to in enumerate(labels)}
        following = sorted(following, key=lambda to: order.get(to, len(order)))
        ways = {_as_route(labels.get(to, ())) or self._routes[to]: to for to in following}
        return ways if len(ways) == len(following) else {self._routes[to]: to for to in following}

    def _pointing(self, ways: dict[str, Stage]) -> Expression:
        if "" in ways:
            return self._entries[ways[""]]
        parts = [self._entries[to].prefixed(f"{quoted(route)}: ") for route, to in ways.items()]
        return Expression("{", parts, "}")

    def _labels(self, stage: Stage) -> dict[Stage, list[Any]]:
        """The flow's own labels for each stage, after a lone node that has a route."""
        route = len(stage) == 1 and stage != STEPPER and self.graph.nodes[stage[0]].route
        labels: dict[Stage, list[Any]] = {}
        for label, name in route.by_label.items() if route else ():
            labels.setdefault(FINISH if name == END else (name,), []).append(label)
        return labels


def _as_route(labels: Collection[Any]) -> str | None:
    """The label, if there is just one and ADK can take it as a route."""
    label = next(iter(labels)) if len(labels) == 1 else None
    is_plain = type(label) is str and label.isascii() and label.isprintable()
    return label if is_plain and label not in (END, *RESERVED) else None


def _are_text(labels: Collection[Any]) -> bool:
    """A member of a `StrEnum` equals its text, and still reads differently."""
    return all(type(label) is str for label in labels)


def _group(*parts: Expression) -> Expression:
    return Expression("(", parts, ")")
