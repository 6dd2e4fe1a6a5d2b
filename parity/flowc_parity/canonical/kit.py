"""What a case builds its flow with: nodes and tools that count their runs, and can fail or hang."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel

from flowc import END, Action, Context, Event, Flow, Merge, Tool

#: How long to wait for something that should happen at once, on however busy a machine.
PATIENCE = 60.0


class Logged(BaseModel):
    """Each body adds its node's name to `log`."""

    log: Annotated[list[str], Merge.append] = []


class Notes(Logged):
    n: int = 0
    text: str = ""
    total: Annotated[int, Merge.sum] = 0
    items: list[int] = []
    out: Annotated[list[Any], Merge.append] = []


class Broken(Exception):
    """The failure that cases inject."""


class node:
    """A body with options. A body is a function, constant writes, an action, or None for none."""

    def __init__(self, body: Any = (), /, **options: Any) -> None:
        self.body, self.options = body, options


async def until(condition: Callable[[], object]) -> None:
    """Polls, as a target may run bodies on any thread or event loop."""
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.002)


class Kit:
    def __init__(self, ran: Counter[str], *, changed: bool = False) -> None:
        #: How often each thing has run in this run, in all processes.
        self.ran = ran
        #: Whether to build the flow as it is after an edit.
        self.changed = changed
        #: Options for the runner that only the function can make, such as an executor.
        self.options: dict[str, Any] = {}
        self.events: list[Event] = []
        #: Whether this turn is to be stopped, and how many bodies are waiting for that.
        self.stopping, self.hanging = False, 0
        self._lock = threading.Lock()

    def flow(self, wiring: str, state: type[BaseModel] = Notes, /, **nodes: Any) -> Flow[Any]:
        """A flow from chains such as `"a -> b c -> [j] -> END; x"`, where `[j]` is a join.

        It is called `f` unless the wiring starts with `name:`. A node that is not in `nodes` only
        logs its name.
        """
        name, _, chains = wiring.rpartition(":")
        flow = Flow(name or "f", state)
        words = chains.replace("->", " ").replace(";", " ").split()
        for each in dict.fromkeys(word.strip("[]") for word in words if word != "END"):
            given = nodes.pop(each, ())
            spec = given if isinstance(given, node) else node(given)
            add = flow.join if f"[{each}]" in words else flow.node
            add(each, self._action(each, spec.body), **spec.options)
        assert not nodes, f"not in the wiring: {list(nodes)}"
        for chain in chains.split(";"):
            stages = [
                [END if word == "END" else word.strip("[]") for word in stage.split()]
                for stage in chain.split("->")
            ]
            for sources, targets in pairwise(stages):
                flow.edge(sources, targets)
        return flow

    def count(self, name: str, *, fails: int = 0) -> int:
        """Counts a run of something, and raises on the first `fails` of them."""
        with self._lock:
            self.ran[name] += 1
            times = self.ran[name]
        if times <= fails:
            raise Broken(f"{name} broke")
        return times

    def failing(self, name: str, times: int = 1) -> Callable[[Any], None]:
        """A body for the node `name` that fails at first."""

        def body(state: Any) -> None:
            if self.ran[name] <= times:
                raise Broken(f"{name} broke")

        return body

    def tool(
        self, name: str, fails: Mapping[int, int] | None = None, **options: Any
    ) -> Tool[..., Any]:
        """A tool that returns ten times `n`, counts as `name(n)`, and fails `fails[n]` times."""

        async def call(n: int) -> int:
            self.count(f"{name}({n})", fails=(fails or {}).get(n, 0))
            return n * 10

        return Tool(call, name=name, backoff=0, **options)

    async def finished(self, *paths: str) -> None:
        """Waits for other nodes, in a case that stops its run or has the option `listen`."""
        await until(lambda: {*paths} <= {e.path for e in self.events if e.type == "node.finished"})

    async def hang(self, *after: str) -> None:
        """Where the script stops the run, once the nodes `after` have finished."""
        if self.stopping:
            await self.finished(*after)
            self.hanging += 1
            try:
                await asyncio.sleep(2 * PATIENCE)  # outlasts the wait for it to be cancelled
            finally:
                self.hanging -= 1

    def _action(self, name: str, body: Any) -> Any:
        if body is None or isinstance(body, Action):
            return body

        def call(state: Any, ctx: Context) -> Any:
            self.count(name)
            if not callable(body):
                return dict(body)
            return body(*(state, ctx)[: len(inspect.signature(body).parameters)])

        def logged(writes: Any) -> Any:
            return {"log": name, **(writes or {})} if isinstance(writes, Mapping | None) else writes

        def in_thread(state: Any, ctx: Context) -> Any:
            return logged(call(state, ctx))

        async def on_loop(state: Any, ctx: Context) -> Any:
            writes = call(state, ctx)
            return logged(await writes if inspect.isawaitable(writes) else writes)

        return in_thread if callable(body) and not inspect.iscoroutinefunction(body) else on_loop
