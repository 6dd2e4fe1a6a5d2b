"""A clock under which every target gets the same generated defaults, in any completion order."""

from __future__ import annotations

import asyncio
import random
from typing import Any

from pydantic import BaseModel

from flowc.state.codec import Json
from flowc.state.json_data import JsonData
from flowc.state.schema import Schema, Values
from flowc.state.state import State
from flowc.tools.clock import Clock
from flowc_parity.replay.interceptor import CallInterceptor

#: The most that a shuffled node, item or call is held back, in seconds.
_STAGGER = 0.01


class ReplayClock(Clock):
    def __init__(self, interceptor: CallInterceptor, seed: int | None) -> None:
        self._interceptor, self._seed = interceptor, seed
        if seed is not None:
            self.stagger = self._hold_back

    async def _hold_back(self, id: str) -> None:
        await asyncio.sleep(random.Random(f"{self._seed} {id}").random() * _STAGGER)

    async def sleep(self, seconds: float) -> None:
        """A retry waits only if it may go to a real service."""
        await asyncio.sleep(seconds if self._interceptor.calls_live else 0)

    def first_state(
        self, id: str, schema: Schema, input: Any, remembered: Values | None = None
    ) -> State:
        # What differs between two attempts was generated, however deep in the input it lies.
        state, again = (State.begin(schema, input, remembered) for _ in range(2))
        interceptor, codec = self._interceptor, schema.codec
        input = input.data if isinstance(input, JsonData) else input
        given = input.model_fields_set if isinstance(input, BaseModel) else input or ()
        settled = {schema.input_names[key] for key in given} | (remembered or {}).keys()
        pinned, kept = interceptor.source.defaults.get(id, {}), {}
        for name, info in schema.model.model_fields.items():
            first, second = codec.encode(state.values[name]), codec.encode(again.values[name])
            if info.default_factory and name not in settled and _may_be_a_time(first):
                kept[name] = pinned.get(name, first)
            elif first != second:
                kept[name] = _pin(pinned.get(name, first), first, second)
        if kept:
            interceptor.take.defaults[id] = kept
        return State(
            schema, state.values | {k: codec.freeze(codec.decode(v)) for k, v in kept.items()}
        )


def _may_be_a_time(data: Json) -> bool:
    """A date, or a time in whole seconds, varies too slowly to be caught by two attempts."""
    if isinstance(data, dict):
        return data.get("$") in ("date", "datetime", "time")
    return bool(data) and isinstance(data, str | int | float)


def _pin(pinned: Json, first: Json, second: Json) -> Json:
    """`first`, with the pinned value wherever `second` differs from it."""
    if first == second:
        return first
    if type(pinned) is type(first) is type(second) is list:
        if len(pinned) == len(first) == len(second):
            return list(map(_pin, pinned, first, second))
        return first
    if type(pinned) is type(first) is type(second) is dict and first.keys() == second.keys():
        return {key: _pin(pinned.get(key, item), item, second[key]) for key, item in first.items()}
    return pinned
