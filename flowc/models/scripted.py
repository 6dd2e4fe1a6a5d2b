"""A model that says what a test tells it to."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from flowc.models.protocol import (
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    OnToken,
    ToolRequest,
)
from flowc.state.codec import as_text
from flowc.tools.functions import resolved

_WORD = re.compile(r"\S+\s*|\s+")


class ScriptedModel(Model):
    """Gives a list of replies in turn, or what `script(request)` returns. A word is a token.

    A reply is text, data to send as JSON, one or a list of `ToolRequest`, a `ModelReply`, or an
    exception to raise. Only a function gives the same replies in every run, process and order.
    """

    def __init__(
        self,
        script: Callable[[ModelRequest], Any] | Iterable[Any],
        *,
        name: str = "scripted",
        **options: Any,
    ) -> None:
        super().__init__(name, **{"backoff": 0.0, **options})
        self._script = (
            script if callable(script) else deque([script] if isinstance(script, str) else script)
        )
        #: Every request so far.
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        self.requests.append(request)
        reply = _scripted(await self._next(request), request)
        if on_token:
            for word in _WORD.findall(reply.text):
                on_token(word)
        return reply

    async def _next(self, request: ModelRequest) -> Any:
        if callable(self._script):
            return await resolved(self._script(request))
        if not self._script:
            message = f"The script has no reply left for request {len(self.requests)}. Add one."
            raise ModelError(message, retryable=False)
        return self._script.popleft()


def _scripted(line: Any, request: ModelRequest) -> ModelReply:
    if isinstance(line, Exception):
        raise line
    if isinstance(line, ModelReply):
        return line
    read = sum(len(str(message.get("content") or "").split()) for message in request.messages)
    calls = line if isinstance(line, list) else [line]
    if calls and all(isinstance(call, ToolRequest) for call in calls):
        return ModelReply("", tuple(calls), "done", read, len(calls))
    text = as_text(line)
    return ModelReply(text, (), "done", read, len(text.split()))
