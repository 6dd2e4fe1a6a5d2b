"""Fits stored values to a state model that has changed since they were stored."""

from __future__ import annotations

import re
from collections.abc import Iterable

from flowc.errors import InputError, InvalidUpdate, ResumeError, Unstorable
from flowc.ir.graph import END, FlowGraph, Node
from flowc.ir.shape import Shape, differences
from flowc.kernel.journal import Entry
from flowc.kernel.outcome import Outcome
from flowc.kernel.progress import Progress
from flowc.kernel.records import Record
from flowc.state.codec import Codec, thaw
from flowc.state.schema import Schema, Values, invalid
from flowc.state.state import State


def changed_flow(run_id: str, before: Shape, now: Shape, force: str) -> ResumeError:
    """The refusal to resume. `force` says how this caller could insist."""
    return ResumeError(
        f"The flow has changed since run {run_id!r} began: {'; '.join(differences(before, now))}. "
        f"Undo the change, or resume with {force} to go on if the run still fits."
    )


def stored_values(graph: FlowGraph, past: Progress, shape: Shape, names: Iterable[str]) -> Values:
    """Those of the fields that were stored. Raises `InputError` if one's new type refuses it."""
    schema, values = graph.schema, Values()
    for name in filter(past.values.__contains__, names):
        changed = shape.get(f"field {name!r}") != schema.outline[name]
        values[name] = value = schema.codec.decode(past.values[name], loose=changed)
        if changed:
            try:
                values[name] = schema.whole(schema.fields[name], value, values)
            except ValueError as error:
                cause = invalid(name, error)
                raise InputError(f"A stored value does not fit its new type: {cause}") from None
    return values


def remembered_values(graph: FlowGraph, past: Progress, shape: Shape, force: str | None) -> Values:
    """What a thread carries on from its last run. `force` says how to insist, unless that is done.

    Raises `ResumeError` if a remembered field may have been renamed, which would empty the thread.
    """
    fields = {part.split("'")[1] for part in shape if re.fullmatch(r"field '[^']*'", part)}
    new = [name for name in graph.remember if name not in (past.remember or fields)]
    # A run in store format 1 does not say which fields it remembered.
    gone = sorted({*past.remember} - {*graph.remember} or fields - graph.schema.fields.keys())
    if new and gone and force:
        fate = "is no longer remembered" if gone[0] in graph.schema.fields else "was removed"
        raise ResumeError(
            f"The flow has changed since the thread's last run: field {gone[0]!r} {fate}, and "
            f"field {new[0]!r} is newly remembered. If that is a renaming, undo it, or the "
            f"thread would lose what it holds. To go on with {new[0]!r} empty, run with {force}."
        )
    return stored_values(graph, past, shape, graph.remember)


def refit(graph: FlowGraph, past: Progress, shape: Shape) -> list[Record]:
    """The records that make a stored run fit a changed flow. Raises `ResumeError` if none can."""
    if gone := [name for name in past.pending if name not in graph.nodes]:
        raise ResumeError(
            f"The run cannot go on: its pending node {gone[0]!r} was removed. Put it back."
        )
    try:
        values = stored_values(graph, past, shape, graph.schema.fields)
        state = State.begin(graph.schema, None, values)
    except (InputError, Unstorable) as error:
        cause = str(error).removeprefix("Invalid input: ")
        raise ResumeError(
            f"The run cannot go on: its stored state no longer fits ({cause})."
        ) from None
    changed = [
        name for name, text in graph.schema.outline.items() if shape.get(f"field {name!r}") != text
    ]
    records: list[Record] = [{"type": "edit", "changes": state.delta(dict.fromkeys(changed))}]
    for name in past.pending:
        scope, key = f"{graph.name}:{name}", str(past.visits.get(name, 0) + 1)
        entry = past.journal.get(scope, {}).get(key, {})
        if "value" in entry and not still_fits(graph.nodes[name], entry, state, graph.schema.codec):
            records.append({"type": "entry", "scope": scope, "key": key, "entry": None})
    return records


def refitted_state(schema: Schema, values: Values) -> State:
    """A sub-flow's first state, under a model that may have changed. Raises `InputError`."""
    kept: Values = {}
    for name in filter(values.__contains__, schema.fields):
        try:
            schema.fields[name].validate_type(values[name])
        except ValueError as error:
            cause = invalid(name, error)
            raise InputError(f"A stored value does not fit its new type: {cause}") from None
        kept[name] = values[name]
    return State.begin(schema, None, kept)


def still_fits(node: Node, entry: Entry, state: State, codec: Codec) -> bool:
    """Whether a finished visit's writes and targets are good for the flow as it is now."""
    schema = state.schema
    try:
        outcome = Outcome.load(node, entry["value"], codec, schema)
        same = all(
            schema.check(thaw(update), state.values) == update for _, update in outcome.updates
        )
    except (InvalidUpdate, Unstorable):
        return False
    return same and {*node.targets, END}.issuperset(outcome.targets)
