"""A flow's `deps` and `executor`, as its module gives them: each a value, or a factory of one."""

from __future__ import annotations

import inspect
from collections.abc import Container
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Any

from flowc.errors import UsageError
from flowc.tools.executor import Executor
from flowc.tools.functions import arity, resolved


@dataclass(frozen=True, eq=False)
class Wiring:
    """A factory takes no arguments. It may be async, or give an async context manager."""

    deps: Any = None
    executor: Any = None
    #: How the user named the executor, if they did. A module's own may be any other object.
    executor_reference: str | None = None

    @property
    def has_factories(self) -> bool:
        return _is_factory(self.deps) or _is_factory(self.executor)

    def without(self, names: Container[str]) -> Wiring:
        deps = None if "deps" in names else self.deps
        if "executor" in names:
            return Wiring(deps)
        return Wiring(deps, self.executor, self.executor_reference)

    def values(self) -> tuple[Any, Executor | None]:
        """The `deps` and the executor, if neither is a factory."""
        return self.deps, self._checked(self.executor)

    async def open(self, cleanup: AsyncExitStack) -> tuple[Any, Executor | None]:
        """The `deps` and the executor. What their factories open is closed with `cleanup`."""
        executor = self._checked(await _provided(self.executor, cleanup))
        return await _provided(self.deps, cleanup), executor

    def _checked(self, found: Any) -> Executor | None:
        if self.executor_reference and not isinstance(found, Executor):
            raise UsageError(
                f"--executor {self.executor_reference} gives a {type(found).__name__}. "
                "Name an Executor, or a function without arguments that returns one."
            )
        return found if isinstance(found, Executor) else None


def _is_factory(value: Any) -> bool:
    return (inspect.isfunction(value) or inspect.isclass(value)) and arity(value, 0) is not None


async def _provided(value: Any, cleanup: AsyncExitStack) -> Any:
    if not _is_factory(value):
        return value
    made = await resolved(value())
    if isinstance(made, AbstractAsyncContextManager):
        return await cleanup.enter_async_context(made)
    return made
