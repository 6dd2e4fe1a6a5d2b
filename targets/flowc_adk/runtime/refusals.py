"""How a message that cannot be taken is turned down, so that no server reports a fault for it."""

from __future__ import annotations

from google.adk import Event
from starlette.exceptions import HTTPException

from flowc.engine import InputError, LogGap, MissingKey, ResumeError, ThreadBusy, UsageError, plain
from flowc_adk.runtime.contents import saying

_REFUSALS: dict[str, type[UsageError]] = {
    error.__name__: error for error in (InputError, ResumeError, ThreadBusy)
}


class _WithStatus(HTTPException):
    """ADK's servers answer any other exception with status 500, and without its message."""

    headers = None

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)
        self.detail = message

    def __str__(self) -> str:
        return self.detail


_STATUSES = {InputError: 422, ResumeError: 409, ThreadBusy: 409, LogGap: 409, MissingKey: 409}
_RAISED: dict[str, type[Exception]] = {
    error.__name__: type(error.__name__, (_WithStatus, error), {"status_code": status})
    for error, status in _STATUSES.items()
}


def with_status(error: Exception) -> Exception:
    """The same error, as one that ADK's servers answer with status 409 or 422."""
    raised = _RAISED.get(type(error).__name__)
    return raised(str(error)) if raised else error


def takes_a_reply(error: UsageError) -> bool:
    """Invalid input is raised, as ADK's own is. So is all that must leave a running run alone."""
    return not isinstance(error, InputError | _WithStatus)


def as_reply(error: UsageError) -> Event:
    """A chat client shows the text, and a program reads the code."""
    why = plain(str(error))
    return Event(content=saying(why), error_code=type(error).__name__, error_message=why)


def refusal_in(event: Event) -> UsageError | None:
    """The inverse of `as_reply`."""
    error = _REFUSALS.get(event.error_code or "")
    return error(event.error_message) if error else None
