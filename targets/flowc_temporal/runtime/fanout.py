"""Spreads Map items, plan tasks and the parallel nodes of sub-flows over the workers.

The node's own activity goes on scheduling them. Each runs as a small workflow, whose id a retry of
that activity arrives at again. So the run's history does not grow with them, and one that has
finished is not repeated when the node's worker is lost.
"""

from __future__ import annotations

import asyncio
import time
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache, partial
from typing import Any

from cachetools import LRUCache
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from flowc.engine import (
    FORCED,
    Context,
    FlowGraph,
    Frame,
    Json,
    Outcome,
    Paused,
    Position,
    Record,
    Run,
    Scopes,
    Slot,
    State,
    StoreError,
    TaskWatch,
    Unstorable,
    as_async,
    digest,
    in_node,
    is_cancellation,
)
from flowc_temporal.compile.names import LONGEST_ID
from flowc_temporal.runtime.attempt import Attempt
from flowc_temporal.runtime.connection import cause_of, patiently
from flowc_temporal.runtime.halts import dump_halt, load_halt
from flowc_temporal.runtime.log import Report, Task
from flowc_temporal.runtime.payloads import Part

#: Sending costs more than work of under this many seconds. Each node's first few are sent anyway.
QUICK, SAMPLE = 0.02, 32
_WINDOW = 200
#: How long a cancelled node waits for its branches to say what they had finished, in seconds.
_CANCEL_WAIT = 15
_states = LRUCache[str, State](16)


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


