"""A run's calls and items as LangChain's child runs, which its tracers and streams are fed by."""

from __future__ import annotations

import asyncio
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackManager
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    var_child_runnable_config,
)
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphInterrupt

from flowc.engine import (
    DISCARDED,
    Action,
    Context,
    Event,
    Node,
    Observer,
    Paused,
    Proceed,
    Run,
    ToolCall,
    Values,
    around_langchain,
    content_of_result,
    masked_error,
    shown,
)
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.messages import as_langchain, shown_messages
from flowc_langgraph.runtime.model_runs import ModelRun, aside, handlers_in, is_traced
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.transcripts import Transcripts
from flowc_langgraph.runtime.unheard import unheard_model, unheard_tool

_model_run = ContextVar[ModelRun | None]("model_run", default=None)


class Callbacks(Observer):
    def __init__(self, run: Run, transcripts: Transcripts) -> None:
        self._session, self._secrets = run.session, run.session.secrets
        self._transcripts = transcripts
        #: The messages that have been streamed, by the id of who wrote them and their position.
        self._streamed: set[tuple[str, int]] = set()

    async def call(self, call: ToolCall, proceed: Proceed[Any]) -> Any:
        config = var_child_runnable_config.get()
        if not (config and handlers_in(config)):
            return await proceed()
        if call.tool.kind == "model" and isinstance(call.args.get("messages"), list):
            return await self._model_call(call, config, proceed)
        if all(map(compat.is_message_stream, handlers_in(config))):
            return await proceed()
        return await self._tool_call(call, config, proceed)

    async def item(self, ctx: Context, proceed: Proceed[Any]) -> Any:
        config = var_child_runnable_config.get()
        if not (config and is_traced(config)):
            return await proceed()
        name = ctx.path.rpartition("/")[2]
        run = await aside(_manager(config).on_chain_start(None, {}, name=name))
        try:
            with compat.inside(config | {"callbacks": run.get_child()}):
                result = await proceed()
        except BaseException as error:
            await asyncio.shield(aside(run.on_chain_error(self._fit_to_show(error))))
            raise
        # A Map's item gives its result in a list, to tell it from an error that is recorded.
        output = result[0] if isinstance(result, list) and len(result) == 1 else result
        await aside(run.on_chain_end({"output": self._shown(output)}))
        return result

    async def _tool_call(
        self, call: ToolCall, config: RunnableConfig, proceed: Proceed[Any]
    ) -> Any:
        args, asked_as = self._shown(call.args), call.message and call.message.tool_call_id
        start = _manager(config).on_tool_start(
            {"name": call.name, "description": call.tool.description},
            str(args),
            name=call.name,
            inputs=args,
            tool_call_id=asked_as or call.id,
        )
        run = await aside(start)
        try:
            with _in_call(config | {"callbacks": run.get_child()}, unheard_tool):
                result = await proceed()
        except BaseException as error:
            await asyncio.shield(aside(run.on_tool_error(self._fit_to_show(error))))
            raise
        self._secrets.collect(result)
        output = self._shown(result)
        if asked_as:
            output = ToolMessage(content_of_result(output), tool_call_id=asked_as, name=call.name)
        await aside(run.on_tool_end(output, name=call.name))
        return result

    async def _model_call(
        self, call: ToolCall, config: RunnableConfig, proceed: Proceed[Any]
    ) -> Any:
        self._stream_results(call, config)
        run = ModelRun(call, config, self._secrets, lambda: self._message_id(call, 0))
        outside = _model_run.set(run)
        try:
            if await run.start() and _pass_on not in self._session.streams:
                self._session.streams.append(_pass_on)
            # A model that is built on one of LangChain's would be streamed twice.
            with _in_call(
                config | {"tags": [*config.get("tags", ()), TAG_NOSTREAM]}, unheard_model
            ):
                result = await proceed()
            await run.finish(result)
        except BaseException as error:
            await run.fail(self._fit_to_show(error))
            raise
        finally:
            _model_run.reset(outside)
        return result

    def _stream_results(self, call: ToolCall, config: RunnableConfig) -> None:
        """The results of a turn's calls, as the model is about to read them."""
        if call.message is None:
            return
        asked = call.args["messages"]
        results = itertools.takewhile(lambda each: each.get("role") == "tool", reversed(asked))
        count = len(list(results))
        if not count or (call.ctx.id, call.message.position - 1) in self._streamed:
            return
        ids = ["", *(self._message_id(call, back) or "" for back in range(count, 0, -1))]
        turn = shown_messages(self._shown(asked[-count - 1 :]), ids.__getitem__)
        compat.stream_messages(config, list(filter(None, map(as_langchain, turn[1:]))))

    def _message_id(self, call: ToolCall, back: int) -> str | None:
        """That of the model's reply in the state, or of a message so many before it."""
        if call.message is None:
            return None
        field, position = call.message.field, call.message.position - back
        is_again = (call.ctx.id, position) in self._streamed
        self._streamed.add((call.ctx.id, position))
        node = re.split(r"[/\[]", call.ctx.path)[0]
        return field and self._transcripts.reserve(field, node, position, anew=is_again)

    def _shown(self, value: Any) -> Any:
        try:
            return shown(self._secrets.redact_within(value, afresh=True))
        except RecursionError:  # the journal refuses it, with a better error
            return None

    def _fit_to_show(self, error: BaseException) -> BaseException:
        """Tracers know LangGraph's own interrupt as no failure."""
        return GraphInterrupt() if isinstance(error, Paused) else masked_error(error, self._secrets)


def stream_written(node: Node, writes: Values, program: Program, config: RunnableConfig) -> None:
    """Streams the messages that a node has added by itself, as LangGraph does."""
    streamed = node.action.histories() if isinstance(node.action, Action) else ()
    for name in writes:
        is_added = program.graph.merges[name].kind == "append" and isinstance(writes[name], list)
        if is_added and name in program.message_fields and name not in streamed:
            compat.stream_messages(config, list(filter(None, map(as_langchain, writes[name]))))


def _pass_on(event: Event) -> None:
    """Events are published in the context of the call that they are from."""
    if run := _model_run.get():
        if event.type == "token":
            run.token(str(event.data))
        elif event.data == DISCARDED:
            run.discard(DISCARDED)


def _manager(config: RunnableConfig) -> AsyncCallbackManager:
    return get_async_callback_manager_for_config(config)


@contextmanager
def _in_call(config: RunnableConfig, unheard: Callable[[RunnableConfig], Any]) -> Iterator[None]:
    outside = around_langchain.set(partial(unheard, config))
    try:
        with compat.inside(config):
            yield
    finally:
        around_langchain.reset(outside)
