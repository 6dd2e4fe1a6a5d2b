"""Recognises the objects of other libraries without importing those, and adapts each once."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")
#: Entered around the call of a LangChain model or tool, and gives that call's config. A target that
#: reports calls to LangChain's callbacks sets it, so that they do not hear of one twice.
around_langchain = ContextVar[Callable[[], AbstractContextManager[Any]]](
    "around_langchain", default=nullcontext
)


def is_instance_of(value: object, module: str, name: str) -> bool:
    """If the class's module is not loaded, nothing can be an instance of it."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)


@dataclass(frozen=True)
class _ByIdentity:
    id: int
    value: Any = field(compare=False)


def once_for_each_object(adapt: Callable[[Any], T]) -> Callable[[Any], T]:
    """A cache for objects that cannot be hashed, as pydantic's cannot."""
    cached = lru_cache(maxsize=1024)(lambda key: adapt(key.value))
    return lambda value: cached(_ByIdentity(id(value), value))
