"""Lets a call take over from an equal one that the node has given up, rather than repeat it.

Whoever tries again by hand, a model or a loop in the flow included, thus gets what the tool did
return, and a tool that makes calls of its own goes on from those that had finished.
"""

from __future__ import annotations

from flowc.errors import TimedOut
from flowc.kernel.calls import Call, preceding
from flowc.kernel.entries import Entries
from flowc.kernel.journal import has_result

#: Starts the key of an entry that a node's visit has left to its next one.
_LEFT = "+left-"


class SecondTries:
    def __init__(self, entries: Entries) -> None:
        #: By stem: the call whose entry holds work that the node has not been given.
        self._given_up: dict[str, Call] = {}
        for key in entries.session.journal.scopes.get(entries.id, ()):
            if key.startswith(_LEFT):
                stem = key.removeprefix(_LEFT)
                self._given_up[stem] = Call("tool", stem, key=key)

    def take_over(self, call: Call) -> None:
        """Sets the call's `holder`, if it follows one that was given up."""
        earlier = self._given_up.get(call.stem)
        if earlier and (earlier.key.startswith(_LEFT) or preceding([call])(earlier)):
            call.holder = self._given_up.pop(call.stem)

    def note_failure(self, entries: Entries, call: Call) -> None:
        holder = call.holder or call
        if has_result(entries.entry(holder)) or _has_stopped_midway(entries, call):
            self._given_up[call.stem] = holder

    def leave_to(self, entries: Entries, next_visit: str, node: str | None) -> None:
        """Moves the results to the node's next visit. With `node`, they outlast supersteps."""
        session = entries.session
        for stem, holder in self._given_up.items():
            old, new, entry = (
                entries.id_of(holder),
                f"{next_visit}:{_LEFT}{stem}",
                entries.entry(holder),
            )
            if left := {key: entry[key] for key in entry.keys() & {"thread", "returned"}}:
                left |= {"loose": True, "counts_as": entry.get("counts_as", old), "lasts": node}
                session.journal.put(new, left)
                session.journal.drop(old, "thread", "returned")
                if old in session.threads:
                    session.threads[new] = session.threads.pop(old)


def inner_id(entries: Entries, call: Call) -> str:
    """The id under which the tool's own calls are journaled."""
    return f"{entries.id}:{entries.entry(call).get('continues', call.key)}"


def _has_stopped_midway(entries: Entries, call: Call) -> bool:
    """Whether the tool had finished some calls, and was then cut off or failed by another.

    If it raised by its own choice, or has called something to make up for the failure, it is over.
    """
    inside = list(entries.session.journal.calls_inside(inner_id(entries, call)))
    finished = [entry for entry in inside if has_result(entry) and "model" not in entry]
    if not finished or any(entry.get("loose") and "args" in entry for entry in finished):
        return False
    is_cut_off = isinstance(call.error, TimedOut) or not isinstance(call.error, Exception)
    return is_cut_off or any(not entry.keys() & {"value", "error"} for entry in inside)
