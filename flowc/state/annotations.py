"""Reads type annotations: the classes they name, and a text that changes when they do."""

from __future__ import annotations

import dataclasses
from collections import abc
from collections.abc import Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

from flowc.state.records import is_record
from flowc.state.scalars import SCALARS
from flowc.state.secrets import is_secret

_CONTAINERS = {list, dict, set, frozenset, tuple, abc.Sequence, abc.Mapping, abc.Set}
_OPEN = {Any, object, NoneType, bool, abc.MutableSequence, abc.MutableMapping, abc.Hashable}


def bare(annotation: Any) -> Any:
    """The annotation without `Annotated`, aliases and `NewType`."""
    while True:
        if get_origin(annotation) is Annotated:
            annotation = get_args(annotation)[0]
        elif type(annotation).__name__ == "TypeAliasType":
            annotation = annotation.__value__
        elif hasattr(annotation, "__supertype__"):
            annotation = annotation.__supertype__
        else:
            return annotation


def alternatives(annotation: Any) -> list[Any]:
    """The members of a union, or else the annotation alone."""
    annotation = bare(annotation)
    if get_origin(annotation) in (Union, UnionType):
        return [member for arg in get_args(annotation) for member in alternatives(arg)]
    return [annotation]


def members(cls: type) -> dict[str, Any]:
    """The annotations of the fields of a model, dataclass, named tuple or typed dict."""
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    if not (dataclasses.is_dataclass(cls) or is_typeddict(cls) or is_record(cls)):
        return {}
    try:
        hints = get_type_hints(cls)
    except NameError:  # it names a class that is local to a function
        return dict.fromkeys(cls.__annotations__, Any)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def input_names(model: Any) -> dict[str, str]:
    """The field of a pydantic class that each key of an input sets: its own name, or an alias."""
    names: dict[str, str] = {}
    for name, info in model.__pydantic_fields__.items():
        choices = getattr(info.validation_alias, "choices", [info.validation_alias])
        names |= {getattr(alias, "path", [alias])[0]: name for alias in choices if alias}
    return names | {name: name for name in model.__pydantic_fields__}


def classes_in(annotation: Any, seen: dict[int, Any] | None = None) -> Iterator[type]:
    """Every class that an annotation names, at any depth."""
    seen = {} if seen is None else seen
    annotation = bare(annotation)
    if id(annotation) in seen:
        return
    seen[id(annotation)] = annotation
    cls, inner = get_origin(annotation) or annotation, list(get_args(annotation))
    if cls is Literal:
        inner = [type(value) for value in inner]
    elif isinstance(cls, type) and cls not in (UnionType, Union):
        yield cls
        inner += members(cls).values()
    for part in inner:
        yield from classes_in(part, seen)


def names_secret(annotation: Any) -> bool:
    return any(map(is_secret, classes_in(annotation)))


def may_be_stored(cls: type) -> bool:
    """False if no value of this class can be stored. Each write is still checked."""
    return (
        cls in _OPEN
        or cls in _CONTAINERS
        or is_typeddict(cls)
        or any(cls in scalar.__mro__ for scalar in SCALARS)
        or issubclass(cls, Enum)
        or is_record(cls)
        or cls.__module__.partition(".")[0] in ("pydantic", "ipaddress")
    )


def outline(annotation: Any, inside: tuple[Any, ...] = ()) -> str:
    """The annotation as text, with nested fields, and the same however its module was loaded."""
    if any(annotation is outer for outer in inside):
        return str(getattr(annotation, "__name__", "..."))
    inside, annotation = (*inside, annotation), bare(annotation)
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, args))}]"
    if origin in (Union, UnionType):
        return " | ".join(outline(arg, inside) for arg in args)
    if origin:
        return f"{outline(origin, inside)}[{', '.join(outline(arg, inside) for arg in args)}]"
    if not isinstance(annotation, type):
        return str(getattr(annotation, "__name__", annotation)).removeprefix("typing.")
    if issubclass(annotation, Enum):
        fields = [f"{member.name}={member.value!r}" for member in annotation]
    else:
        fields = [f"{name}: {outline(hint, inside)}" for name, hint in members(annotation).items()]
    return annotation.__name__ + (f"({', '.join(sorted(fields))})" if fields else "")
