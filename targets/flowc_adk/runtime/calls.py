"""Shows a run's model and tool calls to ADK: as events, and to the app's plugins."""

from __future__ import annotations

from typing import Any

from flowc.engine import Event as FlowEvent
from flowc.engine import Observer, Proceed, ToolCall
from flowc_adk.runtime.callbacks import Exchange, current_exchange, has_plugins
from flowc_adk.runtime.invocation import Invocation
from flowc_adk.runtime.model_calls import ModelExchange
from flowc_adk.runtime.outbox import partial_event
from flowc_adk.runtime.tool_calls import ToolExchange


class CallObserver(Observer):
    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation
        self.hooks_results = self._has_plugins = has_plugins(invocation.workflow)
        #: Those that have passed `before_call`, by their calls' ids.
        self._admitted: dict[str, Exchange] = {}

    async def before_call(self, call: ToolCall) -> Any:
        exchange = self._exchange(call)
        answer = await exchange.before()
        exchange.is_admitted, self._admitted[call.id] = True, exchange
        return answer

    async def call(self, call: ToolCall, proceed: Proceed[Any]) -> Any:
        exchange = self._admitted.pop(call.id, None) or self._exchange(call)
        outside = current_exchange.set(exchange)
        try:
            return await exchange.around(proceed)
        finally:
            current_exchange.reset(outside)

    def stream(self, event: FlowEvent) -> None:
        """A listener that hands tokens and progress to the ADK node that they come from."""

        async def streamed() -> Any:
            return partial_event(event)

        if isinstance(exchange := current_exchange.get(), ModelExchange):
            exchange.stream(event)
        else:
            self._invocation.outbox_of(event.path).post(streamed)

    def _exchange(self, call: ToolCall) -> Exchange:
        kind = ModelExchange if call.tool.kind == "model" else ToolExchange
        return kind(call, self._invocation, self._has_plugins)
