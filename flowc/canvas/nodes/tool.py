"""The tool node: a call of a registered flowc tool."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from flowc.canvas.masking import Vault
from flowc.canvas.nodes.base import Step, Values, first, needed
from flowc.canvas.schemas import from_editor, strict_json
from flowc.canvas.scope import Scope
from flowc.canvas.settings import NodeError, Settings
from flowc.canvas.values import as_text
from flowc.errors import did_you_mean
from flowc.kernel.context import Context
from flowc.state.codec import plain
from flowc.state.json_data import JsonData, read_number
from flowc.tools.tool import Tool, as_tool


@dataclass(frozen=True)
class CallTool(Step):
    needs = (("toolName",),)

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        name = as_text(needed(inputs, self.needs[0]))
        tools = ctx.frame.session.executor.tools | _registered(self.settings)
        if name not in tools:
            fix = did_you_mean(name, tools) if tools else "Register it in Settings(tools=[...])."
            raise NodeError(f"There is no tool {name!r}. {fix}")
        args = from_editor(first(inputs, ["argumentsJson"]), {"type": "object"})
        if args is None:
            args = {k: v for k, v in inputs.items() if k not in ("toolName", "argumentsJson")}
        if not isinstance(args, dict):
            raise NodeError("argumentsJson must be a JSON object of the tool's arguments.")
        concealed = scope.vault.conceal(args)
        if concealed == args:
            data = result = plain(await ctx.call_with_json(tools[name], _as_json(args)))
        else:
            data = result = plain(await ctx.call(_taking_secrets(tools[name]), **concealed))
        if isinstance(result, str):
            with suppress(ValueError):
                data = strict_json(result)
        fields = {"data": data, **data} if isinstance(data, dict) else {}
        return {"result": result, **fields, "toolName": name, "rawOutput": as_text(result)}


def _as_json(args: Values) -> JsonData:
    """A canvas computes with floats, as JavaScript does, so each says all that it ever held."""
    return JsonData(json.loads(json.dumps(args), parse_float=read_number))


@lru_cache(maxsize=256)
def _taking_secrets(tool: Tool[..., Any]) -> Tool[..., Any]:
    """The same tool, but given its keys concealed, as events and requests show the arguments."""

    def opened(args: Values) -> Values:
        return tool.validate(_as_json(Vault().reveal(args)))

    def call(ctx: Any, **args: Any) -> Any:
        return tool.start(opened(args), ctx)

    async def call_async(ctx: Any, **args: Any) -> Any:
        return await call(ctx, **args)

    # A sync tool stays sync, so that the executor can account for its thread after a timeout.
    fn = call_async if tool.is_async else call
    return replace(tool, fn=fn, confirm=lambda **args: tool.needs_approval(opened(args)))


@lru_cache(maxsize=64)
def _registered(settings: Settings) -> dict[str, Tool[..., Any]]:
    return {tool.name: tool for tool in map(as_tool, settings.tools)}
