"""Carries a pause or an error from one process to another."""

from __future__ import annotations

from typing import Any

from flowc.engine import Codec, Json, Paused, Session, dump_error, load_error, masked_error


def dump_halt(halt: BaseException, session: Session) -> Json:
    if isinstance(halt, Paused):
        return {"paused": halt.ids}
    # The other process may never have seen a secret that is in the message.
    error: Any = masked_error(halt, session.secrets)
    return {"error": dump_error(error, session.codec)}


def load_halt(stored: Json, codec: Codec) -> Any:
    if "paused" in stored:
        return Paused(stored["paused"])
    error = load_error(stored["error"], codec)
    if cause := stored.get("cause"):  # format 1 has it beside the error
        error.__cause__ = load_error(cause, codec)
    return error
