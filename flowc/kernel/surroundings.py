"""Reads from the calling code what sets a branch apart, where its place in the node may not.

Workers that share a queue, and tasks started from a set, can get other work on a replay.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from flowc.state import records
from flowc.state.codec import digest

_SIMPLE = (str, int, bytes)
#: The most members of a value, and characters of a text, that count.
_MOST_MEMBERS, _MOST_TEXT = 20, 200
_AS_COMPLETED = ("as_completed", "_AsCompletedIterator")


def caller_digest() -> str:
    """A word for each variable of the user's nearest function in this task that has any."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not (module := str(frame.f_globals.get("__name__"))).startswith("asyncio."):
        if not module.startswith("flowc.") and (found := _variables_digest(frame)):
            return found
        frame = frame.f_back
    return ""


class CompletionOrder:
    """Places the coroutines of `asyncio.as_completed`, which starts them in the order of a set."""

    _given: Sequence[Any] = ()

    def place(self, coroutine: Any) -> int | str | None:
        """Its index or, if they were given in no order, its arguments. None for any other task."""
        frame: FrameType | None = sys._getframe(1)
        while frame and str(frame.f_globals.get("__name__")).startswith(("asyncio.", "flowc.")):
            if frame.f_code.co_qualname.startswith(_AS_COMPLETED):
                variables = frame.f_locals
                if (given := variables.get("fs", variables.get("aws"))) is not None:
                    return self._place_in(given, coroutine)
            frame = frame.f_back
        return None

    def _place_in(self, given: Any, coroutine: Any) -> int | str:
        if isinstance(given, Sequence):
            if given is not self._given:
                self._given, self._indexes = given, {id(each): n for n, each in enumerate(given)}
            if id(coroutine) in self._indexes:
                return self._indexes[id(coroutine)]
        frame = getattr(coroutine, "cr_frame", None)
        return digest(_variables_digest(frame) if frame else "", 4)


def _variables_digest(frame: FrameType) -> str:
    code = frame.f_code
    first_set = _first_set(code)
    found = [
        digest([name, members], 3)
        for name, value in islice(frame.f_locals.items(), _MOST_MEMBERS)
        if first_set.get(name, 0) <= max(frame.f_lasti, 0)  # or it is left from a loop's last round
        # A container from outside is one that all branches fill.
        if (members := _simple_members(value, opens=name not in code.co_freevars))
    ]
    return " ".join(sorted(found))


@lru_cache(maxsize=1024)
def _first_set(code: CodeType) -> dict[str, int]:
    """Where the code first assigns each of its variables, but for its arguments."""
    given = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    stores = [step for step in dis.get_instructions(code) if step.opname == "STORE_FAST"]
    return {step.argval: step.offset for step in reversed(stores) if step.argval not in given}


def _simple_members(value: Any, *, opens: bool) -> list[str]:
    members: Any = [value]
    if records.is_record(type(value)):
        members = records.parts(value).values()
    elif isinstance(value, tuple) or (opens and isinstance(value, dict)):
        members = value.values() if isinstance(value, dict) else value
    simple = (each for each in islice(members, _MOST_MEMBERS) if type(each) in _SIMPLE)
    return [hex(each) if type(each) is int else ascii(each[:_MOST_TEXT]) for each in simple]
