"""`Flow`: the builder that users write against."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar, Unpack, overload

from pydantic import BaseModel, PydanticUndefinedAnnotation

from flowc.errors import FlowDefinitionError, Problem, did_you_mean
from flowc.ir.graph import END, Action, FlowGraph, Node, Place, Route

S = TypeVar("S", bound=BaseModel)
F = TypeVar("F", bound=Callable[..., Any])
NodeFunction = Callable[[S], Any] | Callable[[S, Any], Any]
#: The methods that habit from other libraries reaches for, and what to write.
_HABITS = {
    "add_node": "flow.node(name, fn)",
    "add_edge": "flow.edge(source, target)",
    "add_conditional_edges": "flow.route(node, fn, targets)",
    "compile": "FlowRunner(flow), or compile_flow(flow, target)",
    "invoke": "FlowRunner(flow).run_sync(input)",
    "run_sync": "FlowRunner(flow).run_sync(input)",
    "run": "await FlowRunner(flow).run(input)",
}


class NodeOptions(TypedDict, total=False):
    pause: bool | Callable[[Any], Any]
    retries: int
    timeout: float | None
    backoff: float
    repeat: bool
    label: str | None


def _calling_frame() -> Any:
    frame: Any = inspect.currentframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("flowc."):
        frame = frame.f_back
    return frame


def _caller() -> Place:
    frame = _calling_frame()
    return Place(frame.f_code.co_filename, frame.f_lineno)


def _names(given: Any) -> list[str]:
    """Names from one or several. Anything but text is shown as it is, and reported as unknown."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = (
        sorted(given, key=str)
        if isinstance(given, set | frozenset)
        else given
        if several
        else [given]
    )
    return [
        name if isinstance(name, str) else f"<{getattr(name, '__name__', name)}>" for name in names
    ]


def _instead_of(name: str, nodes: Collection[str]) -> str:
    if name.lower() == "end":
        return "Use END, imported from flowc."
    if name.strip("_").lower() == "start":
        return "A flow starts at the first node that is added, and needs no edge to it."
    if name.startswith("<"):
        return "Give a node's name, as text, and not its function."
    return did_you_mean(name, nodes)


