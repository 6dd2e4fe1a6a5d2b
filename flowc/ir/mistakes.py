"""Checks that validation and actions share."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from flowc.errors import a_type, did_you_mean
from flowc.ir.graph import Mistake
from flowc.tools.functions import arity, is_async, name_of


def signature_mistake(
    subject: str, fn: Any, forms: Mapping[int, str], *, sync: bool = False
) -> Iterator[Mistake]:
    """Checks that `fn` can be called in one of the `forms`, given by their number of arguments."""
    fix = f"Give a function of {' or '.join(f'({form})' for form in forms.values())}."
    if not callable(fn):
        yield Mistake("bad-signature", f"{subject} is {a_type(fn)}, not a function.", fix)
    elif arity(fn, *forms) is None:
        parameters = inspect.signature(fn).parameters.values()
        takes = ", ".join(f"{p.name}=" if p.kind is p.KEYWORD_ONLY else p.name for p in parameters)
        fix += " They are passed by position." if "=" in takes else ""
        yield Mistake("bad-signature", f"{subject}, {name_of(fn)}, takes ({takes}).", fix)
    elif inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        fix = "Return the result, and stream with ctx.progress()."
        yield Mistake("bad-signature", f"{subject}, {name_of(fn)}, is a generator.", fix)
    elif sync and is_async(fn):
        yield Mistake("bad-signature", f"{subject}, {name_of(fn)}, is async.", "Use a plain `def`.")


def field_mistake(subject: str, name: object, fields: Mapping[str, Any]) -> Iterator[Mistake]:
    if not isinstance(name, str) or name not in fields:
        message = f"{subject} names {name!r}, which is not a field of the state."
        yield Mistake("unknown-field", message, did_you_mean(name, fields))
