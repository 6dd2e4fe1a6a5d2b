"""Carries a pause or an error from one process to another."""

from __future__ import annotations

from typing import Any

from flowc.kernel.progress import Record
from flowc.kernel.raised import dump_error, load_error
from flowc.requests import Paused
from flowc.state import secrets
from flowc.state.codec import Codec, Json


def dump_halt(halt: BaseException, codec: Codec) -> Record:
    if isinstance(halt, Paused):
        return {"paused": halt.ids}
    return {"error": _dump(halt, codec), "cause": halt.__cause__ and _dump(halt.__cause__, codec)}


def load_halt(stored: Record, codec: Codec) -> Any:
    if "paused" in stored:
        return Paused(stored["paused"])
    error = load_error(stored["error"], codec)
    error.__cause__ = stored["cause"] and load_error(stored["cause"], codec)
    return error


def _dump(error: Any, codec: Codec) -> Json:
    stored = dump_error(error, codec)
    # The other process may never have seen a secret that is in the message.
    if (message := secrets.redact(str(error))) != str(error):
        stored |= {"message": codec.encode(message), "args": codec.encode([message])}
    return stored
