"""`@tool`: a function, with what the executor needs to know to call it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from types import MethodType
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NotRequired,
    ParamSpec,
    Self,
    TypeGuard,
    TypeVar,
    Unpack,
    get_type_hints,
    overload,
)

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from flowc.errors import (
    InvalidArguments,
    Unstorable,
    UsageError,
    did_you_mean,
    explain,
    why_refused,
)
from flowc.state.annotations import names_secret
from flowc.state.codec import Codec, plain
from flowc.state.json_data import JsonData, validated
from flowc.state.secrets import Secrets
from flowc.tools.foreign import is_instance_of, once_for_each_object
from flowc.tools.functions import AsyncFunction, as_async, description_of, is_async, name_of
from flowc.tools.ledger import Usage
from flowc.tools.retry import DEFAULT_BACKOFF, policy_mistake

P = ParamSpec("P")
R = TypeVar("R")
_Parameter = inspect.Parameter
#: True while a node runs.
in_node = ContextVar("in_node", default=False)


@dataclass(frozen=True, slots=True)
class Cache:
    """Reuses a tool's results for `ttl` seconds, within one run or across the executor's runs."""

    ttl: float = 300.0
    size: int = 1024
    scope: Literal["run", "executor"] = "run"


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    retries: int
    timeout: float | None
    backoff: float
    confirm: bool | Callable[..., Any]
    cache: bool | Cache
    max_calls: int | None
    once_per_run: bool
    cost: float | Callable[[Any], float | Usage]


@dataclass(eq=False)
class Tool(Generic[P, R]):
    """A tool's spec. Calling it directly calls the function, with none of these options."""

    fn: Callable[P, R]
    _: KW_ONLY
    name: str = ""
    description: str = ""
    retries: int = 0
    timeout: float | None = None
    backoff: float = DEFAULT_BACKOFF
    #: True, or a predicate on the arguments: by name, or all as one mapping.
    confirm: bool | Callable[..., Any] = False
    cache: bool | Cache = False
    max_calls: int | None = None
    once_per_run: bool = False
    #: What a call costs, or a function of its result.
    cost: float | Callable[[Any], float | Usage] = 0.0
    #: A node's retry may repeat a model's call, and never a tool's that returned.
    kind: Literal["tool", "model", "flow", "once"] = "tool"
    #: The JSON schema of the arguments, for a function that takes them as `**kwargs`.
    schema: Mapping[str, Any] | None = None
    #: Local names that the function's annotations may use.
    namespace: Mapping[str, Any] | None = field(default=None, repr=False)
    #: Values whose secrets the tool may show, though they are not among its arguments.
    secrets: Any = field(default=None, repr=False)
    #: Whether another process does the work. `fn` then only starts it, and gives its `Future`.
    is_remote: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.name = self.name or name_of(self.fn).strip("<>")
        self.description = self.description or description_of(self.fn)
        if mistake := policy_mistake(self):
            raise UsageError(f"Tool {self.name!r}: {mistake}")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if in_node.get() and (self.confirm or self.once_per_run or self.max_calls is not None):
            raise UsageError(
                f"Calling tool {self.name!r} directly would skip its approval or its limit. Use "
                f"`await ctx.call({self.name}, ...)`, or `{self.name}.fn(...)` to mean that."
            )
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool[..., R]:
        """A tool in a class is bound to each instance, as a method is."""
        if instance is None or next(iter(self._signature), None) != "self":
            return self
        bound = replace(self, fn=MethodType(self.fn, instance))
        held: dict[str, Tool[..., R]] = getattr(instance, "__dict__", {})
        return held.setdefault(name_of(self.fn), bound)

    @property
    def identity(self) -> object:
        """Equal for tools that call the same thing."""
        fn = self.fn
        return (fn.func, fn.args, fn.keywords) if isinstance(fn, partial) else fn

    @cached_property
    def run(self) -> AsyncFunction:
        return as_async(self.fn)

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.fn)

    @cached_property
    def takes_context(self) -> bool:
        return self.is_remote or "ctx" in self._signature

    def start(self, args: Mapping[str, Any], ctx: Any) -> Any:
        """Calls `fn`. A remote tool may have an argument of its own that is called `ctx`."""
        fn: Callable[..., Any] = self.fn
        if self.is_remote:
            return fn(ctx, **args)
        return fn(**args, ctx=ctx) if self.takes_context else fn(**args)

    @cached_property
    def takes_secrets(self) -> bool:
        """Whether validation can add a secret to the arguments, as a default or by its type."""
        return any(map(names_secret, self.parameters.values())) or Secrets(self._defaults).exist()

    @cached_property
    def takes_any(self) -> bool:
        return any(p.kind is _Parameter.VAR_KEYWORD for p in self._signature.values())

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The type hint of each argument that a caller gives."""
        hints = {}
        for name, parameter in self._signature.items():
            by_position = (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL)
            if parameter.kind in by_position and not self.is_remote:
                raise UsageError(
                    f"Tool {self.name!r} takes {name!r} by position only. Let it take a keyword."
                )
            if name != "ctx" and parameter.kind is not _Parameter.VAR_KEYWORD:
                hint, default = self._resolve(parameter.annotation), parameter.default
                hints[name] = Annotated[hint, default] if isinstance(default, FieldInfo) else hint
        return hints

    @cached_property
    def required(self) -> list[str]:
        defaults = {name: self._signature[name].default for name in self.parameters}
        return [
            name
            for name, default in defaults.items()
            if default is _Parameter.empty
            or (isinstance(default, FieldInfo) and default.is_required())
        ]

    @cached_property
    def returns(self) -> Any:
        try:
            return self._resolve(inspect.signature(self.fn).return_annotation)
        except UsageError:
            return Any

    def check(self) -> None:
        """Raises now what a call would raise for the tool's own signature."""
        _ = self._adapter

    async def described(self) -> Self:
        """A remote tool, with the `schema` that it has now."""
        return self

    def json_schema(self) -> dict[str, Any]:
        """The arguments' schema, as a model is shown it."""
        if self.schema:
            return dict(self.schema)
        schema = self._adapter.json_schema()
        for name, part in schema["properties"].items():
            notes = getattr(self.parameters.get(name), "__metadata__", ())
            if texts := [note for note in notes if isinstance(note, str)]:
                part.setdefault("description", " ".join(texts))
            if name in self._defaults and _is_plain_data(self._defaults[name]):
                part["default"] = plain(self._defaults[name])
        return schema

    def validate(self, args: Mapping[str, Any] | JsonData) -> dict[str, Any]:
        """The arguments, coerced and with defaults. Raises `InvalidArguments`."""
        given = self._validated(self._adapter, args)
        return given | {k: v for k, v in self._defaults.items() if k not in given}

    def validate_edit(self, edit: Mapping[str, Any]) -> dict[str, Any]:
        """Some of the arguments, coerced. Each may be `JsonData`. Raises `InvalidArguments`."""
        each = {
            name: value.part({name: value.data}) if isinstance(value, JsonData) else {name: value}
            for name, value in edit.items()
        }
        try:
            return {k: self._validated(self._edit_adapter, one)[k] for k, one in each.items()}
        except InvalidArguments:
            raise
        except Exception as error:  # a validator may raise anything
            raise self._invalid(why_refused(error)) from None

    def usage(self, result: Any) -> Usage:
        cost = self.cost(result) if callable(self.cost) else self.cost
        return cost if isinstance(cost, Usage) else Usage(float(cost))

    def needs_approval(self, args: Mapping[str, Any]) -> Any:
        if not callable(self.confirm):
            return self.confirm
        wanted = inspect.signature(self.confirm).parameters
        if any(p.kind is _Parameter.VAR_KEYWORD for p in wanted.values()):
            return self.confirm(**args)
        if all(name in args or p.default is not p.empty for name, p in wanted.items()):
            return self.confirm(**{name: args[name] for name in wanted if name in args})
        return self.confirm(_Arguments(args, self))

    def _validated(self, adapter: TypeAdapter[Any], args: Any) -> dict[str, Any]:
        try:
            return validated(adapter.validator, self._arguments, args)  # type: ignore[no-any-return]
        except ValidationError as error:
            names = args.data if isinstance(args, JsonData) else args
            unknown = [] if self.takes_any else [key for key in names if key not in self.parameters]
            fix = f". {did_you_mean(unknown[0], self.parameters)}" if unknown else ""
            raise self._invalid(explain(error) + fix) from None

    def _invalid(self, why: str) -> InvalidArguments:
        return InvalidArguments(f"Invalid arguments for tool {self.name!r}: {why}")

    @cached_property
    def _signature(self) -> Mapping[str, inspect.Parameter]:
        bound = getattr(self.fn, "keywords", {})  # what a partial has fixed is not the caller's
        return {k: p for k, p in inspect.signature(self.fn).parameters.items() if k not in bound}

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        optional = {name: self._signature[name].default for name in self.parameters}
        return {
            name: default
            for name, default in optional.items()
            if default is not _Parameter.empty and not isinstance(default, FieldInfo)
        }

    @cached_property
    def _arguments(self) -> Any:
        return self._typed_dict(optional=self._defaults)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._arguments)

    @cached_property
    def _edit_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._typed_dict(optional=self.parameters))

    def _typed_dict(self, optional: Container[str]) -> Any:
        fields = {
            name: NotRequired[hint] if name in optional else hint
            for name, hint in self.parameters.items()
        }
        arguments: Any = TypedDict(self.name, fields)  # type: ignore[misc]
        config = ConfigDict(
            extra="allow" if self.takes_any else "forbid", arbitrary_types_allowed=True
        )
        return with_config(config)(arguments)

    def _resolve(self, annotation: Any) -> Any:
        if annotation is _Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
        function = inspect.unwrap(getattr(self.fn, "func", self.fn))
        module = getattr(function, "__globals__", None) or vars(
            inspect.getmodule(function) or inspect
        )
        try:
            return get_type_hints(holder, module, dict(self.namespace or {}), True)["hint"]
        except NameError as error:
            raise UsageError(
                f"Tool {self.name!r} has a type hint that cannot be resolved ({error}). "
                "Import the type at the top of its module."
            ) from None


