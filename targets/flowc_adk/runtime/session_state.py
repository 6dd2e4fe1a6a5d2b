"""The session's state holds what the caller has put there, and the outputs that runs have shown.

The first is input and the second is not, so a marker lists the keys that a run wrote last.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from google.adk import Context, Event

from flowc.engine import FlowGraph, Json, Record, Run, dumps, plain, shown_output
from flowc_adk.runtime import compat
from flowc_adk.runtime.history import SHOWN, envelope_of, marked_sizes, shown_keys
from flowc_adk.runtime.session_runs import SessionRuns

#: ADK stores a value whole each time. So past this many items or characters, a list that grows is
#: shown again only once it has doubled, and when the run stops.
_MOST_ITEMS, _MOST_CHARACTERS = 100, 16_000


class CallerState(NamedTuple):
    #: The flow's inputs that others have set in the session's state, by field.
    values: Mapping[str, Any] = {}
    #: Those that have been set since the flow's last run in the session began.
    fresh: Collection[str] = ()


async def caller_state(graph: FlowGraph, workflow: Context, runs: SessionRuns) -> CallerState:
    state, schema = workflow.session.state, graph.schema
    names = {key: name for key, name in schema.input_names.items() if name in schema.inputs}
    if not (unseen := {key for key in names if key in state}):
        return CallerState()
    events, place = compat.unrewound(await runs.all_events()), compat.workflow_place(workflow)
    is_fresh, fresh = True, dict[str, bool]()
    for at, event in reversed(list(enumerate(events))):
        is_own = bool(piece := envelope_of(event)) or compat.workflow_path_of(event, place)
        for key in unseen & event.actions.state_delta.keys():
            # A client may send back the state that it has read. Only its changes are input.
            is_copy = SHOWN in event.actions.state_delta or names[key] in graph.histories
            if is_copy and not is_own and _last_written(events[:at], key) == [state[key]]:
                continue
            unseen.remove(key)
            # ADK's way to delete a key is to set it to None.
            is_sent = event.invocation_id == workflow.invocation_id
            if not is_own and (is_sent or state[key] is not None):
                fresh[key] = is_fresh
        if not unseen:
            break
        if piece and not piece["number"] and compat.workflow_path_of(event, place):
            is_fresh = False
    # The rest were there when the session was created, or their events have been deleted.
    shown: Collection[str] | None = shown_keys(state)
    if shown is None:  # an earlier release wrote every field, and no such marker
        shown = unseen if marked_sizes(state) else ()
    is_fresh = is_fresh and not state.get(runs.marker.key)
    fresh |= {key: is_fresh for key in unseen if key not in shown and state[key] is not None}
    values = {names[key]: state[key] for key in fresh}
    return CallerState(values, {names[key] for key in fresh if fresh[key]})


def _last_written(events: Sequence[Event], key: str) -> list[Any]:
    """The last value that the events give the key, in a list that is empty if they give none."""
    return [e.actions.state_delta[key] for e in events if key in e.actions.state_delta][-1:]


class SessionFields:
    """Writes a run's outputs to the session's state. `theirs` stay until the run changes them."""

    def __init__(self, run: Run, workflow: Context, theirs: Collection[str], is_new: bool) -> None:
        self._run, self._schema, self._state = run, run.graph.schema, workflow.session.state
        self._theirs, self._is_on_postgresql = set(theirs), compat.is_on_postgresql(workflow)
        #: The fields that have changed since they were last written, and whether they only grew.
        self._changed = dict.fromkeys(self._schema.outputs if is_new else (), False)
        self._is_first = True
        #: The length at which each large list is next shown.
        self._due_at: dict[str, int] = {}

    def note(self, record: Record) -> None:
        if record["type"] == "step" or record["type"] == "edit":
            for name, change in record["changes"].items():
                self._theirs.discard(name)
                self._changed[name] = "set" not in change and self._changed.get(name, True)

    def write_changes(self, event: Event) -> None:
        if not (self._changed or self._is_first):
            return
        changed, self._changed, values = self._changed, {}, self._run.frame.state.values
        due = {
            name
            for name, has_grown in changed.items()
            if not has_grown or len(values[name]) >= self._due_at.get(name, 0)
        }
        shown = self.storable(shown_output(self._schema, values, due))
        for name, value in shown.items():
            if type(value) is list:
                is_large = len(value) > _MOST_ITEMS or len(dumps(value)) > _MOST_CHARACTERS
                self._due_at[name] = 2 * len(value) if is_large else 0
        self._write(event, shown, only_new=self._is_first)

    def write_all(self, event: Event) -> dict[str, Json]:
        """For a run that has stopped, with its unmerged turns. It gives the outputs as shown."""
        values = self._run.shown_state().values
        self._theirs -= self._run.drafts().keys()
        shown: dict[str, Json] = self.storable(shown_output(self._schema, values))
        self._write(event, shown, only_new=True)
        return shown

    def storable(self, shown: Json) -> Any:
        """JSON for people. If PostgreSQL is the store, it has no NUL, which that refuses."""
        if not self._is_on_postgresql:
            return shown
        without = re.sub(r"\\u0000|(\\.)", lambda found: found[1] or "\ufffd", dumps(shown))
        return json.loads(without)

    def _write(self, event: Event, shown: Mapping[str, Json], *, only_new: bool) -> None:
        state, delta, self._is_first = self._state, event.actions.state_delta, False
        own = [name for name in shown if name not in self._theirs]
        for name in own:
            if not (only_new and name in state and dumps(plain(state[name])) == dumps(shown[name])):
                delta[name] = shown[name]
        marked = sorted({*(shown_keys(state) or ()), *own} - self._theirs)
        if marked != state.get(SHOWN):
            delta[SHOWN] = marked
