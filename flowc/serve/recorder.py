"""Keeps a task, its stored copy and its followers in step with its run."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from flowc.canvas.executions import STATUSES, Execution, Executions
from flowc.events import Event
from flowc.kernel.result import FlowResult
from flowc.serve.archive import Archive
from flowc.serve.feed import Feed
from flowc.serve.served import Served
from flowc.serve.task import VERBS, Call, Task, TaskStatus, fields_of, masked, usage
from flowc.state.codec import plain

_STATUSES: dict[str, TaskStatus] = {
    "done": "succeeded",
    "paused": "processing",
    "canceled": "canceled",
}


@dataclass
class Recorder:
    archive: Archive
    feed: Feed

    def announce(self, task: Task) -> None:
        verb = VERBS["paused" if task.paused else task.status]
        self.feed.publish(f"TASK_{verb}", task.id, None, task.summary)

    def move(self, task: Task, status: TaskStatus, error: dict[str, Any] | None = None) -> None:
        now = time.time()
        task.status, task.error, task.started = status, error, task.started or now
        task.ended = now if task.terminated else None
        if task.terminated:
            task.pending = []
            records: list[Execution | Call] = [*task.executions.values(), *task.calls.values()]
            for record in records:
                if record.ended is None:
                    record.status, record.ended = "canceled", now
                    self._changed(task, record)
        task.paused = bool(task.pending)
        self.archive.save(task)
        self.announce(task)

    def fail(self, task: Task, error: Exception) -> None:
        """Ends a task for a reason outside its run, such as a flow that has changed."""
        self.move(task, "failed", _described(error))

    def settle(
        self, task: Task, served: Served, result: FlowResult[Any], refusal: Exception | None = None
    ) -> None:
        """Takes on how the run has stopped, and why it has refused a reply, if it has."""
        spent: dict[str, list[Any]] = {}
        for entry in result.ledger:
            spent.setdefault(entry.call_id, []).append(entry)
        for id, entries in spent.items():
            if (call := task.calls.get(id)) and (total := usage(entries)) != usage([call]):
                call.input_tokens, call.output_tokens, call.cost = total.values()
                self._changed(task, call)
        task.outputs, exact = served.outputs(result)
        task.unmasked = None if exact == task.outputs else exact
        task.pending = [
            request.to_dict() | {"payload": masked(request.payload)} for request in result.pending
        ]
        error = _described(refusal) if refusal else None
        if failure := result.error:
            node = served.executions().node_id(failure.path or failure.node or "") or None
            error = {"kind": failure.kind, "node": node, "message": failure.message}
        elif result.status == "denied":
            message = f"It was denied: {result.reason}" if result.reason else "It was denied."
            error = {"kind": "denied", "node": None, "message": message}
        self.move(task, _STATUSES.get(result.status, "failed"), error)

    def note(self, task: Task, served: Served, log: Executions, event: Event) -> None:
        """Takes on one of the run's events. `log` shares the task's executions."""
        subject, _, verb = event.type.partition(".")
        if subject == "node":
            if execution := log(event):
                self._changed(task, execution)
        elif subject == "tool":
            self._note_call(task, log.node_id(event.path), event, verb, served.shows_calls)
        elif subject in ("token", "progress"):
            if served.shows_calls:
                node, data = log.node_id(event.path), partial(masked, event.data)
                self.feed.publish(subject.upper(), task.id, node, data)
            elif execution := log(event):  # its inputs
                self.feed.publish(
                    "NODE_INPUTS", task.id, execution.node, lambda: fields_of(execution)
                )

    def _note_call(self, task: Task, node: str | None, event: Event, verb: str, show: bool) -> None:
        id = str(event.id)
        if verb == "started" or id not in task.calls:  # a refused call fails without starting
            task.calls[id] = Call(id, str(event.tool), node, event.time)
        call, data = task.calls[id], masked(event.data) if show else None
        if verb == "started":
            call.args = data
        else:
            call.status, call.result = STATUSES[verb], data
            call.ended = None if verb == "paused" else event.time
            call.error = plain(event.error) if show else None
        self._changed(task, call)

    def _changed(self, task: Task, record: Execution | Call) -> None:
        if record.status != "running":  # what was running in a crash starts again
            self.archive.save_record(task, record)
        type = f"{'CALL' if isinstance(record, Call) else 'NODE'}_{VERBS[record.status]}"
        self.feed.publish(type, task.id, record.node, partial(fields_of, record))


def _described(error: Exception) -> dict[str, Any]:
    return {"kind": type(error).__name__, "node": None, "message": str(error)}
