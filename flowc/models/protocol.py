"""What flowc asks of a model, and how a model's call becomes a tool's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, Literal

import pydantic

from flowc.errors import FlowcError
from flowc.tools.ledger import Usage
from flowc.tools.tool import Tool

#: A chat message in the usual form: `role` and `content`, with `tool_calls` or `tool_call_id`.
Message = dict[str, Any]
OnToken = Callable[[str], None]
Finish = Literal["done", "cut_off", "refusal"]
Reason = Literal["request", "refusal", "cut_off", "empty", "invalid_output", "turn_limit"]

#: The progress message that withdraws the tokens streamed so far under the same event id.
DISCARDED: Final = "The model's reply broke off. Its text so far is discarded."
_STRICT = pydantic.ConfigDict(extra="forbid")


class ModelError(FlowcError):
    """A model gave no usable reply."""

    def __init__(
        self,
        message: str,
        reason: Reason = "request",
        *,
        status: int | None = None,
        retryable: bool = True,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.reason, self.status = reason, status
        self.retryable, self.retry_after = retryable, retry_after


@dataclass(frozen=True)
class ModelRequest:
    messages: Sequence[Message]
    #: Each has a `name`, a `description` and `parameters`, which is a JSON schema.
    tools: Sequence[Mapping[str, Any]] = ()
    #: The JSON schema that the reply's text must fit, unless it calls tools.
    schema: Mapping[str, Any] | None = None
    #: Such as `temperature`.
    settings: Mapping[str, Any] = field(default_factory=dict)


@pydantic.dataclasses.dataclass(frozen=True, config=_STRICT)
class ToolRequest:
    """A call that a model asks for. Its arguments are data, or the JSON text that it wrote."""

    name: str
    arguments: dict[str, Any] | str = ""
    id: str = ""


@pydantic.dataclasses.dataclass(frozen=True, config=_STRICT)
class ModelReply:
    text: str = ""
    tool_calls: tuple[ToolRequest, ...] = ()
    finish: Finish = "done"
    input_tokens: int = 0
    output_tokens: int = 0
    #: What it cost, if the model knows that.
    cost: float = 0.0
    #: JSON data that the provider needs back, such as reasoning and signatures, under a key of the
    #: adapter's own. The reply's message keeps it as `provider_fields`.
    provider_fields: dict[str, Any] | None = None


def as_reply(result: Any) -> ModelReply:
    """A model call's result. A hook or a recording may give text, or a reply's fields."""
    if isinstance(result, ModelReply):
        return result
    return ModelReply(**result) if isinstance(result, Mapping) else ModelReply(result)


@dataclass(eq=False, kw_only=True)
class Model(ABC):
    """A language model. A subclass supplies `complete`."""

    #: As traces name it.
    provider = "custom"

    name: str = field(default="custom", kw_only=False)
    retries: int = 2
    #: Seconds for each attempt.
    timeout: float | None = 600.0
    backoff: float = 0.5
    #: The price of a million input tokens, and of a million output tokens, over any list price.
    prices: tuple[float, float] = (0.0, 0.0)
    #: Sent with every request, under those of the call.
    settings: Mapping[str, Any] | None = None

    @abstractmethod
    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        """One attempt at a reply. If `on_token` is given, someone waits for the text in pieces."""

    def as_tool(self) -> Tool[..., Any]:
        """The tool that the executor calls, whose arguments are a `ModelRequest`'s fields."""
        return self._tool

    @cached_property
    def _tool(self) -> Tool[..., Any]:
        return Tool(
            self._attempt,
            name=f"model.{self.name}",
            kind="model",
            retries=self.retries,
            timeout=self.timeout,
            backoff=self.backoff,
            cost=self._usage,
        )

    async def _attempt(
        self,
        ctx: Any,
        messages: list[Message],
        tools: Sequence[dict[str, Any]] = (),
        schema: dict[str, Any] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> ModelReply:
        streamed = False

        def on_token(text: str) -> None:
            nonlocal streamed
            streamed = True
            ctx.token(text)

        request = ModelRequest(messages, tools, schema, settings or {})
        try:
            return await self.complete(request, on_token if ctx.streaming else None)
        except BaseException:  # a timeout arrives as a cancellation
            if streamed:
                ctx.progress(DISCARDED)
            raise

    def _usage(self, result: Any) -> Usage:
        reply, (per_input, per_output) = as_reply(result), self.prices
        cost = (reply.input_tokens * per_input + reply.output_tokens * per_output) / 1e6
        return Usage(
            cost if any(self.prices) else reply.cost, reply.input_tokens, reply.output_tokens
        )
