"""`FlowGraph`: a flow as immutable data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Final, NamedTuple, Protocol, TypeVar

from pydantic import BaseModel

from flowc.ir.topology import Topology
from flowc.state.merge import Merge
from flowc.state.schema import Schema, declared_rules
from flowc.tools.functions import AsyncFunction, arity, as_async, name_of
from flowc.tools.retry import DEFAULT_BACKOFF

S_co = TypeVar("S_co", covariant=True)
END: Final = "__end__"
UNBOUNDED: Final = float("inf")


class Place(NamedTuple):
    """A line of the user's code."""

    file: str | None = None
    line: int | None = None


class Mistake(NamedTuple):
    """A problem with an action. Validation adds the node and its place."""

    code: str
    message: str
    fix: str


class Several(list[Any]):
    """What an action returns to make several writes, which merge in order like siblings'."""


class Action(ABC):
    """A node's work, when it is more than a function.

    Make a subclass a frozen dataclass whose fields are its constructor's arguments: generated
    code shows it by them.
    """

    #: Whether traces show its node as an agent.
    is_agent: ClassVar[bool] = False

    @abstractmethod
    async def run(self, state: Any, ctx: Any) -> Mapping[str, Any] | Several | None: ...

    def mistakes(self, schema: Schema) -> Iterable[Mistake]:
        return ()

    def node_mistakes(self, schema: Schema) -> Iterable[Mistake]:
        """Its mistakes as a node's own action, for one that can also be a worker or a tool."""
        return self.mistakes(schema)

    def outline(self) -> str:
        """What a stored run depends on, for the flow's shape."""
        return type(self).__name__

    def children(self) -> Sequence[FlowGraph]:
        """The flows that this action runs. A change in their shape is a change in the parent's."""
        return ()

    def histories(self) -> Sequence[str]:
        """The fields of its node's state in which it keeps a conversation's messages."""
        return ()


@dataclass(frozen=True)
class Route:
    """Picks where a node leads. `targets` are names, or a mapping of labels to names."""

    fn: Callable[[Any], Any]
    targets: Mapping[Any, str] | Sequence[str]
    _: KW_ONLY
    many: bool = False
    max_loops: float | Callable[[Any], float] | None = None
    loop: Sequence[str] = ()
    on_exhausted: str | None = None
    place: Place = field(default=Place(), compare=False, repr=False)

    def __post_init__(self) -> None:
        named = isinstance(self.targets, Mapping)
        targets = MappingProxyType(dict(self.targets)) if named else tuple(self.targets)  # type: ignore[arg-type]
        object.__setattr__(self, "targets", targets)
        object.__setattr__(self, "loop", tuple(self.loop))

    @cached_property
    def by_label(self) -> Mapping[Any, str]:
        return self.targets if isinstance(self.targets, Mapping) else {t: t for t in self.targets}


@dataclass(frozen=True)
class Node:
    """One node: its work, its options, and its exit, which is either `to` or `route`."""

    name: str
    action: Callable[..., Any] | Action | None = None
    _: KW_ONLY
    join: bool = False
    pause: bool | Callable[[Any], Any] = False
    retries: int = 0
    timeout: float | None = None
    backoff: float = DEFAULT_BACKOFF
    repeat: bool = False
    label: str | None = None
    to: Sequence[str] = ()
    route: Route | None = None
    place: Place = field(default=Place(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "to", tuple(self.to))

    @cached_property
    def targets(self) -> tuple[str, ...]:
        """Everywhere that the node can lead, `END` included."""
        routed = (*self.route.by_label.values(), self.route.on_exhausted) if self.route else ()
        return tuple(name for name in dict.fromkeys((*self.to, *routed)) if name is not None)

    @cached_property
    def loop_targets(self) -> tuple[str, ...]:
        return tuple(self.route.loop) if self.route else ()

    @cached_property
    def takes_context(self) -> bool:
        return isinstance(self.action, Action) or arity(self.action, 1, 2) == 2

    @cached_property
    def run(self) -> AsyncFunction:
        if isinstance(self.action, Action):
            return self.action.run
        return _nothing if self.action is None else as_async(self.action)

    @property
    def summary(self) -> str:
        """The name of the node's function, or its kind of action."""
        return "" if self.action is None else name_of(self.action)


async def _nothing(_state: Any) -> None:
    return None


class FlowLike(Protocol):
    """A `Flow` or a `FlowGraph`."""

    def validate(self) -> FlowGraph: ...


class FlowOf(FlowLike, Protocol[S_co]):
    """The same, for type checkers to tell a result's state from."""

    @property
    def state(self) -> type[S_co]: ...


@dataclass(frozen=True, init=False, eq=False)
class FlowGraph:
    """A flow that `Flow.validate` has checked. Its first node starts."""

    name: str
    state: type[BaseModel]
    nodes: Mapping[str, Node]
    merges: Mapping[str, Merge]
    remember: tuple[str, ...]
    #: None stands for all fields. `schema.inputs` and `schema.outputs` have them either way.
    inputs: tuple[str, ...] | None
    outputs: tuple[str, ...] | None
    deps_type: type | None
    description: str
    #: The name of the module that made it, where generated code looks for names of its parts.
    module: str

    def __init__(
        self,
        name: str,
        state: type[BaseModel],
        nodes: Iterable[Node],
        merges: Mapping[str, Merge] | None = None,
        remember: Iterable[str] = (),
        inputs: Iterable[str] | None = None,
        outputs: Iterable[str] | None = None,
        deps_type: type | None = None,
        description: str = "",
        module: str = "",
    ) -> None:
        vars(self).update(
            name=name,
            state=state,
            nodes=MappingProxyType({node.name: node for node in nodes}),
            merges=MappingProxyType(dict(declared_rules(state) if merges is None else merges)),
            remember=tuple(remember),
            inputs=None if inputs is None else tuple(inputs),
            outputs=None if outputs is None else tuple(outputs),
            deps_type=deps_type,
            description=description,
            module=module,
        )

    def validate(self) -> FlowGraph:
        return self

    @cached_property
    def start(self) -> str:
        return next(iter(self.nodes))

    @cached_property
    def joins(self) -> frozenset[str]:
        return frozenset(name for name, node in self.nodes.items() if node.join)

    @cached_property
    def gates(self) -> frozenset[str]:
        return frozenset(name for name, node in self.nodes.items() if node.pause)

    @cached_property
    def children(self) -> Mapping[str, Sequence[FlowGraph]]:
        """The sub-flows of each node that has any."""
        actions = {n.name: n.action for n in self.nodes.values() if isinstance(n.action, Action)}
        return {name: flows for name, action in actions.items() if (flows := action.children())}

    @cached_property
    def family(self) -> Sequence[FlowGraph]:
        """This flow and all that are inside it, in an order that every process agrees on."""
        children = (child for flows in self.children.values() for child in flows)
        return tuple(dict.fromkeys([self, *(flow for child in children for flow in child.family)]))

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.state, self.merges, self.inputs, self.outputs)

    @cached_property
    def histories(self) -> frozenset[str]:
        """The fields in which its models' nodes keep their messages."""
        actions = (node.action for node in self.nodes.values() if isinstance(node.action, Action))
        named = (name for action in actions for name in action.histories())
        return frozenset(filter(self.schema.fields.__contains__, named))

    @cached_property
    def topology(self) -> Topology:
        return Topology(
            {name: node.targets for name, node in self.nodes.items()},
            {name: node.loop_targets for name, node in self.nodes.items()},
        )

    def __repr__(self) -> str:
        return f"<FlowGraph {self.name!r} with {len(self.nodes)} nodes>"
