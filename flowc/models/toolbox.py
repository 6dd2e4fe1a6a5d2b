"""The tools that a model may call: how they are shown to it, and how its calls are answered."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Protocol, Self, runtime_checkable

from pydantic_core import from_json

from flowc.actions.map import ends_the_run
from flowc.errors import InvalidArguments, StoreError, Unstorable, UsageError, did_you_mean
from flowc.kernel.context import Context
from flowc.kernel.drafts import tool_message
from flowc.models.protocol import Message
from flowc.state.codec import digest
from flowc.state.json_data import JsonData, read_number
from flowc.state.media import content_of_result
from flowc.tools.site import MessagePlace
from flowc.tools.tool import Tool

_LONGEST_NAME = 64


@runtime_checkable
class Toolset(Protocol):
    """Tools that are known only at run time, such as an MCP server's."""

    @property
    def name(self) -> str: ...

    async def describe(self) -> list[dict[str, Any]]:
        """Each tool's `name`, `description` and `parameters`."""

    def tool(self, name: str) -> Tool[..., Any]: ...


class Toolbox:
    def __init__(self) -> None:
        self.descriptions: list[dict[str, Any]] = []
        self._tools: dict[str, Tool[..., Any]] = {}
        self._parameters: dict[str, dict[str, Any]] = {}
        self._own_names: set[str] = set()

    @classmethod
    async def of(cls, candidates: Iterable[Any], ctx: Context) -> Self:
        box = cls()
        for candidate in candidates:
            if not isinstance(candidate, Toolset):
                box.add(ctx.frame.session.executor.find(candidate))
                continue
            # Journaled, so that a server that changes during a pause cannot change the replay.
            for listed in await ctx.once(f"tools.{candidate.name}", candidate.describe):
                box.add(candidate.tool(listed["name"]), listed)
        for tool in box._tools.values():  # a reply that has a secret for one must be sealed
            ctx.learn_types(tool)
        return box

    def add(self, tool: Tool[..., Any], listed: dict[str, Any] | None = None) -> None:
        name = re.sub(r"[^\w-]", "_", tool.name, flags=re.ASCII)[:_LONGEST_NAME]
        if tool.name in self._own_names:
            raise UsageError(
                f"Two tools are called {name!r}. Give one another name=, or its server a prefix=."
            )
        self._own_names.add(tool.name)
        if name in self._tools:  # they differ only in what servers do not take
            name = f"{name[: _LONGEST_NAME - 7]}_{digest(tool.name, 3)}"
        shown = listed or {"description": tool.description, "parameters": _schema(tool)}
        # Some servers refuse a schema without these.
        parameters = shown["parameters"] | {"type": "object"}
        parameters.setdefault("properties", {})
        self._tools[name], self._parameters[name] = tool, parameters
        self.descriptions.append(shown | {"name": name, "parameters": parameters})

    async def answer(self, call: dict[str, Any], place: MessagePlace, ctx: Context) -> Message:
        """The message with a call's result, or with its error for the model to deal with."""
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        try:
            if name not in self._tools:
                raise UsageError(f"There is no tool {name!r}. {did_you_mean(name, self._tools)}")
            given = _parsed(arguments, self._parameters[name])
            content = content_of_result(await ctx.call_with_json(self._tools[name], given, place))
        except Exception as error:
            # A result that was not stored cannot replay, so a pause would make its call again.
            if ends_the_run(error) or isinstance(error, Unstorable | StoreError):
                raise
            content = f"Error: {ctx.frame.session.secrets.describe(error)}"
        return tool_message(call["id"], content)


@lru_cache(maxsize=1024)
def _schema(tool: Tool[..., Any]) -> dict[str, Any]:
    return tool.json_schema()


def _parsed(text: str, schema: dict[str, Any]) -> JsonData:
    try:
        arguments = _loaded(text)
    except ValueError as error:
        raise InvalidArguments(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise InvalidArguments("The arguments must be a JSON object.")
    for name, value in arguments.items():  # some models write a list or an object as JSON text
        is_nested = isinstance(value, str) and value.lstrip().startswith(("[", "{"))
        if is_nested and not _may_be_text(schema["properties"].get(name), schema):
            with suppress(ValueError):
                arguments[name] = _loaded(value)
    return JsonData(arguments)


def _loaded(text: str) -> Any:
    from_json(text)  # whose errors the model is shown, and which bounds the nesting
    return json.loads(text, parse_float=read_number)


def _may_be_text(part: Any, schema: dict[str, Any], depth: int = 10) -> bool:
    match part:
        case {"type": str(kind)} | {"type": list(kind)}:
            return "string" in kind
        case {"anyOf": list(options)} | {"oneOf": list(options)} if depth:
            return any(_may_be_text(option, schema, depth - 1) for option in options)
        case {"$ref": str(path)} if depth:
            defined = schema.get("$defs", {}).get(path.removeprefix("#/$defs/"))
            return _may_be_text(defined, schema, depth - 1)
    return True
