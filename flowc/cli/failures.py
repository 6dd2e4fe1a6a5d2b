"""Turns any error into a message and an exit code."""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from types import FrameType

from flowc.errors import FlowcError, FlowDefinitionError, FlowError, UsageError
from flowc.loading import is_library
from flowc.terminal import say

FAILED, BAD_USAGE, PAUSED, INTERRUPTED = 1, 2, 3, 130
_OURS = {"flowc", "flowc_adk", "flowc_langgraph", "flowc_parity", "flowc_temporal"}
_PLUMBING = {"asyncio", "concurrent", "contextlib", "importlib", "_frozen_importlib", "threading"}


def report(error: BaseException) -> int:
    """Says what went wrong, and returns the exit code for it."""
    own = list(_users_lines(error))
    if os.environ.get("FLOWC_TRACEBACK"):
        say("".join(traceback.format_exception(error)), end="")
    elif isinstance(error, FlowError):
        if error.__cause__ and any(_users_lines(error.__cause__)):
            say(_users_traceback(error.__cause__), end="")
    elif not isinstance(error, FlowcError):
        if own or isinstance(error, SyntaxError):
            say(_users_traceback(error), end="")
        elif not isinstance(error, OSError):  # a fault in flowc
            say("".join(traceback.format_exception(error)), end="")
    if isinstance(error, FlowcError | OSError) and (isinstance(error, FlowcError) or not own):
        place = f"{own[-1]}: " if own and not isinstance(error, FlowDefinitionError) else ""
        say(f"Error: {place}{error}")
    # While a flow runs, its errors are FlowErrors. Any other from the user's code is in loading it.
    in_definition = not isinstance(error, FlowcError) and (own or isinstance(error, SyntaxError))
    return (
        BAD_USAGE
        if in_definition or isinstance(error, UsageError | FlowDefinitionError)
        else FAILED
    )


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _users_lines(error: BaseException) -> Iterator[str]:
    for frame, line in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if _package(frame) not in _OURS and not file.startswith("<") and not is_library(file):
            yield f"{file}:{line}"


def _users_traceback(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    _trim(shown, error)
    return "".join(shown.format())


def _trim(shown: traceback.TracebackException, error: BaseException) -> None:
    """Keeps the frames from the user's first one on, except flowc's own."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    first = next(_users_lines(error), None)
    kept: list[traceback.FrameSummary] = []
    for frame, summary in zip(frames, shown.stack, strict=False):
        begun = kept or f"{summary.filename}:{summary.lineno}" == first
        if begun and _package(frame) not in _OURS | _PLUMBING:
            kept.append(summary)
    shown.stack[:] = kept
    links = [(shown.__cause__, error.__cause__), (shown.__context__, error.__context__)]
    links += zip(shown.exceptions or (), getattr(error, "exceptions", ()), strict=False)
    for shown_link, link in links:
        if shown_link and link:
            _trim(shown_link, link)
