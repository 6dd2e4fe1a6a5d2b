"""`Scenario`: an input for a flow, what the world replies, and the result that is right."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from flowc.errors import ErrorKind
from flowc.hosting.wiring import Wiring
from flowc.ir.graph import FlowGraph
from flowc.targets import find_target
from flowc.tools.executor import Executor
from flowc_parity.scenarios.addresses import Address

if TYPE_CHECKING:
    from flowc.builder import Flow

T = TypeVar("T")
#: A list, or one item that stands for a list of it.
Several = Annotated[list[T], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])]
TargetName = Annotated[str, AfterValidator(lambda name: find_target(name) and name)]
AllowedAddress = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
Ending = Literal["done", "paused", "denied", "failed"]


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: Any) -> Any:
        """A key with nothing after it counts as left out, except where null is a value."""
        if not isinstance(data, dict):
            return data
        return {k: v for k, v in data.items() if v is not None or k == "returns"}


class Stub(Strict):
    """What a tool, a model or a `ctx.once` gives in place of a real call."""

    #: A value, or a function of the call's arguments.
    returns: Any = None
    #: An exception, its name and message as in "KeyError: no such order", or "timeout".
    raises: str | Exception | None = None
    #: Only for calls with these arguments.
    when: dict[str, Any] = {}
    #: Only for calls from this node, or this path such as "research[2]/search".
    node: str | None = None
    #: How many calls it answers before the next stub does. The last one answers all the rest.
    times: PositiveInt = 1

    @model_validator(mode="before")
    @classmethod
    def _from_value(cls, data: Any) -> Any:
        if isinstance(data, dict | Stub):
            return data
        return {"raises" if isinstance(data, Exception) else "returns": data}

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if len(self.model_fields_set & {"returns", "raises"}) != 1:
            raise ValueError("give either `returns` or `raises`")
        return self


class ExpectedError(Strict):
    kind: ErrorKind | None = None
    node: str | None = None
    #: A part of the message.
    message: str | None = None


class Expect(Strict):
    """Only what is given is checked, except `status`."""

    #: By default "failed" if there is an `error`, "paused" if there is `pending`, or else "done".
    status: Several[Ending] = []
    state: dict[str, Any] = {}
    #: What a canvas's End nodes give.
    outputs: dict[str, Any] = {}
    #: Parts of a text field, or items of a list.
    contains: dict[str, Several[Any]] = {}
    visits: dict[str, NonNegativeInt] = {}
    steps: NonNegativeInt | None = None
    #: How many calls of each tool or model went ahead.
    calls: dict[str, NonNegativeInt] = {}
    #: The node of each request that is left open.
    pending: Several[str] | None = None
    error: ExpectedError | None = None

    if TYPE_CHECKING:  # the keys take what a file may say, which is more than the fields hold

        def __init__(self, **keys: Any) -> None: ...


class Turn(Strict):
    """One run. The turns of a scenario share a thread."""

    input: Any = {}
    #: Replies by request id, path, node or tool. A list is used in order. "*" is any approval.
    answers: dict[str, Any] = {}
    #: How many times to resume the run after it fails.
    resumes: NonNegativeInt = 0
    expect: Expect = Field(default_factory=Expect)

    if TYPE_CHECKING:

        def __init__(self, **keys: Any) -> None: ...


class Shared(Strict):
    """What a scenario file can also say once, for all its scenarios."""

    stubs: dict[str, Several[Stub]] = {}
    #: Tools that are really called, once, on the first target. "*" is all of them.
    live: Several[str] = []
    #: Fields that rightly vary.
    ignore: Several[str] = []
    #: Addresses that nodes may connect to by themselves, and so on every target.
    allow: Several[AllowedAddress] = []
    #: Folders that `flowc compile` wrote, to check in place of fresh output, by target.
    compiled: dict[TargetName, Path] = {}
    max_steps: NonNegativeInt | None = None
    concurrency: PositiveInt | None = None


class Turns(Turn):
    """One turn, or several in `turns`."""

    turns: list[Turn] = []

    @model_validator(mode="after")
    def _has_turns_or_is_one(self) -> Self:
        if self.turns and (beside := self.model_fields_set & Turn.model_fields.keys()):
            raise ValueError(f"`{min(beside)}` stands beside `turns`: move it into a turn")
        return self

    @property
    def runs(self) -> list[Turn]:
        return self.turns or [self]


class Scenario(Shared, Turns):
    #: A `Flow`.
    flow: Annotated[FlowGraph, BeforeValidator(lambda flow: flow.validate())]
    name: str = "scenario"
    #: The file of recorded calls. It need not exist yet.
    recording: Path | None = None
    deps: Any = None
    executor: Executor | None = None
    #: In place of those two, for a flow that was named: what `flowc run` would give it.
    wiring: InstanceOf[Wiring] | None = None
    #: Which of the two are left to the flow's module, so that generated code has to find them.
    left_to_module: frozenset[str] = frozenset()
    #: Where it is written, for messages.
    file: Path | None = None
    line: int | None = None
    #: Whether its values were read from JSON or YAML, and are to be validated as JSON.
    is_json: bool = False
    #: Stubs that it has from its file, and so need not use.
    inherited: frozenset[str] = frozenset()

    if TYPE_CHECKING:

        def __init__(self, *, flow: Flow[Any] | FlowGraph, **keys: Any) -> None: ...

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line) if part)

    @property
    def title(self) -> str:
        return f"{self.flow.name}: {self.name}"
