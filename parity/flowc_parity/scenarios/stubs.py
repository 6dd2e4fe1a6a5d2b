"""Answers calls from a scenario's stubs."""

from __future__ import annotations

import builtins
import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from flowc.errors import TimedOut, UsageError, did_you_mean, explain
from flowc.state.classes import subclasses
from flowc.state.codec import plain
from flowc.state.json_data import as_json_data, validated, with_floats
from flowc.tools.functions import resolved
from flowc.tools.site import ToolCall
from flowc_parity.scenarios.scenario import Stub

ANY_MODEL = "model"


class BadStub(UsageError):
    """A stub that does not fit its tool."""


class Stubs:
    def __init__(self, stubs: Mapping[str, Sequence[Stub]], *, is_json: bool = False) -> None:
        self._stubs, self._is_json = stubs, is_json
        self._uses: Counter[tuple[str, int]] = Counter()
        self._called: set[str] = set()

    def take(self, call: ToolCall) -> Stub | None:
        """The first stub that matches, and those with the same conditions, answer in turn."""
        names = [call.name, *[ANY_MODEL] * (call.tool.kind == "model")]
        self._called.update(names)
        for name in names:
            matching = [(n, s) for n, s in enumerate(self._stubs.get(name, ())) if _fits(s, call)]
            if not matching:
                continue
            first = matching[0][1]
            line = [(n, s) for n, s in matching if (s.when, s.node) == (first.when, first.node)]
            index, stub = next(((n, s) for n, s in line if self._uses[name, n] < s.times), line[-1])
            self._uses[name, index] += 1
            return stub
        return None

    async def reply(self, stub: Stub, call: ToolCall) -> Any:
        """The stub's value as the tool's own type, or its error. Raises `BadStub` too."""
        if stub.raises is not None:
            raise _error(stub.raises, call.name)
        value, hint = stub.returns, call.tool.returns
        value = await resolved(value(**call.args)) if callable(value) else copy.deepcopy(value)
        if call.tool.kind == "model":
            value = _model_reply(with_floats(value) if self._is_json else value)
        try:
            with suppress(PydanticUserError):
                return validated(
                    TypeAdapter(hint), hint, as_json_data(value) if self._is_json else value
                )
        except ValidationError as error:
            message = f"The stub does not fit what {call.name!r} returns: {explain(error)}"
            raise BadStub(message) from None
        return value

    def unused(self, inherited: frozenset[str]) -> list[str]:
        """What is wrong with each of the scenario's own stubs that answered no call."""
        found = []
        for name, stubs in self._stubs.items():
            if name in inherited:
                continue
            if name not in self._called:
                hint = did_you_mean(name, self._called) if self._called else "Remove it."
                found.append(f"The stub {name!r} was not used, as nothing calls it. {hint}")
            elif idle := [n + 1 for n in range(len(stubs)) if not self._uses[name, n]]:
                found.append(f"Stub {idle[0]} of {name!r} answered no call. Correct or remove it.")
        return found


def _fits(stub: Stub, call: ToolCall) -> bool:
    return stub.node in (
        None,
        call.ctx.node,
        call.ctx.path,
        call.ctx.path.rpartition("/")[2],
    ) and all(
        name in call.args and plain(call.args[name]) in (plain(value), plain(with_floats(value)))
        for name, value in stub.when.items()
    )


def _model_reply(value: Any) -> Any:
    from flowc.models.protocol import ModelReply
    from flowc.state.codec import as_text

    is_whole = isinstance(value, Mapping) and value.keys() & {"tool_calls", "finish"}
    return value if is_whole or isinstance(value, ModelReply) else ModelReply(as_text(value))


def _error(raises: str | Exception, tool: str) -> Exception:
    if isinstance(raises, Exception):
        return copy.copy(raises) if type(raises).__module__ == "builtins" else raises
    if raises == "timeout":
        return TimedOut(f"{tool!r} timed out, as its stub says.")
    name, _, message = raises.partition(":")
    known: dict[str, type] = {}
    for cls in (Exception, *subclasses(Exception)):
        known[cls.__name__] = known[f"{cls.__module__}.{cls.__name__}"] = cls
    if name not in known:
        raise BadStub(
            f"The stub of {tool!r} raises {name!r}, and no such exception is loaded. "
            'Write its class and a message, as in "ConnectionError: refused", or "timeout".'
        )
    try:
        error: Exception = getattr(builtins, name, known[name])(message.strip())
    except TypeError:
        fix = "Give an instance, in a scenario written in Python."
        return BadStub(f"A {name} cannot be made from a message alone. {fix}")
    return error
