"""Stores a type hint, so that another process can check an answer before any node runs.

What cannot be stored, such as a validator function, is left out. The node that asked checks the
answer in full when it gets it.
"""

from __future__ import annotations

from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator, TypeAdapter, WrapValidator

from flowc.errors import Unstorable
from flowc.state.annotations import bare
from flowc.state.codec import Codec, Json

#: The whole checks of this process's latest questions, by run and request.
_checks: dict[tuple[str, str], TypeAdapter[Any]] = {}
_MOST_CHECKS = 1024


def keep_check(run_id: str, id: str, adapter: TypeAdapter[Any]) -> None:
    _checks[run_id, id] = adapter
    if len(_checks) > _MOST_CHECKS:
        _checks.pop(next(iter(_checks)), None)


def kept_check(run_id: str, id: str) -> TypeAdapter[Any] | None:
    return _checks.get((run_id, id))


def dump_hint(hint: Any, codec: Codec, depth: int = 0) -> Json:
    def dump_all(hints: Any) -> list[Json]:
        return ["..." if part is ... else dump_hint(part, codec, depth + 1) for part in hints]

    if get_origin(hint) is Annotated:
        inner, *notes = get_args(hint)
        notes = [part for note in notes for part in getattr(note, "metadata", [note])]
        if any(isinstance(n, BeforeValidator | PlainValidator | WrapValidator) for n in notes):
            return None  # it may accept what the bare type does not
        limits = [_stored_limit(note, codec) for note in notes]
        return {"annotated": dump_all([inner]), "limits": [limit for limit in limits if limit]}
    hint = bare(type(None) if hint is None else hint)
    origin, args = get_origin(hint), get_args(hint)
    if depth > 10:  # a recursive alias
        return None
    if origin is Literal:
        return {"literal": codec.encode(list(args))}
    if origin in (Union, UnionType):
        return {"union": dump_all(args)}
    if not isinstance(origin or hint, type):
        return None
    codec.classes.learn(origin or hint)
    return {"class": codec.classes.name(origin or hint), "args": dump_all(args)}


def load_hint(stored: Json, codec: Codec) -> Any:
    def load_all(key: str) -> tuple[Any, ...]:
        return tuple(... if part == "..." else load_hint(part, codec) for part in stored[key])

    if stored is None:
        return Any
    try:
        if "literal" in stored:
            return Literal[tuple(codec.decode(stored["literal"]))]
        if "union" in stored:
            return Union[load_all("union")]  # noqa: UP007
        if "annotated" in stored:
            parts = (*load_all("annotated"), *codec.decode(stored["limits"]))
            return Annotated[parts] if len(parts) > 1 else parts[0]
        if stored["class"] == "builtins:NoneType":
            return None
        cls: Any = codec.classes.find(stored["class"])
    except Unstorable:  # the class is local to a node that has not run in this process
        return Any
    return cls[load_all("args")] if stored["args"] else cls


def _stored_limit(note: Any, codec: Codec) -> Json:
    with suppress(Unstorable):
        return codec.encode(note)
    return None
