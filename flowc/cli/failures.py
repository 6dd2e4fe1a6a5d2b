"""Turns any error into a message and an exit code."""

from __future__ import annotations

import os
import traceback
from types import FrameType

from flowc.errors import FlowcError, FlowDefinitionError, FlowError, UsageError
from flowc.importing.places import OWN_PACKAGES, is_library
from flowc.loading import named_packages
from flowc.terminal import say

FAILED, BAD_USAGE, PAUSED, INTERRUPTED = 1, 2, 3, 130
_PLUMBING = {"asyncio", "concurrent", "contextlib", "importlib", "_frozen_importlib", "threading"}


def report(error: BaseException) -> int:
    """Says what went wrong, and returns the exit code for it."""
    if os.environ.get("FLOWC_TRACEBACK"):
        say("".join(traceback.format_exception(error)))
    if isinstance(error, FlowError):
        if error.__cause__ and _users_last_line(error.__cause__):
            say(_users_traceback(error.__cause__), end="")
        say(f"Error: {error}")
        return FAILED
    line = _users_last_line(error)
    if isinstance(error, FlowcError):
        has_places = isinstance(error, FlowDefinitionError)
        say(f"Error: {line}: {error}" if line and not has_places else f"Error: {error}")
        return BAD_USAGE if isinstance(error, UsageError | FlowDefinitionError) else FAILED
    if line or isinstance(error, SyntaxError):  # in a run, it would have been a FlowError
        say(_users_traceback(error), end="")
        return BAD_USAGE
    if isinstance(error, OSError):
        say(f"Error: {error}")
    else:  # a fault in flowc
        say("".join(traceback.format_exception(error)), end="")
    return FAILED


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_users(frame: FrameType) -> bool:
    file, package = frame.f_code.co_filename, _package(frame)
    if package in OWN_PACKAGES or file.startswith("<"):
        return False
    return package in named_packages or not is_library(file)


def _users_last_line(error: BaseException) -> str | None:
    places = reversed(list(traceback.walk_tb(error.__traceback__)))
    return next((f"{f.f_code.co_filename}:{line}" for f, line in places if _is_users(f)), None)


def _users_traceback(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    _trim(shown, error)
    return "".join(shown.format())


def _trim(shown: traceback.TracebackException, error: BaseException) -> None:
    """Keeps the frames from the user's first one on, except flowc's own."""
    frames = zip(traceback.walk_tb(error.__traceback__), shown.stack, strict=False)
    kept: list[traceback.FrameSummary] = []
    for (frame, _), summary in frames:
        if _is_users(frame) or (kept and _package(frame) not in {*_PLUMBING, *OWN_PACKAGES}):
            kept.append(summary)
    shown.stack[:] = kept
    links = [(shown.__cause__, error.__cause__), (shown.__context__, error.__context__)]
    links += zip(shown.exceptions or (), getattr(error, "exceptions", ()), strict=False)
    for shown_link, link in links:
        if shown_link and link:
            _trim(shown_link, link)
