"""The options that generated code runs a flow with, where no runner of flowc's gives them."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import logging
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from flowc.hosting.wiring import Wiring
from flowc.ir.graph import FlowGraph
from flowc.kernel.session import Options

_probe = contextvars.ContextVar["Probe | None"]("probe", default=None)


class Deployed(Exception):
    """Stops generated code that has made its `Deployment`, where a probe wants no more of it."""


class Probe:
    """A parity check's way into generated code that it imports, and otherwise leaves as it is."""

    def __init__(
        self, adjust: Callable[[Options], Options] = lambda options: options, **options: Any
    ) -> None:
        #: Take the place of the generated code's own, whose factories are then never called.
        self.options = options
        #: Gets the options that the generated code has found, and may add listeners and hooks.
        self.adjust = adjust
        #: The id for the next run, so that it is the same on every target.
        self.run_id: str | None = None
        self.deployments: list[Deployment] = []
        self._is_stopping = False

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Each `Deployment` that is made inside is probed for good."""
        outside = _probe.set(self)
        try:
            yield
        finally:
            _probe.reset(outside)

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """A `Deployment` that is made inside raises `Deployed`."""
        self._is_stopping = True
        try:
            yield
        finally:
            self._is_stopping = False

    def note(self, deployment: Deployment) -> None:
        self.deployments.append(deployment)
        if self._is_stopping:
            raise Deployed


class _Holder(NamedTuple):
    task: asyncio.Task[None]
    options: asyncio.Future[Options]


class Deployment:
    """Options that are given win over those of the `wiring`, which is the flow's module's."""

    def __init__(self, graph: FlowGraph, wiring: Wiring | None = None, **options: Any) -> None:
        self._probe = _probe.get()
        given = {name: value for name, value in options.items() if value is not None}
        #: What it runs with when it is deployed, where no probe takes the place of anything.
        self.own_wiring = dataclasses.replace(
            (wiring or Wiring()).without(given),
            **{name: given[name] for name in ("deps", "executor") if name in given},
        )
        given |= self._probe.options if self._probe else {}
        self.graph, self._given = graph, Options(**given)
        self.sealer = self._given.sealer
        self._wiring = (wiring or Wiring()).without(given)
        self._has_factories = self._wiring.has_factories
        self._holders: dict[asyncio.AbstractEventLoop, _Holder] = {}
        if self._probe:
            self._probe.note(self)

    @property
    def belongs_to_a_loop(self) -> bool:
        """Whether its `deps` or tools may hold async clients, which work on one event loop only."""
        return self._has_factories or self._plain.deps is not None

    async def options(self) -> Options:
        """A factory is called once for each event loop, and what it opens lasts as long as that."""
        if not self._has_factories:
            return self._probed(self._plain)
        loop = asyncio.get_running_loop()
        if loop not in self._holders:
            made = loop.create_future()
            # In a task of its own, as an `async with` may have to end in the task that began it.
            task = asyncio.Task(self._hold(made), context=contextvars.Context())
            self._holders[loop] = _Holder(task, made)
        return self._probed(await asyncio.shield(self._holders[loop].options))

    def run_id(self, own: str) -> str:
        """The id of a new run: the one that the engine has made, unless a probe has another."""
        return (self._probe and self._probe.run_id) or own

    async def close(self) -> None:
        """Closes what factories have opened on this loop. The loop's end does the same."""
        if holder := self._holders.get(asyncio.get_running_loop()):
            holder.task.cancel()
            await asyncio.wait([holder.task])

    @cached_property
    def _plain(self) -> Options:
        return self._with(*self._wiring.values())

    def _with(self, deps: Any, executor: Any) -> Options:
        found = {"deps": deps, "executor": executor}
        return dataclasses.replace(self._given, **{k: v for k, v in found.items() if v is not None})

    def _probed(self, options: Options) -> Options:
        return self._probe.adjust(options) if self._probe else options

    async def _hold(self, made: asyncio.Future[Options]) -> None:
        loop = made.get_loop()
        try:
            async with AsyncExitStack() as cleanup:
                made.set_result(self._with(*await self._wiring.open(cleanup)))
                await asyncio.Event().wait()
        except Exception as error:
            if made.done():
                logging.getLogger("flowc").error("The flow's deps did not close: %r", error)
            else:
                made.set_exception(error)
        finally:
            made.cancel()
            del self._holders[loop]  # so the next run tries again