def _is_plain_data(default: Any) -> bool:
    """Not a client, nor a secret."""
    try:
        (codec := Codec()).encode(default)
    except Unstorable:
        return False
    return not codec.classes.include_secrets


class _Arguments(dict[str, Any]):
    """All of a call's arguments, for a `confirm` predicate.

    If its parameter is just a misspelt argument, comparing this would never ask for approval.
    """

    def __init__(self, args: Mapping[str, Any], tool: Tool[..., Any]) -> None:
        super().__init__(args)
        self._tool = tool

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (not self._tool.takes_any and self._misspelt(key))

    def _misspelt(self, _other: object) -> bool:
        raise UsageError(
            f"confirm= of tool {self._tool.name!r} uses a name that is not one of its arguments. "
            f"Use {', '.join(self) or 'none'}, or take them all as one mapping."
        )

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _misspelt


@overload
def tool(fn: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(fn: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a function a tool. A parameter called `ctx` gets the call's context."""
    caller: Any = inspect.currentframe()
    scope = caller.f_back
    namespace = None if scope.f_locals is scope.f_globals else dict(scope.f_locals)

    def decorate(fn: Any) -> Tool[..., Any]:
        if _is_langchains(fn):
            return replace(as_tool(fn), **options)
        postponed = any(
            isinstance(hint, str) for hint in getattr(fn, "__annotations__", {}).values()
        )
        return Tool(fn, namespace=namespace if postponed else None, **options)

    return decorate if fn is None else decorate(fn)


def is_tool(candidate: Any) -> TypeGuard[Tool[..., Any]]:
    """Whether it is a tool in itself, flowc's or LangChain's, and not just a function."""
    return isinstance(candidate, Tool) or _is_langchains(candidate)


def _is_langchains(candidate: Any) -> bool:
    return is_instance_of(candidate, "langchain_core.tools.base", "BaseTool")


@once_for_each_object
def _from_langchain(original: Any) -> Tool[..., Any]:
    from flowc.tools.langchain import adapted

    return Tool(**adapted(original))


def as_tool(candidate: Any) -> Tool[..., Any]:
    """A tool, a plain function, or anything with `as_tool()`, as a `Tool`."""
    if isinstance(candidate, Tool):
        return candidate
    if _is_langchains(candidate):
        return _from_langchain(candidate)
    if is_instance_of(candidate, "langchain_core.runnables.base", "Runnable"):
        raise UsageError("A Runnable is not a tool. Give its `as_tool()`, with a name.")
    if hasattr(candidate, "as_tool"):
        return as_tool(candidate.as_tool())
    if inspect.iscoroutine(candidate):
        candidate.close()
        raise UsageError("Give the tool itself, without calling it, and its arguments by name.")
    if not callable(candidate):
        raise UsageError(
            f"A {type(candidate).__name__} is not a tool. Decorate a function with @tool."
        )
    return Tool(candidate)