class Flow(Generic[S]):
    """A flow under construction. The first node added is where it starts.

    `remember` names the fields that a thread carries from one run to the next. A caller can set
    only the fields in `inputs`, and engines show only those in `outputs`; by default, all.
    `deps_type` is the class of `ctx.deps`. `description` tells an agent what the flow is for.
    """

    def __init__(
        self,
        name: str,
        state: type[S],
        *,
        remember: Iterable[str] = (),
        inputs: Iterable[str] | None = None,
        outputs: Iterable[str] | None = None,
        deps_type: type | None = None,
        description: str = "",
    ) -> None:
        self.name = name
        self.state = state
        self.remember = _names(remember)
        self.inputs = None if inputs is None else _names(inputs)
        self.outputs = None if outputs is None else _names(outputs)
        self.deps_type, self.description = deps_type, description
        self._place, self._module = _caller(), _calling_frame().f_globals.get("__name__", "")
        self._nodes: list[Node] = []
        self._edges: list[tuple[list[str], list[str], Place]] = []
        self._routes: list[tuple[str, Route]] = []
        self._graph: FlowGraph | None = None
        self._validating = False

    @overload
    def node(self, name: F, /, **options: Unpack[NodeOptions]) -> F: ...
    @overload
    def node(self, name: str | None = None, **options: Unpack[NodeOptions]) -> Callable[[F], F]: ...
    @overload
    def node(
        self, name: str, action: NodeFunction[S] | Action, **options: Unpack[NodeOptions]
    ) -> None: ...
    def node(self, name: Any = None, action: Any = None, **options: Unpack[NodeOptions]) -> Any:
        """Adds a node that runs `fn(state)`, `fn(state, ctx)` or an action. Also a decorator."""
        return self._add(name, action, False, options)

    @overload
    def join(self, name: F, /, **options: Unpack[NodeOptions]) -> F: ...
    @overload
    def join(self, name: str | None = None, **options: Unpack[NodeOptions]) -> Callable[[F], F]: ...
    @overload
    def join(
        self, name: str, action: NodeFunction[S] | Action, **options: Unpack[NodeOptions]
    ) -> None: ...
    def join(self, name: Any = None, action: Any = None, **options: Unpack[NodeOptions]) -> Any:
        """Adds a node that waits for every branch on its way, then runs once. Action optional."""
        return self._add(name, action, True, options)

    def edge(self, source: str | Iterable[str], target: str | Iterable[str]) -> None:
        """Leads from each source to each target."""
        self._edges.append((_names(source), _names(target), _caller()))
        self._graph = None

    def route(
        self,
        node: str,
        fn: Callable[[S], Any],
        targets: Sequence[str] | Mapping[Any, str],
        *,
        many: bool = False,
        max_loops: float | Callable[[S], float] | None = None,
        loop: str | Sequence[str] | None = None,
        on_exhausted: str | None = None,
    ) -> None:
        """Leads from `node` to the target whose label `fn(state)` returns."""
        route = Route(
            fn,
            dict(zip(targets, _names(targets.values()), strict=True))
            if isinstance(targets, Mapping)
            else _names(targets),
            many=many,
            max_loops=max_loops,
            loop=_names(loop or ()),
            on_exhausted=None if on_exhausted is None else _names([on_exhausted])[0],
            place=_caller(),
        )
        self._routes.append((_names([node])[0], route))
        self._graph = None

    def validate(self) -> FlowGraph:
        """The frozen graph, or `FlowDefinitionError` with every problem."""
        from flowc.ir.validation import validated

        if self._graph is None:
            self._check_model()
            if self._validating:
                raise self._error(
                    "recursive-flow", "The flow contains itself.", "Use a loop instead."
                )
            self._validating = True
            try:
                problems: list[Problem] = []
                draft = FlowGraph(
                    self.name,
                    self.state,
                    self._wire(problems),
                    remember=self.remember,
                    inputs=self.inputs,
                    outputs=self.outputs,
                    deps_type=self.deps_type,
                    description=self.description,
                    module=self._module,
                )
                self._graph = validated(draft, self._place, problems)
            finally:
                self._validating = False
        return self._graph

    if not TYPE_CHECKING:  # which would take this to allow any attribute

        def __getattr__(self, name: str) -> Any:
            fix = f" Use {_HABITS[name]}." if name in _HABITS else ""
            raise AttributeError(f"A Flow has no {name!r}.{fix}", name=name, obj=self)

    def _add(self, name: Any, action: Any, join: bool, options: NodeOptions) -> Any:
        place = _caller()
        if unknown := next(iter(options.keys() - NodeOptions.__annotations__.keys()), None):
            fix = did_you_mean(unknown, NodeOptions.__annotations__)
            problem = Problem("bad-option", f"A node has no option {unknown!r}.", fix, *place)
            raise FlowDefinitionError(self.name, [problem])
        position = len(self._nodes)
        self._nodes.append(Node(_names([name])[0], action, join=join, place=place, **options))
        self._graph = None

        def decorate(fn: F) -> F:
            called = name if isinstance(name, str) else getattr(fn, "__name__", repr(fn))
            self._nodes[position] = dataclasses.replace(
                self._nodes[position], name=called, action=fn
            )
            self._graph = None
            return fn

        if action is not None:
            return None
        return decorate(name) if callable(name) else decorate

    def _check_model(self) -> None:
        if not (isinstance(self.state, type) and issubclass(self.state, BaseModel)):
            message = f"The state, {self.state!r}, is not a pydantic model class."
            raise self._error(
                "bad-state", message, "Subclass pydantic.BaseModel, and pass the class."
            )
        try:
            self.state.model_rebuild()
        except PydanticUndefinedAnnotation as error:
            message = f"The state's annotations use {error.name!r}, which is not defined."
            raise self._error("bad-state", message, "Define it before the state model.") from None

    def _error(self, code: str, message: str, fix: str) -> FlowDefinitionError:
        return FlowDefinitionError(self.name, [Problem(code, message, fix, *self._place)])

    def _wire(self, problems: list[Problem]) -> list[Node]:
        """The nodes with their exits. What cannot be attached to one goes into `problems`."""
        nodes: dict[str, Node] = {}
        for node in self._nodes:
            if (first := nodes.setdefault(node.name, node)) is not node:
                message = f"There is already a node {node.name!r}, from line {first.place.line}."
                problems.append(
                    Problem("duplicate-node", message, "Rename one.", *node.place, node.name)
                )

        def check(sources: Iterable[str], targets: Iterable[str | None], place: Place) -> None:
            for name in dict.fromkeys([*sources, *(t for t in targets if t not in (END, None))]):
                if name == END:
                    problems.append(
                        Problem(
                            "unknown-node", "Nothing can follow END.", "Start from a node.", *place
                        )
                    )
                elif name not in nodes:
                    fix = _instead_of(str(name), nodes)
                    problems.append(
                        Problem("unknown-node", f"There is no node {name!r}.", fix, *place)
                    )

        edges: dict[str, dict[str, None]] = {}
        for sources, targets, place in self._edges:
            check(sources, targets, place)
            for source in sources:
                edges.setdefault(source, {}).update(dict.fromkeys(targets))
        routes: dict[str, Route] = {}
        for source, route in self._routes:
            check([source], [*route.by_label.values(), route.on_exhausted], route.place)
            if routes.setdefault(source, route) is not route:
                message, fix = f"Node {source!r} has two routes.", "Put all the targets in one."
                problems.append(Problem("mixed-exits", message, fix, *route.place, source))
        return [
            dataclasses.replace(node, to=list(edges.get(name, ())), route=routes.get(name))
            for name, node in nodes.items()
        ]
