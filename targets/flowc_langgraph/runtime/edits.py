"""`update_state`: writes from outside, which merge and are validated as a node's are."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from langgraph.graph import END, START
from langgraph.types import Command, Overwrite
from pydantic import BaseModel

from flowc.engine import (
    MASK_ADVICE,
    Action,
    InputError,
    InvalidUpdate,
    KeptLoop,
    LogGap,
    Map,
    Options,
    Paused,
    Reset,
    Resume,
    ResumeError,
    Run,
    RunLog,
    Schema,
    State,
    SubFlow,
    ThreadBusy,
    UsageError,
    Values,
    as_json_data,
    has_mask,
    open_run,
    ready_among,
    shape_of,
    shown,
)
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.batches import batch_of
from flowc_langgraph.runtime.calls import GraphCall, claiming, claims
from flowc_langgraph.runtime.inputs import onto_thread, with_messages
from flowc_langgraph.runtime.interrupts import read_replies
from flowc_langgraph.runtime.recorder import LOG, SIZE
from flowc_langgraph.runtime.settings import HOW_TO_FORCE, is_forced
from flowc_langgraph.runtime.state_view import StateView
from flowc_langgraph.runtime.threads import Moment, Thread
from flowc_langgraph.runtime.transcripts import IDS

_COPY, _INPUT = "__copy__", "__input__"


async def update(
    thread: Thread, values: Any, as_node: str | None = None, resume: Any = None
) -> None:
    """Raises `InputError`, `UsageError` or `ThreadBusy`, and has then stored nothing.

    So does a `ResumeError` for the replies in `resume`, or the caller's next try would write twice.
    """
    settings = thread.config["configurable"]
    if settings.get("checkpoint_ns") and not compat.checkpointer_in(thread.config):
        raise UsageError("A sub-flow has no checkpoints to update. Edit its state at a gate.")
    if as_node == _COPY and values:  # a fork is a checkpoint of its own anyway
        for each in values:
            await update(thread, *each[:2])
        return
    if as_node in (_COPY, END) and not values:
        return await thread.pass_on(None, as_node)
    with claiming() as call:
        moment = await thread.read()
        if moment and moment.view.has_input and not moment.has_failed:
            raise UsageError(
                "The run has not begun at this checkpoint. To change its input, invoke the graph "
                "with the new one, and the config of the checkpoint before."
            )
        edit = _Edit(thread, moment, as_node)
        if edit.needs_last_step:
            edit.before = await _before_last_step(thread, moment, edit.log)
        work = edit.command(values, resume)
        command = _on_a_loop(work) if thread.blocking else await work
        _claim(call, edit.log.progress.run_id, str(settings["thread_id"]))
        await thread.write(command)


def _claim(call: GraphCall, run_id: str, thread_id: str) -> None:
    """A call that went on from the same checkpoint would have the update in its log, as a gap."""
    if not claims.is_under_way(run_id, thread_id):
        with suppress(ResumeError):
            return claims.claim(call, run_id, thread_id)
    raise ThreadBusy(
        "Another call is at work on this thread. Wait for it, or close its stream, and update the "
        "state then."
    )


async def updated_first(thread: Thread, command: Command[Any]) -> Command[Any]:
    """Applies a command's update, and gives the rest of the command."""
    moment, resume = await thread.read(), command.resume
    if moment and isinstance(resume, Mapping) and [*resume] == moment.interrupt_ids != []:
        (resume,) = resume.values()  # the interrupt has another id in the new checkpoint
    await update(thread, command.update, resume=resume)
    return Command(resume=resume)


