"""The flows that a service runs: those that it was given, and the canvases that it is sent."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from flowc.canvas import Settings, is_canvas, parse_canvas
from flowc.canvas.importer import canvas_text
from flowc.compiler import compile_flow
from flowc.errors import UsageError, did_you_mean
from flowc.ir.graph import FlowGraph
from flowc.runners.base import RunnerOptions
from flowc.serve.served import Served, ServedCanvas
from flowc.serve.task import Task
from flowc.state.codec import dumps
from flowc.stores.sql import key_hash

#: How many submitted canvases keep their runner while no task needs it.
_KEPT = 64


class UnknownFlow(UsageError):
    """The service was given no flow of that name."""


@dataclass
class Catalog:
    target: str
    settings: Settings
    #: For the runners of submitted canvases.
    options: RunnerOptions
    #: Gives the text of a stored canvas, by its digest.
    stored_canvas: Callable[[str], Awaitable[str]]
    flows: dict[str, tuple[FlowGraph, RunnerOptions]] = field(default_factory=dict)
    #: By the flow's name or the canvas's digest, and the target. The last used is last.
    _served: OrderedDict[tuple[str, str], Served] = field(default_factory=OrderedDict)
    _preparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, graph: FlowGraph, options: RunnerOptions) -> None:
        if graph.name in self.flows:
            raise UsageError(f"Two flows are called {graph.name!r}. Rename one.")
        self.flows[graph.name] = graph, options

    async def named(self, name: str, target: str | None = None) -> Served:
        if name not in self.flows:
            fix = did_you_mean(name, self.flows) if self.flows else "Name it to `flowc serve`."
            raise UnknownFlow(f"No flow {name!r} is being served. {fix}")
        return await self._prepared((name, target or self.target), lambda: self.flows[name])

    async def submitted(self, source: Any) -> tuple[Served, str, str]:
        """The canvas, its digest, and its text to store. Raises `FlowDefinitionError`."""
        text = canvas_text(source)
        digest = key_hash(text).hex()
        return await self._canvas(digest, text, self.target), digest, dumps(text)

    async def of(self, task: Task) -> Served:
        """A task goes on with the target that it was accepted for."""
        if task.canvas is None:
            return await self.named(task.flow, task.target)
        if served := self._recall((task.canvas, task.target)):
            return served
        return await self._canvas(task.canvas, await self.stored_canvas(task.canvas), task.target)

    async def close(self) -> None:
        while self._served:
            await self._served.popitem()[1].runner.close()

    async def _canvas(self, digest: str, text: str, target: str) -> Served:
        return await self._prepared(
            (digest, target), lambda: (parse_canvas(text, self.settings), self.options)
        )

    def _recall(self, key: tuple[str, str]) -> Served | None:
        if served := self._served.get(key):
            self._served.move_to_end(key)
        return served

    async def _prepared(
        self, key: tuple[str, str], source: Callable[[], tuple[FlowGraph, RunnerOptions]]
    ) -> Served:
        def prepare() -> Served:
            graph, options = source()
            kind = ServedCanvas if is_canvas(graph) else Served
            return kind(compile_flow(graph, key[1], **options))

        if served := self._recall(key):
            return served
        async with self._preparing:
            if served := self._recall(key):
                return served
            served = await asyncio.to_thread(prepare)
            idle = [k for k, s in self._served.items() if not (s.users or k[0] in self.flows)]
            for evicted in [self._served.pop(k) for k in idle[:-_KEPT]]:
                await evicted.runner.close()
            self._served[key] = served
            return served
