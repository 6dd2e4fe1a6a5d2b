"""One flow in progress, and its supersteps: `ready`, `open`, `visit` each node, `commit`.

`drive` does that in this process. An engine calls the four from its own nodes instead.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from flowc.errors import (
    ApprovalDenied,
    FlowError,
    InvalidUpdate,
)
from flowc.events import EventType
from flowc.ir.graph import Node, Several
from flowc.kernel.context import Context
from flowc.kernel.frame_state import FrameState
from flowc.kernel.gates import pass_gates
from flowc.kernel.journal import is_inside
from flowc.kernel.late import collect_threads
from flowc.kernel.observers import observed
from flowc.kernel.outcome import Outcome, first_halt
from flowc.kernel.position import ready_among
from flowc.kernel.refit import still_fits
from flowc.kernel.session import Pacer, Slot
from flowc.kernel.tasks import TaskWatch, is_cancellation, task_owner
from flowc.requests import Paused
from flowc.state.codec import thaw
from flowc.state.merge import Reset
from flowc.state.schema import Update
from flowc.state.shown import hides_fields, shown_changes, shown_fields
from flowc.state.state import Changes
from flowc.tools.functions import resolved
from flowc.tools.retry import with_retries
from flowc.tools.tool import in_node

T = TypeVar("T")


async def all_of(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but when cancelled it waits until every task has stopped."""
    tasks = [asyncio.ensure_future(each) for each in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


class Frame(FrameState):
    """Takes the supersteps of a flow in progress."""

    async def drive(self) -> None:
        """Takes supersteps until none is left. Raises a `Halt`."""
        session = self.session
        if self.prefix:
            work = self._on_the_engine if session.drive_subflow else self.take_supersteps
            return await observed(session.observers, "subflow", work, self)
        watch, session.is_watched = TaskWatch.start(), True
        try:
            await self.take_supersteps()
        finally:
            watch.stop()
            session.is_watched = False

    async def _on_the_engine(self) -> None:
        assert self.session.drive_subflow is not None
        # The engine's tasks are no branches of the node, and need not be watched.
        outside, was_in_node = task_owner.set(None), in_node.set(False)
        try:
            await self.session.drive_subflow(self)
        finally:
            task_owner.reset(outside)
            in_node.reset(was_in_node)

    async def take_supersteps(self) -> None:
        """`drive`, without observers or an engine."""
        pacer, barrier = Pacer(), None if self.prefix else self.session.barrier
        while self.position.pending:
            if barrier:
                await barrier()
            if pacer.due():
                await pacer.rest()
            ready = self.ready()
            if self.graph.gates:
                await self.open(ready)
            if len(ready) == 1:
                self.commit([await self.visit(ready[0], alone=True)])
            elif spread := self.session.spread:
                self.commit(await all_of(spread.visit(self, name) for name in ready))
            else:
                self.commit(await all_of(map(self.visit, ready)))

    def ready(self) -> list[str]:
        """The nodes of the next superstep, by name. Raises `FlowError` at the step limit."""
        limit, ready = (
            self.session.options.max_steps,
            ready_among(self.graph, self.position.pending),
        )
        if ready and self.position.steps >= limit:
            message = f"Flow {self.graph.name!r} has taken {limit} supersteps. Raise max_steps."
            raise FlowError("step_limit", None, message, self.path.rstrip("/"))
        return ready

    async def open(self, ready: Sequence[str]) -> None:
        """Returns when every gate among these nodes is approved. Raises a `Halt`."""
        if gated := [name for name in ready if name in self.graph.gates]:
            await pass_gates(self, gated)

    async def visit(self, name: str, *, alone: bool = False, _observed: bool = False) -> Outcome:
        """Runs a node and its route, unless the journal says how that ended. Halts are returned.

        Say `alone` only if the node has no sibling, and `commit` follows on this same frame.
        """
        node, session = self.graph.nodes[name], self.session
        if session.journal.scopes and (recalled := self.recall(name)):
            return recalled
        if session.rehearsal and not session.rehearsal.reaches(self.visit_id(name)):
            return Outcome(node, halt=Paused(()))
        if session.observers and not _observed:  # by itself, as a wrapper would slow every visit
            work = partial(self.visit, name, alone=alone, _observed=True)
            return await observed(session.observers, "visit", work, self, name)
        if session.clock.stagger and not alone:
            await session.clock.stagger(self.visit_id(name))
        slot = Slot(session.slots) if session.slots else None
        outcome = Outcome(node, targets=node.to)
        # A sub-flow's nodes run within one of the run's own, which has the watch.
        watch = None if session.is_watched or self.prefix else TaskWatch.start()
        outside = in_node.set(True)
        try:
            if slot:
                await slot.acquire()
            if session.listeners:
                self._notify("node.started", name)
            if node.retries or node.timeout:
                outcome.updates = await with_retries(
                    lambda n: self._attempt(node, n, slot), node, session.clock
                )
            else:
                outcome.updates = await self._attempt(node, 1, slot)
            if node.route:
                await self._route(outcome, alone)
        except Paused as pause:
            outcome.halt = pause
        except (Exception, asyncio.CancelledError) as error:
            if is_cancellation(error):
                self._notify("node.canceled", name)
                await self._collect_threads(name, session.late_results.after_cancel)
                raise
            outcome.halt = error if isinstance(error, ApprovalDenied) else self.failure(name, error)
        finally:
            in_node.reset(outside)
            if slot:
                slot.release()
            if watch:
                watch.stop()
        if session.fault and not self.prefix:
            raise session.fault
        if session.threads:
            await self._collect_threads(
                name, session.late_results.after_halt if outcome.halt else 0
            )
        if session.listeners:  # first, as no event comes again for what the journal holds
            self._report(outcome)
        if not alone or self.prefix or outcome.halt:
            self._keep(outcome)
        return outcome

    def recall(self, name: str) -> Outcome | None:
        """The node's outcome, if it has finished in this superstep, or still waits for replies."""
        session, node = self.session, self.graph.nodes[name]
        entry = session.journal.get(self.visit_id(name))
        if "value" in entry:
            # The run's own visits were refitted before the resume. A sub-flow's are met only now.
            if (
                self.prefix
                and session.is_forced
                and not still_fits(node, entry, self.state, session.codec)
            ):
                session.journal.put(self.visit_id(name), None)
                return None
            return Outcome.load(node, entry["value"], session.codec, self.state.schema)
        if "paused" in entry and session.still_waits(entry["paused"]):
            return Outcome(node, halt=Paused(entry["paused"]))
        return None

    def commit(self, outcomes: Sequence[Outcome]) -> Changes:
        """Merges the outcomes of all ready nodes, given by name, or raises their `Halt`."""
        updates: list[tuple[str, Update]] = []
        moves = []
        for outcome in outcomes:
            if outcome.halt:
                raise first_halt([outcome.halt for outcome in outcomes if outcome.halt])
            updates += outcome.updates
            moves.append((outcome.node, outcome.targets))
        changes, session = outcomes[0].merged, self.session
        if changes is None:
            try:
                changes = self.state.merge(updates)
            except InvalidUpdate as error:
                for name in set(error.nodes):  # any of them may be the one to fix, so all run again
                    session.journal.put(self.visit_id(name), None)
                raise self.failure(error.nodes[-1], error) from error
        if self.state.schema.codec.classes.include_secrets:
            self._collect_secrets([update for _, update in updates])
        loops = self.position.advance(self.graph, moves)
        journal, lasting = session.journal, None
        if not self.prefix and journal.scopes:
            lasting = journal.lasting() if journal.has_lasting else None
            journal.scopes.clear()
        if session.sinks or session.listeners:
            self._publish_step(outcomes, loops, changes)
        if lasting:
            for id, entry in lasting.items():
                if is_inside(id, self.visit_id(entry["lasts"])):
                    journal.put(id, entry)
        return changes

    async def _attempt(
        self, node: Node, attempt: int, slot: Slot | None
    ) -> list[tuple[str, Update]]:
        name, state = node.name, self.state
        if node.takes_context:
            retrying = self.retrying or attempt > 1
            ctx = Context(
                self, self.visit_id(name), name, self.path + name, attempt, retrying, slot
            )
            returned = await ctx.scope.run(node.run(state.view, ctx))
            try:
                several = returned if type(returned) is Several else [returned]
                updates = [(name, state.schema.check(writes, state.values)) for writes in several]
            except InvalidUpdate as error:
                ctx.scope.blame(error)
                raise
            if ctx.scope.second_tries:
                next_visit = self.visit_id(name, ahead=2)
                ctx.scope.second_tries.leave_to(
                    ctx.scope, next_visit, None if self.prefix else name
                )
            return updates
        return [(name, state.schema.check(await node.run(state.view), state.values))]

    async def _collect_threads(self, name: str, linger: float) -> None:
        if self.session.threads and not self.prefix:
            await collect_threads(self.session, self.visit_id(name), linger)

    async def _route(self, outcome: Outcome, alone: bool) -> None:
        node = outcome.node
        assert node.route is not None
        state = self.state if alone else self.state.fork()
        changes = state.merge(outcome.updates, enforce=alone)
        try:
            returned = node.route.fn(state.view)
            if type(returned) is not str:
                returned = await resolved(returned)
            outcome.targets = self.position.pick(node, returned, state.view)
            outcome.picked = returned
        except BaseException as error:
            state.undo(changes)
            if isinstance(error, Exception) and not isinstance(error, FlowError):
                raise self.failure(node.name, error, "route") from error
            raise
        outcome.merged = changes if alone else None

    def _keep(self, outcome: Outcome) -> None:
        journal, id = self.session.journal, self.visit_id(outcome.node.name)
        if outcome.halt is None:
            journal.put(id, {"value": outcome.dump(self.session.codec)})
        elif isinstance(outcome.halt, Paused) and journal.get(id).get("paused") != outcome.halt.ids:
            journal.put(id, {"paused": outcome.halt.ids})

    def _notify(self, type: EventType, name: str, **details: Any) -> None:
        if self.session.listeners:
            self.session.emit(
                type, node=name, path=self.path + name, id=self.visit_id(name), **details
            )

    def _report(self, outcome: Outcome) -> None:
        name, halt = outcome.node.name, outcome.halt
        if halt is None:
            writes = [
                {
                    k: Reset(thaw(v.value)) if type(v) is Reset else thaw(v)
                    for k, v in update.items()
                }
                for _, update in outcome.updates
            ]
            route, picked = outcome.node.route, outcome.picked
            labels = [] if route is None else picked if route.many else [picked]
            # Edges have no order, and an engine's builder may not keep the one they were given in.
            to = list(outcome.targets) if route else sorted(outcome.targets)
            data = {"writes": writes, "labels": labels, "to": to}
            public = None
            if hides_fields(schema := self.state.schema):
                shown = [shown_fields(schema, self.state.values, each) for each in writes]
                public = data | {"writes": shown}
            self._notify("node.finished", name, data=data, public_data=public)
        elif isinstance(halt, Paused):
            self._notify("node.paused", name, data=halt.ids)
        else:
            kind, message = getattr(halt, "kind", "denied"), getattr(halt, "message", str(halt))
            self._notify("node.failed", name, data=kind, error=message)

    def _publish_step(
        self, outcomes: Sequence[Outcome], loops: dict[str, int], changes: Changes
    ) -> None:
        session, position = self.session, self.position
        nodes, pending = [outcome.node.name for outcome in outcomes], sorted(position.pending)
        if session.sinks and not self.prefix:
            session.record(
                {
                    "type": "step",
                    "at": session.clock.now(),
                    "step": position.steps,
                    "nodes": nodes,
                    "next": pending,
                    "loops": loops,
                    "changes": self.state.delta(changes),
                }
            )
        if session.listeners:
            step = {"step": position.steps, "nodes": nodes, "next": pending, "loops": loops}
            delta, public = self.state.delta(changes, thaw), None
            data = step | {"changes": delta}
            if hides_fields(self.state.schema):
                public = step | {"changes": shown_changes(self.state, delta)}
            session.emit("step.merged", path=self.path.rstrip("/"), data=data, public_data=public)
