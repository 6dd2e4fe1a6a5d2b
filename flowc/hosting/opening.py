"""The one way to a `Run`, for flowc's runners and for deployed graphs alike."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from flowc.hosting.log import RunLog
from flowc.ir.graph import FlowGraph
from flowc.ir.shape import shape_of
from flowc.kernel.drafts import with_drafts
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record
from flowc.kernel.refit import changed_flow, refit, remembered_values
from flowc.kernel.rerun import rerun_records
from flowc.kernel.run import Run
from flowc.kernel.session import Options
from flowc.observing.tracing import trace
from flowc.state.schema import Values


class Begin(NamedTuple):
    """A new run, after the one in the log if it is on a thread."""

    input: Any
    run_id: str | None = None
    #: Carries the thread on even if a remembered field seems to have been renamed.
    force: bool = False


class Resume(NamedTuple):
    """The run in the log."""

    #: Goes on under a changed flow, and past calls that a node no longer repeats.
    force: bool = False
    #: The ids of finished calls to make again.
    rerun: Collection[str] = ()


class Opened(NamedTuple):
    run: Run
    #: Records that `force` or `rerun` has applied to the run, which are yet to be stored.
    refitting: list[Record]


def open_run(
    graph: FlowGraph, options: Options, log: RunLog | None, order: Begin | Resume, how_to_force: str
) -> Opened:
    """Begins or restores a run, and stores nothing. Raises `InputError` or `ResumeError`.

    `log` is None for a new run without a thread. `how_to_force` ends the refusal of a changed flow.
    """
    if isinstance(order, Begin):
        force = None if order.force else how_to_force
        remembered = None if log is None else _remembered(graph, log, force)
        trace(run := Run.begin(graph, options, order.input, order.run_id, remembered))
        return Opened(run, [])
    assert log is not None
    past, shape = log.progress, shape_of(graph)
    is_reshaped = log.shape != shape
    if is_reshaped and not order.force:
        raise changed_flow(past.run_id, log.shape, shape, how_to_force)
    refitting = rerun_records(past, order.rerun)
    refitting += refit(graph, past, log.shape) if is_reshaped else []
    log.follow(refitting)
    run = Run.restore(graph, options, past)
    run.is_forced = order.force
    trace(run)
    return Opened(run, refitting)


def _remembered(graph: FlowGraph, log: RunLog, how_to_force: str | None) -> Values:
    if (earlier := log.carried_over(graph).earlier) is None:
        return {}
    past = Progress(values=earlier["values"], remember=earlier.get("remember", []))
    values = remembered_values(graph, past, earlier["shape"], how_to_force)
    return with_drafts(graph.schema, values, graph.schema.codec.decode(earlier.get("drafts", {})))
