"""A model's call as a run of a LangChain chat model.

LangChain has several ways to stream and trace one, and picks by who listens. So a chat model of its
own repeats what the real model says, in a task beside the call.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

from langchain_core.language_models import BaseChatModel, LangSmithParams
from langchain_core.language_models.chat_models import agenerate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config

from flowc.engine import Json, Secrets, ToolCall, as_message, as_reply, in_node, shown, task_owner
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.messages import as_langchain, shown_messages

T = TypeVar("T")
_FINISH_REASONS = {"cut_off": "length", "refusal": "content_filter"}
#: Those that tracers show. Any other could be taken for an option of LangChain's own.
_SETTINGS = ("temperature", "top_p", "max_tokens", "seed", "frequency_penalty", "presence_penalty")


def aside(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """A task that is no branch of the node, so that being watched changes nothing in the run."""
    context = contextvars.copy_context()
    context.run(task_owner.set, None)
    context.run(in_node.set, False)
    return context.run(asyncio.create_task, work)


def handlers_in(config: RunnableConfig) -> list[Any]:
    return getattr(config.get("callbacks"), "handlers", [])


def is_traced(config: RunnableConfig) -> bool:
    """Whether any callback handler listens, besides those of LangGraph's own streams."""
    return not all(map(compat.is_a_stream, handlers_in(config)))


class _Echo(BaseChatModel):
    run: Any
    model_name: str
    provider: str
    cache: bool = False

    @property
    def _llm_type(self) -> str:
        return self.provider

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model_name": self.model_name}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return super()._get_ls_params(stop, **kwargs) | {"ls_provider": self.provider}

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        raise NotImplementedError  # it is only awaited

    async def _agenerate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return await agenerate_from_stream(self.run.chunks(is_streamed=False))

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in self.run.chunks(is_streamed=True):
            yield chunk


class ModelRun:
    """`start` it, give it each `token`, and then `finish` or `fail` it."""

    #: Of the message under way: its id, its text so far, and the text that is held back.
    _id: str | None
    _said: list[str]
    _held: str
    _queue: asyncio.Queue[AIMessageChunk | BaseException]

    def __init__(
        self, call: ToolCall, config: RunnableConfig, secrets: Secrets, next_id: Callable[[], Any]
    ) -> None:
        self._call, self._config, self._secrets, self._next_id = call, config, secrets, next_id
        self._request: Json = {"messages": []}
        if is_traced(config):  # streams have no use for the prompt, which may be long
            self._request = shown(secrets.redact_within(call.args, afresh=True))
        self._tasks: list[asyncio.Task[Any]] = []
        self._started: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._begin_message()

    async def start(self) -> bool:
        """Whether anyone waits for tokens. Raises the error of a handler that refuses the call."""
        await asyncio.wait([self._started, self._tasks[0]], return_when=asyncio.FIRST_COMPLETED)
        if not self._started.done():
            self._tasks[0].result()
        return self._started.result()

    def token(self, text: str) -> None:
        """The end of the text is held back for as long as it may be the start of a secret."""
        if self._secrets.exist():
            text = self._secrets.redact_within(self._held + text)
            end = len(text) - self._secrets.undecided(text)
            text, self._held = text[:end], text[end:]
        if text:
            self._said.append(text)
            self._queue.put_nowait(AIMessageChunk(content=text, id=self._id))

    def discard(self, why: str) -> None:
        """What has been said is no part of the reply, which comes as a new message."""
        self._queue.put_nowait(RuntimeError(why))
        self._begin_message()

    async def finish(self, result: Any) -> None:
        try:
            reply = as_reply(result)
        except (ValueError, TypeError):  # whoever reads the result decides what that means
            return await self.fail(ValueError("The result is no model's reply."))
        position = self._call.message.numbering if self._call.message else 0
        message = self._secrets.redact_within(as_message(reply, position), afresh=True)
        if not message["content"].startswith("".join(self._said)):
            self.discard("The model's reply was replaced.")
        calls: Any = [
            {"id": call["id"], "index": index, "name": call["function"]["name"]}
            | {"args": call["function"]["arguments"]}
            for index, call in enumerate(message.get("tool_calls", ()))
        ]
        tokens: Any = {"input_tokens": reply.input_tokens, "output_tokens": reply.output_tokens}
        reason = _FINISH_REASONS.get(reply.finish, "tool_calls" if calls else "stop")
        last = AIMessageChunk(
            content=message["content"][sum(map(len, self._said)) :],
            id=self._id,
            tool_call_chunks=calls,
            usage_metadata=tokens | {"total_tokens": sum(tokens.values())},
            response_metadata={"model_name": self._name, "finish_reason": reason},
            chunk_position="last",
        )
        await self._end(last)
        self._tasks[-1].result()

    async def fail(self, error: BaseException) -> None:
        is_error = isinstance(error, Exception)
        await self._end(error if is_error else RuntimeError("The call was stopped."))

    @property
    def _name(self) -> str:
        return self._call.name.removeprefix("model.")

    def _begin_message(self) -> None:
        self._id, self._said, self._held = self._next_id(), list[str](), ""
        self._queue = asyncio.Queue[AIMessageChunk | BaseException]()
        self._tasks.append(aside(self._echo(_Reply(self._queue, self._started))))

    async def _echo(self, reply: _Reply) -> None:
        var_child_runnable_config.set(self._config)  # a second message begins inside the call
        request, real = self._request, getattr(self._call.tool.fn, "__self__", None)
        provider = getattr(real, "provider", "custom")
        model = _Echo(run=reply, name=self._name, model_name=self._name, provider=provider)
        if provider == "langchain":  # a tag such as `nostream` says who may see the reply
            model.tags, model.metadata = getattr(real, "tags", []), getattr(real, "metadata", {})
        options = {k: v for k, v in (request.get("settings") or {}).items() if k in _SETTINGS}
        if tools := request.get("tools"):
            options["tools"] = [{"type": "function", "function": tool} for tool in tools]
        await model.ainvoke(_prompt(request["messages"]), self._config, **options)

    async def _end(self, last: AIMessageChunk | BaseException) -> None:
        self._queue.put_nowait(last)
        await asyncio.shield(asyncio.gather(*self._tasks, return_exceptions=True))


class _Reply:
    def __init__(self, queue: asyncio.Queue[Any], started: asyncio.Future[bool]) -> None:
        self._queue, self._started = queue, started

    async def chunks(self, *, is_streamed: bool) -> AsyncIterator[ChatGenerationChunk]:
        if not self._started.done():
            self._started.set_result(is_streamed)
        while True:
            if isinstance(chunk := await self._queue.get(), BaseException):
                raise chunk
            yield ChatGenerationChunk(message=chunk)
            if chunk.chunk_position == "last":
                return


def _prompt(messages: list[Json]) -> list[BaseMessage]:
    readable = shown_messages(messages, lambda position: "")
    return [as_langchain(each) or HumanMessage(str(each)) for each in readable]
