"""Finds what an object of any shape holds: attributes, slots, items and closures."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

#: Objects of these packages lead to everything else in the process, other runs included.
_SHARED_PACKAGES = ("asyncio", "_asyncio", "uvloop", "concurrent", "threading", "logging")
_SHARED_MODULES = (
    "_contextvars",
    "flowc.kernel.session",
    "flowc.kernel.frame",
    "flowc.kernel.scope",
    "flowc.runners",
    "flowc.serve",
)
#: The items of a container larger than this are left until last, so that they starve nothing.
_LARGE = 1000


def reachable(root: Any, depth: int, limit: int) -> Iterator[Any]:
    """`root` and the objects up to `depth` references from it, nearest first, `limit` at most."""
    if isinstance(root, ModuleType):
        root = {name: value for name, value in vars(root).items() if name[:2] != "__"}
    near, far = deque([(root, depth)]), deque[tuple[Any, int]]()
    seen: dict[int, Any] = {}
    while (waiting := near or far) and len(seen) < limit:
        held, steps_left = waiting.popleft()
        if id(held) in seen:
            continue
        seen[id(held)] = held
        yield held
        if steps_left and not _is_shared(type(held)):
            parts = [(part, steps_left - 1) for part in filter(gc.is_tracked, _parts(held))]
            (far if len(parts) > _LARGE else near).extend(parts[:limit])


def _parts(held: Any) -> Iterable[Any]:
    if isinstance(held, FunctionType):  # without its module's globals
        return (*(held.__closure__ or ()), held.__defaults__, held.__kwdefaults__)
    if isinstance(held, type):
        attributes = (item for cls in held.__mro__ for item in list(vars(cls).items()))
        return [value for name, value in attributes if name[:2] != "__" and not callable(value)]
    return gc.get_referents(held)


def _is_shared(cls: type) -> bool:
    module = str(cls.__module__)
    return (
        issubclass(cls, ModuleType | FrameType | CodeType)
        or module.partition(".")[0] in _SHARED_PACKAGES
        or module.startswith(_SHARED_MODULES)
    )
