"""An MCP server's tool as a flowc tool: its arguments and its result."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from flowc.errors import FlowcError, did_you_mean
from flowc.state.codec import as_text, content_of, plain
from flowc.state.json_data import JsonData
from flowc.state.records import is_record
from flowc.state.secrets import Secrets, is_secret
from flowc.state.sets import in_order
from flowc.tools.tool import Tool

if TYPE_CHECKING:
    from mcp.types import CallToolResult


class MCPToolError(FlowcError):
    """An MCP server could not be reached, or one of its tools failed."""

    #: Whether the connection ended during the call, which may have had its effect.
    is_in_doubt = False


@dataclass(eq=False, kw_only=True)
class ServerTool(Tool[..., Any]):
    """Its schema is the server's to tell, so to an `Agent` it is a toolset of one."""

    is_remote = True
    describe: Callable[[], Awaitable[list[dict[str, Any]]]]

    def tool(self, name: str) -> Self:
        return self

    async def described(self) -> Self:
        (listed,) = await self.describe()
        return replace(self, schema=listed["parameters"])

    def validate(self, args: Mapping[str, Any] | JsonData) -> dict[str, Any]:
        given = super().validate(args)
        return given | {
            name: part["default"]
            for name, part in self._properties.items()
            if name not in given and isinstance(part, dict) and "default" in part
            # Some servers say that the default is null, and refuse null.
            if not self._mistake(name, part["default"])
        }

    def validate_edit(self, edit: Mapping[str, Any]) -> dict[str, Any]:
        values = super().validate_edit(edit)
        for name, value in values.items() if self.schema else ():
            if mistake := self._mistake(name, revealed(value)):
                raise self._invalid(f"{name}: {mistake}")
        return values

    @property
    def _properties(self) -> dict[str, Any]:
        return dict((self.schema or {}).get("properties", {}))

    def _mistake(self, name: str, value: Any) -> str | None:
        from jsonschema.validators import validator_for
        from referencing import Registry

        schema = dict(self.schema or {})
        # A server may ignore a misspelt argument, and use the value that the edit was to replace.
        if not (part := self._properties.get(name, schema.get("additionalProperties"))):
            known = name in self._properties and part is not False
            return None if known else f"no such argument. {did_you_mean(name, self._properties)}"
        # With a registry of its own, it fetches no `$ref` that points outside the schema.
        validator = validator_for(schema)(schema, registry=Registry()).evolve(schema=part)
        return next((error.message for error in validator.iter_errors(value)), None)


def revealed(value: Any) -> Any:
    """JSON data with the real values of its secrets."""
    if is_secret(type(value)):
        return revealed(value.get_secret_value())
    if isinstance(value, BaseModel):
        return revealed(value.model_dump(by_alias=True))
    if is_record(type(value)) and not isinstance(value, tuple):
        return revealed(content_of(value))
    if isinstance(value, Mapping):
        return {key: revealed(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return revealed(in_order(value))
    return list(map(revealed, value)) if isinstance(value, list | tuple) else plain(value)


def value_of(result: CallToolResult, secrets: Secrets) -> Any:
    """A result's data if it has any, else its text, else its blocks as dicts."""
    texts = [block.text for block in result.content if block.type == "text"]
    if result.is_error:
        said = "\n".join(texts) or as_text(result.structured_content or "")
        raise MCPToolError(secrets.redact(said) or "The tool failed, and did not say why.")
    if (data := result.structured_content) is not None:
        with suppress(ValueError):
            if json.loads("".join(texts)) == data:
                return data
        # Servers wrap a result that is not an object, in its structured form only.
        return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [block.model_dump(mode="json", exclude_none=True) for block in result.content]
