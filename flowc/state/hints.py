"""Stores a type hint, so that another process can check an answer before any node runs.

What cannot be stored, such as a validator function, is left out. Only the node that asked can
check the answer in full then.
"""

from __future__ import annotations

from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainValidator, WrapValidator

from flowc.errors import Unstorable
from flowc.state.annotations import bare
from flowc.state.codec import Codec, Json

_DEEPEST = 10  # any deeper is a recursive alias


class Hints:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        #: False once anything has been left out, or is named that another process may not find.
        self.are_whole = True

    def dump(self, hint: Any, depth: int = 0) -> Json:
        def dump_all(hints: Any) -> list[Json]:
            return ["..." if part is ... else self.dump(part, depth + 1) for part in hints]

        if depth > _DEEPEST:
            return self._left_out()
        if type(hint).__name__ == "TypeAliasType":
            return self.dump(hint.__value__, depth + 1)
        if get_origin(hint) is Annotated:
            inner, *notes = get_args(hint)
            notes = [part for note in notes for part in getattr(note, "metadata", [note])]
            if any(isinstance(n, BeforeValidator | PlainValidator | WrapValidator) for n in notes):
                return self._left_out()  # it may accept what the bare type does not
            limits = [limit for note in notes if (limit := self._limit(note))]
            return {"annotated": dump_all([inner]), "limits": limits}
        hint = bare(type(None) if hint is None else hint)
        origin, args = get_origin(hint), get_args(hint)
        if origin is Literal:
            return {"literal": self._codec.encode(list(args))}
        if origin in (Union, UnionType):
            return {"union": dump_all(args)}
        if not isinstance(cls := origin or hint, type):
            return self._left_out()
        self.are_whole &= "<locals>" not in cls.__qualname__
        self._codec.classes.learn(cls)
        return {"class": self._codec.classes.name(cls), "args": dump_all(args)}

    def _limit(self, note: Any) -> Json:
        try:
            return self._codec.encode(note)
        except Unstorable:
            return self._left_out()

    def _left_out(self) -> Json:
        self.are_whole = False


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
