"""Has parts of a node's work done in other processes: items, tasks and a sub-flow's siblings.

A target's `RemoteDispatcher` takes each as a job, which is JSON, to a process that calls
`carry_out`. The node itself goes on scheduling them.
"""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

from cachetools import LRUCache

from flowc.errors import Unstorable
from flowc.ir.graph import FlowGraph
from flowc.kernel.context import Context
from flowc.kernel.frame import Frame
from flowc.kernel.frame_state import FrameState
from flowc.kernel.journal import FORCED
from flowc.kernel.outcome import Outcome
from flowc.kernel.position import Position
from flowc.kernel.progress import Scopes
from flowc.kernel.raised import dump_error, load_error, masked_error
from flowc.kernel.records import Record
from flowc.kernel.run import Run
from flowc.kernel.session import Slot
from flowc.kernel.tasks import TaskWatch, is_cancellation
from flowc.observing.propagation import current_span, within_span
from flowc.requests import Paused
from flowc.state.codec import Json, digest
from flowc.state.state import State
from flowc.tools.tool import in_node

#: Sending costs more than work of under this many seconds. Each node's first few are sent anyway.
QUICK, SAMPLE = 0.02, 32
#: The most jobs of one dispatcher that are away at a time.
_WINDOW = 200
#: The items of a Map in a sub-flow all need the same, maybe large, state.
_states = LRUCache[tuple[FlowGraph, str], State](16)


def dump_halt(halt: BaseException, run: Run) -> Json:
    """A pause or an error, for another process."""
    if isinstance(halt, Paused):
        return {"paused": halt.ids}
    # The other process may never have seen a secret that is in the message.
    error: Any = masked_error(halt, run.session.secrets)
    return {"error": dump_error(error, run.session.codec)}


def load_halt(stored: Json, run: Run) -> Any:
    if "paused" in stored:
        return Paused(stored["paused"])
    error = load_error(stored["error"], run.session.codec)
    if cause := stored.get("cause"):  # format 1 has it beside the error
        error.__cause__ = load_error(cause, run.session.codec)
    return error


class Pace:
    """How long the branches of each node of one run have lately taken."""

    def __init__(self) -> None:
        self._finished: Counter[Any] = Counter()
        self._seconds: dict[Any, float] = {}
        self._running: Counter[Any] = Counter()

    def is_quick(self, kind: Any) -> bool:
        return self._finished[kind] >= SAMPLE and self._seconds[kind] < QUICK

    def add(self, kind: Any, seconds: float) -> None:
        self._finished[kind] += 1
        self._seconds[kind] = 0.9 * self._seconds.get(kind, seconds) + 0.1 * seconds

    @contextmanager
    def timing(self, kind: Any) -> Iterator[None]:
        """Times work in this process, where it takes turns with the rest."""
        self._running[kind] += 1
        started, sharing = time.perf_counter(), self._running[kind]
        try:
            yield
        finally:
            self.add(kind, (time.perf_counter() - started) / max(sharing, self._running[kind]))
            self._running[kind] -= 1