class _Edit:
    def __init__(self, thread: Thread, moment: Moment | None, as_node: str | None) -> None:
        self._program, self._graph = thread.program, thread.program.graph
        self._view = moment.view if moment else StateView(thread.program, None)
        self.log, self._is_forced = self._view.log(), is_forced(thread.config)
        layout = self._program.layout
        names = {alias: name for name, alias in layout.names.items()}
        if as_node not in (None, START, _INPUT, *names, layout.begin, layout.merge, layout.pause):
            raise UsageError(f"There is no node {as_node!r} to update the state as.")
        self._as_node = names.get(as_node or "")
        #: The log as it was before the run's last superstep.
        self.before: RunLog | None = None

    @property
    def needs_last_step(self) -> bool:
        has_routes = any(node.route for node in self._graph.nodes.values())
        return bool(self.log.progress.steps and (self._as_node or has_routes))

    async def command(self, values: Any, resume: Any) -> Command[str]:
        log, view, goto = self.log, self._view, list[str]()
        view.values()
        if log.progress.run_id:
            run = self._restored(log)
            await self._edit(run, self._writes(values, run))
            if resume is not None:
                _check_replies(resume, run, log.tag)
            log.progress, log.shape, goto = run.progress(), shape_of(self._graph), self._goto(run)
        elif resume is not None:
            raise ResumeError("This thread has no run to resume. Invoke it with an input.")
        else:
            self._seed(self._writes(values, None))
        size = log.size + len(view.later)
        stored = {LOG: Overwrite([batch_of(size, [log.snapshot()], view.sealer)]), SIZE: size + 1}
        if (ids := view.transcripts.to_store()) is not None:
            stored[IDS] = ids
        return Command(update=stored, goto=goto)

    def _restored(self, log: RunLog) -> Run:
        order = Resume(self._is_forced or log.progress.status in ("done", "denied"))
        return open_run(self._graph, Options(), log, order, HOW_TO_FORCE).run

    def _writes(self, values: Any, run: Run | None) -> Values:
        if isinstance(values, BaseModel):
            values = {name: value for name, value in values if name in values.model_fields_set}
        try:
            given = dict(values or {})
        except (TypeError, ValueError):
            raise InputError("Invalid update: give a mapping of fields to their writes.") from None
        fields = self._graph.schema.fields
        writes = onto_thread(with_messages(given, self._program), self._program, self._view, fields)
        schema, now = self._graph.schema, self._view.values()
        # Whoever answers a gate can edit any field there, so this gives them nothing more.
        settable = fields if run and _open_gates(run) else schema.inputs
        for name in [name for name in writes if name in fields]:
            # A client may send back all that it was shown. It must not learn of a right guess.
            is_known = name in schema.outputs or name in settable
            if is_known and _changes_nothing(fields[name], now, writes[name]):
                del writes[name]
            elif name not in settable:
                raise InputError(
                    f"Invalid update: {name!r} is not an input of this flow. Add it to inputs=, "
                    "or edit it at a gate."
                )
            elif _has_mask_for_secret(schema, name, writes[name]):
                raise InputError(f"Invalid update: {name!r} {MASK_ADVICE}")
        return {name: _as_json(write) for name, write in writes.items()}

    def _seed(self, writes: Values) -> None:
        """A thread without a run can hold only what its first run will remember."""
        graph, schema = self._graph, self._graph.schema
        for name in writes.keys() - set(graph.remember):
            raise InputError(
                f"Invalid update: the thread has no run yet, and {name!r} is not a field in "
                "remember=. Give it with the run's input."
            )
        earlier = self._view.values()
        for name in writes.keys() - earlier.keys():
            info = schema.model.model_fields[name]
            earlier[name] = (
                None if info.is_required() else info.get_default(call_default_factory=True)
            )
        values = schema.codec.encode(State.merged_onto(schema, earlier, writes))
        self.log.earlier = {
            "values": values,
            "shape": shape_of(graph),
            "remember": [*graph.remember],
        }
        self._view.transcripts.seed(self._program.message_fields)

    async def _edit(self, run: Run, writes: Values) -> None:
        frame, journal = run.frame, run.session.journal
        ready = ready_among(self._graph, frame.position.pending)
        last = ready_among(self._graph, self.before.progress.pending) if self.before else []
        is_routed = len(last) == 1 and self._graph.nodes[last[0]].route
        stands_in = self._as_node is not None and self._as_node not in last
        if stands_in and self._graph.inputs is not None:
            raise UsageError(
                f"The state cannot be updated as {self._as_node!r}, which did not run last. A flow "
                "that declares its inputs lets no caller take a node's place. Leave as_node out."
            )
        if stands_in and ([self._as_node] != ready or run.pending or self._graph.gates & {*ready}):
            raise UsageError(
                f"The state cannot be updated as {self._as_node!r}, which is neither the node "
                "that ran last nor the only one that is next, with no request to wait for. "
                "Leave as_node out."
            )
        if not stands_in and run.status not in ("done", "denied"):
            for name, node in _fields_in_use(run, ready):
                if name in writes:
                    raise UsageError(
                        f"Node {node!r} is part of the way through its work on {name!r}, so that "
                        "cannot be updated. Let it finish, or send new input."
                    )
            for name, node in _fields_about_to_be_set(run, ready):
                if name in writes:
                    raise UsageError(
                        f"Node {node!r} has set {name!r}, which would undo this update once the "
                        "other nodes of its step have finished. Update that field after them."
                    )
        self._view.follow(run, is_new=False)
        run.session.sinks.append(self._view.note)
        try:
            frame.edit(self._graph.schema.check(writes, frame.state.values))
        except InvalidUpdate as error:
            raise InputError(f"Invalid update: {run.session.secrets.redact(str(error))}") from None
        if stands_in:
            journal.scopes.clear()
            await self._leave(run, ready[0])
        elif gates := _open_gates(run):
            for id in gates:  # an approver must see the payload of the state as it is now
                journal.put(id, None)
            with suppress(Paused):
                await frame.open(ready)
        elif self.before and is_routed and not journal.scopes and run.status != "denied":
            frame.position = self._restored(self.before).frame.position
            await self._leave(run, last[0])

    async def _leave(self, run: Run, name: str) -> None:
        """Moves on from a node, as its edges or its route say of the state as it is now."""
        node, frame = self._graph.nodes[name], run.frame
        targets = node.to
        if node.route:
            picked = node.route.fn(frame.state.view)
            picked = await picked if inspect.isawaitable(picked) else picked
            targets = frame.position.pick(node, picked, frame.state.view)
        frame.position.advance(self._graph, [(node, targets)])
        run.status, run.error = "running" if frame.position.pending else "done", None

    def _goto(self, run: Run) -> list[str]:
        layout = self._program.layout
        if run.status in ("done", "denied"):
            return []
        if run.status == "paused":
            return [layout.pause]
        return [layout.names[name] for name in ready_among(self._graph, run.frame.position.pending)]


