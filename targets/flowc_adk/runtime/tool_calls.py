"""A tool's call as ADK's function call and response, with the plugins' tool callbacks."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

from google.adk.tools.base_tool import BaseTool
from google.genai import types
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from flowc.engine import MASK, Answer, ApprovalDenied, Json, Proceed, digest, plain
from flowc_adk.runtime import compat
from flowc_adk.runtime.callbacks import Exchange, with_changes
from flowc_adk.runtime.contents import unwrapped, wrapped


class ToolExchange(Exchange):
    @property
    def id(self) -> str:
        """The model's id for the call, or else one that is the same after a resume."""
        call = self.call
        given = call.message and call.message.tool_call_id
        return given or f"adk-{digest([call.run_id, call.id], 12)}"

    async def before(self) -> Any:
        call, invocation = self.call, self.invocation
        # An `LlmAgent` around the workflow would take a confirmation for one of its own.
        if call.message and call.tool.confirm and compat.is_outermost(invocation.workflow):
            invocation.asking.model_ids[call.id] = self.id
        if not self.has_plugins:
            return None
        before, after = self.masked(call.args), self.masked(call.args)
        answer = await self._callback("before_tool", after)
        if after != before:
            args = with_changes(call.args, before, after)
            edit = {k: v for k, v in args.items() if k not in call.args or v is not call.args[k]}
            is_whole = args.keys() >= call.args.keys()
            call.args = (
                args | call.tool.validate_edit(edit) if is_whole else call.tool.validate(args)
            )
        return None if answer is None else Answer(self._as_returned(unwrapped(answer)))

    async def around(self, proceed: Proceed[Any]) -> Any:
        call = self.call
        if not (call.message and call.message.tool_call_id):  # or the model's event has the call
            made = types.FunctionCall(id=self.id, name=call.name, args=self._stored_arguments())
            is_item = call.ctx.path.endswith("]")
            self.outbox.post_call(types.Part(function_call=made), is_parallel=is_item)
        try:
            result = await (self._with_plugins(proceed) if self.has_plugins else proceed())
        except (Exception, asyncio.CancelledError) as error:
            self._respond({"error": plain(self.secrets.describe(error))})
            raise
        self.secrets.collect(result)
        self._respond(wrapped(MASK if self.result_is_private else self.masked(result)))
        return result

    async def _with_plugins(self, proceed: Proceed[Any]) -> Any:
        try:
            result = await proceed()
        except Exception as error:
            # A plugin is not told of a call that a person or a guard has refused.
            if isinstance(error, ApprovalDenied) or not self.is_admitted:
                raise
            answer = await self._callback("on_tool_error", self.masked(self.call.args), error=error)
            if answer is None:
                raise
            result = self._as_returned(unwrapped(answer))
        self.secrets.collect(result)
        before, after = self.masked(result), self.masked(result)
        answer = await self._callback("after_tool", self.masked(self.call.args), result=after)
        if answer is not None:
            after = answer if isinstance(before, dict) else unwrapped(answer)
        return result if after == before else self._as_returned(with_changes(result, before, after))

    async def _callback(self, name: str, args: Json, **more: Any) -> Any:
        tool = BaseTool(name=self.call.name, description=self.call.tool.description or "")
        context = self.context(self.id)
        return await self.callback(name, tool=tool, tool_args=args, tool_context=context, **more)

    def _as_returned(self, answer: Any) -> Any:
        """A plugin's JSON as the type that the tool returns, if it fits that."""
        with suppress(PydanticUserError, ValidationError):
            # A model would take any object whose keys it does not know, such as an error's.
            adapter = TypeAdapter[Any](self.call.tool.returns)
            return adapter.validate_python(answer, extra="forbid")
        return answer

    def _stored_arguments(self) -> dict[str, Json]:
        call = self.call
        if call.tool.takes_secrets and not self.is_admitted:  # they have not been validated
            return dict.fromkeys(call.args, MASK)
        return dict(self.invocation.fields.storable(self.masked(call.args)))

    def _respond(self, response: dict[str, Json]) -> None:
        name = self.outbox.open_calls.pop(self.id, self.call.name)
        stored = self.invocation.fields.storable(response)
        answered = types.FunctionResponse(id=self.id, name=name, response=stored)
        self.outbox.post_result(types.Part(function_response=answered))
        self.invocation.last_said = None