class RemoteDispatcher(ABC):
    """Set one as `run.session.spread`. Work that is quick, or cannot be stored, stays here."""

    def __init__(self, run: Run, pace: Pace) -> None:
        self.run, self._session, self._pace = run, run.session, pace
        self._window = asyncio.Semaphore(_WINDOW)
        self._shared_states = LRUCache[tuple[FrameState, int], asyncio.Future[Json]](256)

    @abstractmethod
    async def send(self, job: Json, id: str, path: str) -> Json:
        """What `carry_out` returns elsewhere, once `run.apply` has had the records of that work.

        The run there is a fork of this one, with the job's `journal`. If the work was cut short,
        None has it sent again, with the journal as it then stands.
        """

    @abstractmethod
    async def share(self, data: Json) -> Json:
        """Something small that stands for data which many jobs need. `carry_out` fetches it."""

    async def branch(
        self, ctx: Context, work: Callable[..., Awaitable[Any]], args: Sequence[Any]
    ) -> Any:
        frame, codec = ctx.frame, self._session.codec

        def job() -> Json:
            # What was read-only here must be so there.
            given = [[codec.encode(arg), codec.freeze(arg) is arg] for arg in args]
            context = [ctx.id, ctx.node, ctx.path, ctx.attempt, ctx.retrying]
            return {"method": work.__name__, "context": context, "args": given}

        kind = (frame.graph, ctx.node, "branch")
        if getattr(work, "__self__", None) is frame.graph.nodes[ctx.node].action and (
            ending := await self._elsewhere(kind, frame, ctx.id, ctx.path, job)
        ):
            if "halt" in ending:
                raise load_halt(ending["halt"], self.run)
            return codec.decode(ending["value"])
        with self._pace.timing(kind):
            return await ctx.scope.run(work(ctx, *args))

    async def visit(self, frame: Frame, name: str) -> Outcome:
        if recalled := frame.recall(name):
            return recalled
        kind, id = (frame.graph, name, "visit"), frame.visit_id(name)
        async with self._session.slots or nullcontext():
            ending = await self._elsewhere(
                kind, frame, id, frame.path + name, lambda: {"node": name}
            )
        if ending and "halt" in ending:
            return Outcome(frame.graph.nodes[name], halt=load_halt(ending["halt"], self.run))
        with nullcontext() if ending else self._pace.timing(kind):
            return await frame.visit(name)  # which recalls it, if it has run elsewhere

    async def _elsewhere(
        self, kind: Any, frame: FrameState, id: str, path: str, describe: Callable[[], Json]
    ) -> Json | None:
        """How the work ended in another process, or None if it is to be done here."""
        flows = self.run.graph.family
        if self._pace.is_quick(kind) or frame.graph not in flows:
            return None
        async with self._window:
            if self._pace.is_quick(kind):
                return None
            try:
                job = describe()
            except Unstorable:
                return None
            job["span"] = current_span()
            if frame.prefix:
                job["frame"] = await self._sub_frame(frame, flows.index(frame.graph))
            ending = None
            while ending is None:
                ending = await self.send(job | {"journal": self._journal_under(id)}, id, path)
        if not ending:
            return None
        self._pace.add(kind, ending["seconds"])
        return ending

    async def _sub_frame(self, frame: FrameState, flow: int) -> Json:
        position, key = frame.position, (frame, frame.position.steps)
        if key not in self._shared_states:
            values = {"values": self._session.codec.encode(frame.state.values)}
            self._shared_states[key] = asyncio.ensure_future(self.share(values))
        return {
            "flow": flow,
            "state": await asyncio.shield(self._shared_states[key]),
            "position": [position.visits, position.loops, position.steps],
            "place": [frame.prefix, frame.path, frame.retrying],
            "drafting": [sorted(frame.root_fields), list(frame.order)],
        }

    def _journal_under(self, id: str) -> Scopes:
        names, scopes = self._scope_names, self._session.journal.scopes
        inner = [
            name
            for first, past in (("", "\0"), ("/", "0"), (":", ";"))
            for name in names[bisect_left(names, id + first) : bisect_left(names, id + past)]
        ]
        inner.append(FORCED.partition(":")[0])  # what holds for the whole run
        return {name: dict(scopes[name]) for name in inner if name in scopes}

    @cached_property
    def _scope_names(self) -> list[str]:
        """The journal's scopes, kept sorted so that a branch's own are found without a scan."""
        names = sorted(known := set(self._session.journal.scopes))

        def add(record: Record) -> None:
            if record["type"] == "entry" and record["scope"] not in known:
                known.add(record["scope"])
                insort(names, record["scope"])

        self._session.sinks.append(add)
        return names


async def carry_out(job: Json, run: Run, fetch: Callable[[Json], Awaitable[Json]]) -> Json:
    """Does a job. `fetch` undoes `share`. The result is empty if this process cannot read it."""
    session, codec = run.session, run.session.codec
    try:
        frame = await _frame_of(job["frame"], run, fetch) if "frame" in job else run.frame
        args = [(codec.decode(arg), frozen) for arg, frozen in job.get("args", ())]
    except Unstorable:  # it has a class that only the sender has come across
        return {}
    started, watch = time.perf_counter(), TaskWatch.start()
    outside = in_node.set(True)
    try:
        with within_span(job.get("span", "")):
            ending = await _work(job, run, frame, args)
    finally:
        in_node.reset(outside)
        watch.stop()
    if session.fault:
        raise session.fault
    return ending | {"seconds": time.perf_counter() - started}


async def _work(job: Json, run: Run, frame: Frame, args: Sequence[tuple[Any, bool]]) -> Json:
    session, codec = run.session, run.session.codec
    if "node" in job:
        halt = (await frame.visit(job["node"])).halt
        return {"halt": dump_halt(halt, run)} if halt else {}
    id, node, path, number, retrying = job["context"]
    slot = Slot(session.slots) if session.slots else None
    ctx = Context(frame, id, node, path, number, retrying, slot)
    work = partial(getattr(frame.graph.nodes[node].action, job["method"]), ctx)
    try:
        value = await ctx.scope.run(work(*(codec.freeze(a) if f else a for a, f in args)))
        return {"value": codec.encode(value)}
    except (Exception, Paused, asyncio.CancelledError) as error:
        if is_cancellation(error):
            raise
        return {"halt": dump_halt(error, run)}


async def _frame_of(sent: Json, run: Run, fetch: Callable[[Json], Awaitable[Json]]) -> Frame:
    graph = run.graph.family[sent["flow"]]
    if (state := _states.get(key := (graph, digest(sent["state"], 16)))) is None:
        values = run.session.codec.decode((await fetch(sent["state"]))["values"])
        state = _states[key] = State(graph.schema, dict(graph.schema.codec.freeze(values)))
    position = Position(set(), *sent["position"])
    frame = Frame(run.session, graph, state.fork(), position, *sent["place"])
    frame.root_fields, frame.order = sent.get("drafting", ((), ()))
    return frame
