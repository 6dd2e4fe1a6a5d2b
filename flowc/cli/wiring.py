"""Finds the `deps` and the `Executor` that a command runs a flow with."""

from __future__ import annotations

import inspect
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any

from flowc.errors import UsageError
from flowc.loading import Origin, load_object
from flowc.tools.executor import Executor
from flowc.tools.functions import arity, resolved


async def wiring(
    origin: Origin, cleanup: AsyncExitStack, deps: str | None = None, executor: str | None = None
) -> tuple[Any, Executor]:
    """What the references name, or else what the flow's module calls `deps` and `executor`."""
    namespace = origin.namespace()

    async def provided(reference: str | None, name: str) -> Any:
        value = load_object(reference, origin) if reference else namespace.get(name)
        if not (inspect.isfunction(value) or inspect.isclass(value)) or arity(value, 0) is None:
            return value
        made = await resolved(value())
        if isinstance(made, AbstractAsyncContextManager):
            return await cleanup.enter_async_context(made)
        return made

    found = await provided(executor, "executor")
    if executor and not isinstance(found, Executor):
        raise UsageError(
            f"--executor {executor} gives a {type(found).__name__}. "
            "Name an Executor, or a function without arguments that returns one."
        )
    return await provided(deps, "deps"), found if isinstance(found, Executor) else Executor()