class Spreader:
    """The `Spread` of one attempt."""

    def __init__(self, run: Run, attempt: Attempt, execution: str, pace: Pace) -> None:
        self._run, self._attempt, self._execution, self._pace = run, attempt, execution, pace
        self._session = run.session
        self._window = asyncio.Semaphore(_WINDOW)
        # A branch that had failed is picked up again by a retry, with calls that are in the ledger.
        entries = run.session.ledger.entries if attempt.carried else ()
        self._carried = {tuple(entry.to_dict().values()) for entry in entries}
        self._sent: Counter[str] = Counter()
        self._packed_states = LRUCache[tuple[Frame, int], asyncio.Future[list[Part]]](256)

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
                raise load_halt(ending["halt"], codec)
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
            halt = load_halt(ending["halt"], self._session.codec)
            return Outcome(frame.graph.nodes[name], halt=halt)
        with nullcontext() if ending else self._pace.timing(kind):
            return await frame.visit(name)  # which recalls it, if it has run elsewhere

    async def _elsewhere(
        self, kind: Any, frame: Frame, id: str, path: str, describe: Callable[[], Json]
    ) -> Json | None:
        """How the work ended on another worker, or None if it is to be done here."""
        flows = _flows(self._run.graph)
        if self._pace.is_quick(kind) or frame.graph not in flows:
            return None
        async with self._window:
            if self._pace.is_quick(kind):
                return None
            try:
                job = describe()
            except Unstorable:
                return None
            job |= {"execution": self._execution, "journal": self._journal_under(id)}
            if frame.prefix:
                job["frame"] = await self._sub_frame(frame, flows.index(frame.graph))
            task = self._attempt.task
            given = await as_async(self._attempt.payloads.pack)([job])
            task = Task(settings=task["settings"], parts=task["parts"], snapshot=0, given=given)
            ending = await self._send(task, id, path)
        if not ending:
            return None
        self._pace.add(kind, ending["seconds"])
        return ending

    async def _send(self, task: Task, id: str, path: str) -> Json:
        client, info = activity.client(), self._attempt.info
        self._sent[id] += 1
        mark = digest([info.workflow_run_id, info.activity_id, id, self._sent[id]], 10)
        run_id = task["settings"]["run_id"]
        handle = client.get_workflow_handle(f"{run_id[:LONGEST_ID]}/{path[:LONGEST_ID]}/{mark}")

        async def start() -> None:
            with suppress(WorkflowAlreadyStartedError):
                await client.start_workflow(
                    str(info.workflow_type),
                    args=[None, None, task],
                    id=handle.id,
                    task_queue=info.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )

        starting = asyncio.ensure_future(patiently(start))
        try:
            await asyncio.shield(starting)
            report = await patiently(handle.result)
        except (WorkflowFailureError, RPCError) as error:
            raise StoreError(f"Temporal could not run {path!r}: {cause_of(error)}") from None
        except asyncio.CancelledError:
            if not self._attempt.abandoned:  # if it is, the next attempt picks the branch up
                with suppress(WorkflowFailureError, RPCError, TimeoutError):
                    async with asyncio.timeout(_CANCEL_WAIT):
                        await starting
                        await handle.cancel()
                        await self._take(await handle.result())
            starting.cancel()
            raise
        if report.get("interrupted"):
            await self._take(report)
            raise StoreError(f"The workflow of {path!r} was canceled.")
        return (await self._take(report))[0]

    async def _take(self, report: Report) -> list[Json]:
        fetch = self._attempt.payloads.fetch
        records, notes = await fetch(report["records"]), await fetch(report["notes"])
        ending = await fetch(report["ending"])
        for record in records:
            if record["type"] != "call" or tuple(record["entry"].values()) not in self._carried:
                self._session.apply(record)
        self._attempt.take_notes(notes)
        return ending

    async def _sub_frame(self, frame: Frame, flow: int) -> Json:
        position, key = frame.position, (frame, frame.position.steps)
        if key not in self._packed_states:
            values = [{"values": self._session.codec.encode(frame.state.values)}]
            packing = as_async(self._attempt.payloads.pack)(values)
            self._packed_states[key] = asyncio.ensure_future(packing)
        return {
            "flow": flow,
            "state": await asyncio.shield(self._packed_states[key]),
            "position": [position.visits, position.loops, position.steps],
            "place": [frame.prefix, frame.path, frame.retrying],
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


async def carry_out(job: Json, run: Run, attempt: Attempt) -> Json:
    """Does what a `Spreader` sent. The result is empty if this worker cannot read it."""
    session, codec = run.session, run.session.codec
    try:
        frame = await _frame_of(job["frame"], run, attempt) if "frame" in job else run.frame
        args = [(codec.decode(arg), frozen) for arg, frozen in job.get("args", ())]
    except Unstorable:  # it has a class that only the sender has come across
        return {}
    started, watch = time.perf_counter(), TaskWatch.start()
    outside = in_node.set(True)
    try:
        ending = await _work(job, frame, args)
    finally:
        in_node.reset(outside)
        watch.stop()
    if session.fault:
        raise session.fault
    return ending | {"seconds": time.perf_counter() - started}


async def _work(job: Json, frame: Frame, args: Sequence[tuple[Any, bool]]) -> Json:
    session, codec, ending = frame.session, frame.session.codec, {}
    if "node" in job:
        if halt := (await frame.visit(job["node"])).halt:
            ending["halt"] = dump_halt(halt, session)
    else:
        id, node, path, number, retrying = job["context"]
        slot = Slot(session.slots) if session.slots else None
        ctx = Context(frame, id, node, path, number, retrying, slot)
        work = partial(getattr(frame.graph.nodes[node].action, job["method"]), ctx)
        try:
            value = await ctx.scope.run(work(*(codec.freeze(a) if f else a for a, f in args)))
            ending["value"] = codec.encode(value)
        except (Exception, Paused, asyncio.CancelledError) as error:
            if is_cancellation(error):
                raise
            ending["halt"] = dump_halt(error, session)
    return ending


async def _frame_of(sent: Json, run: Run, attempt: Attempt) -> Frame:
    graph = _flows(run.graph)[sent["flow"]]
    key = sent["state"][0].get("key")  # the items of a Map all need the same, maybe large, state
    if (state := _states.get(key)) is None:
        [stored] = await attempt.payloads.fetch(sent["state"])
        values = graph.schema.codec.freeze(run.session.codec.decode(stored["values"]))
        state = State(graph.schema, dict(values))
        if key:
            _states[key] = state
    return Frame(
        run.session, graph, state.fork(), Position(set(), *sent["position"]), *sent["place"]
    )


@lru_cache(maxsize=64)
def _flows(graph: FlowGraph) -> list[FlowGraph]:
    """A flow and all that are inside it, in an order that every worker agrees on."""
    inside = [
        flow for flows in graph.children.values() for child in flows for flow in _flows(child)
    ]
    return list(dict.fromkeys([graph, *inside]))
