"""Reads how a provider says that a reply ended, or that a request failed."""

import inspect
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import SecretStr

from flowc.models.protocol import Finish, ModelError
from flowc.state.codec import as_text
from flowc.state.reachable import reachable
from flowc.state.secrets import Secrets

#: A run fails, and can be resumed, rather than wait longer than this for a retry. In seconds.
LONGEST_WAIT = 300.0
_SHOWN = 500  # characters of a server's error
_REASONS: dict[Finish, str] = {
    "done": "stop stop_sequence end_turn eos eos_token complete completed "
    "tool_call tool_calls tool_use function_call",
    "cut_off": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "refusal": "content_filter content_filtered refusal guardrail_intervened "
    "safety recitation blocklist prohibited_content spii image_safety",
}
_FINISHES = {reason: finish for finish, all in _REASONS.items() for reason in all.split()}
_KEY_NAME = re.compile("KEY|TOKEN|SECRET")
_RETRY_DELAY = re.compile(r"""retryDelay['"]: ['"]([\d.]+)s""")  # Gemini's


class BrokenReply(ValueError):
    """A reply that is not whole, or an error in a reply's place. `body` is as the server had it."""

    def __init__(self, message: str, body: Any = None) -> None:
        super().__init__(message)
        self.body = body


def finish_of(reason: str | None) -> Finish:
    """Raises `BrokenReply` unless the reason is known to end a reply, as half of one misleads."""
    if not reason:
        raise BrokenReply("it ended before the model had finished.")
    if reason.lower() not in _FINISHES:
        raise BrokenReply(f"it ended with the reason {reason!r}.")
    return _FINISHES[reason.lower()]


def as_model_error(error: Exception, subject: str, secrets: Secrets) -> ModelError:
    """From any SDK's error. Do not chain the two, as a server's own words may repeat a key."""
    body = getattr(error, "body", None) or getattr(error, "details", None)
    said = _innermost(body)
    details = said if isinstance(said, Mapping) else {}
    words = [details.get("message", said), (details.get("metadata") or {}).get("raw")]
    detail = " ".join(map(as_text, filter(None, words))) or str(error.__cause__ or "") or str(error)
    detail = secrets.redact(detail)[:_SHOWN]
    if (status := _status(error, details)) is None:
        return ModelError(f"{subject} gave no complete reply: {detail}")
    message, code = f"{subject} answered {status}: {detail}", details.get("code")
    if code == "content_filter":
        return ModelError(message, "refusal", status=status, retryable=False)
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    wait = _retry_after(headers, body)
    retryable = (status in (408, 409, 429) or status >= 500) and code != "insufficient_quota"
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    if wait > LONGEST_WAIT:
        message += f" It asks for a wait of {wait:.0f} s. Resume the run after that."
        retryable = False
    return ModelError(message, status=status, retryable=retryable, retry_after=wait)


def keys_of(model: Any) -> Secrets:
    """What another library's model may have sent as its key."""
    held = list(reachable(model, 6, 5000))
    texts = [value for name, value in os.environ.items() if _KEY_NAME.search(name)]
    texts += [inspect.getattr_static(each, "api_key", None) for each in held]
    keys = [SecretStr(text) for text in texts if isinstance(text, str) and len(text) > 7]
    return Secrets(keys, [each for each in held if isinstance(each, SecretStr)])


def _innermost(body: Any) -> Any:
    match body:
        case [inner, *_] | {"error": inner}:
            return _innermost(inner)
    return body


def _status(error: Exception, details: Mapping[str, Any]) -> int | None:
    """A gateway that has begun its reply can give the status only within the body."""
    found = (getattr(error, "status_code", None), getattr(error, "code", None), details.get("code"))
    return next((code for code in found if type(code) is int and 400 <= code < 600), None)


def _retry_after(headers: Mapping[str, str], body: Any) -> float:
    """The seconds that a server asks to be left alone for."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    with suppress(ValueError):
        return float(delay[1]) if (delay := _RETRY_DELAY.search(str(body))) else 0.0
    return 0.0