async def _before_last_step(thread: Thread, moment: Moment | None, log: RunLog) -> RunLog | None:
    """None if that checkpoint has been deleted."""
    now = log.progress
    while moment:
        moment.view.later = {}
        with suppress(LogGap):
            past = (earlier := moment.view.log()).progress
            if past.steps < now.steps or past.run_id != now.run_id:
                is_it = (past.run_id, past.steps + 1) == (now.run_id, now.steps)
                return earlier if is_it else None
        moment = await thread.read(moment.parent) if moment.parent else None
    return None


def _open_gates(run: Run) -> list[str]:
    """The ids of the requests for the run's own gates."""
    return [each.id for each in run.pending if each.kind == "node" and each.path == each.node]


def _fields_in_use(run: Run, ready: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each field whose old value a node's finished work is bound to, with that node's name."""
    for name in ready:
        action = run.graph.nodes[name].action
        entries = run.session.journal.scopes.get(run.frame.visit_id(name), {})
        if not isinstance(action, Action) or entries.keys() <= {"gate"}:
            continue
        fields = list(action.histories())
        if isinstance(action, Map) and isinstance(action.over, str):
            fields.append(action.over)
        elif isinstance(action, SubFlow) and action.input is None:
            fields += action.graph.schema.inputs
        yield from ((field, name) for field in fields)


def _fields_about_to_be_set(run: Run, ready: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each field that a finished node's writes will replace when they merge, with its name."""
    fields = run.graph.schema.fields
    for name in ready:
        outcome = run.frame.recall(name)
        for _, writes in outcome.updates if outcome else ():
            for field, write in writes.items():
                if type(write) is Reset or fields[field].kind in ("replace", "last"):
                    yield field, name


def _changes_nothing(field: Any, values: Values, write: Any) -> bool:
    if field.name not in values:
        return False
    if field.kind in ("replace", "last"):
        value = values[field.name]
        if type(write) is type(value) and write == value:
            return True
        return has_mask(write) and write == shown(value)
    return field.kind == "append" and type(write) is list and not write


def _has_mask_for_secret(schema: Schema, name: str, write: Any) -> bool:
    given = write.value if type(write) is Reset else write
    return schema.may_take_secret(name) and has_mask(given)


def _check_replies(resume: Any, run: Run, tag: str) -> None:
    if run.status != "paused":
        raise ResumeError("The run waits for no reply. Send the update without `resume`.")
    read_replies(resume, run, tag)


def _as_json(write: Any) -> Any:
    if type(write) is Reset:
        return Reset(_as_json(write.value))
    return as_json_data(write, may_be_python=True)


def _on_a_loop(work: Any) -> Any:
    """A route or a gate's payload may be an async function."""
    loop = KeptLoop()
    try:
        return loop.run(work)
    finally:
        loop.close()
