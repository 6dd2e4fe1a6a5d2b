"""The journal entries of one piece of work, as one attempt at it reads and writes them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from flowc.kernel.calls import Call
from flowc.kernel.journal import RETRY, Entry
from flowc.kernel.matching import Matching
from flowc.kernel.session import Session


class Entries:
    #: None if the work has no entries from earlier attempts.
    matching: Matching | None = None
    #: How many times this work's calls have been journaled, in all attempts.
    order = 0

    def __init__(self, session: Session, id: str, retrying: bool) -> None:
        self.session, self.id = session, id
        if entries := session.journal.scopes.get(id):
            if retry := entries.get(RETRY):
                session.journal.put(f"{id}:{RETRY}", None)
                if retrying:
                    session.journal.forget(id, retry["again"], retry["loose"])
            self.matching = Matching(entries, lambda key: session.journal.is_binding(id, key))
            self.order = self.matching.last_order
            #: The calls that have found a finished entry, and have yet to be given it.
            self.to_replay: set[Call] = set()

    @property
    def awaits_calls(self) -> bool:
        """Whether the work has yet to repeat some call that it made before."""
        return bool(self.matching and self.matching.required)

    def claim(self, key: str) -> str:
        """The id of an entry that the work names itself, such as an item's."""
        if self.matching:
            self.matching.claim(key)
        return f"{self.id}:{key}"

    def assign(self, call: Call, key: str) -> None:
        """Gives a call the entry that it made in an earlier attempt."""
        assert self.matching is not None
        call.key, earlier = key, self.matching.open[key]
        if call.kind == "turn":
            if earlier.stem != call.stem:
                # Or a later turn in these new words could be taken for this one, on a replay.
                at = [earlier.order, *call.place]
                self.session.journal.update(self.id_of(call), stem=call.stem, at=at)
            # The calls after it keep their places, whatever its words are now.
            call.branch.last_call = key.rpartition("-")[0]
        if earlier.about not in (None, call.about):
            call.branch.may_have_swapped = self.matching.is_guess(call, earlier)
        if call.answers not in (None, self.entry(call).get("answers")):
            self.session.journal.update(self.id_of(call), answers=call.answers)
        self.claim(key)
        if self.entry(call).keys() & {"value", "error"}:
            call.replayed = True
            self.to_replay.add(call)

    def id_of(self, call: Call) -> str:
        return f"{self.id}:{call.key}"

    def entry(self, call: Call) -> Entry:
        return self.session.journal.get(f"{self.id}:{call.key}")

    def let_go(self, keys: Iterable[str]) -> None:
        """Stops requiring these entries. They still replay, if the work does come to them."""
        assert self.matching is not None
        for key in keys:
            self.matching.required.discard(key)
            self.session.journal.update(f"{self.id}:{key}", loose="forced")

    def note(self, call: Call, *dropped: str, **changes: Any) -> None:
        """Journals something of a call, with what a replay needs to find it again."""
        before = self.entry(call)
        since = before.get("since", before["at"][0] - 1) if "at" in before else call.since
        entry = before | changes | {"at": [self.order + 1, *call.place]}
        if since != self.order:
            entry["since"] = since
        self.order += 1
        if call.kind in ("model", "turn"):
            entry["model"] = True
        elif call.summary:
            entry["args"] = call.summary
        if call.about:
            entry["about"] = call.about
        if call.answers is not None:
            entry["answers"] = call.answers
        self.session.journal.put(self.id_of(call), {k: entry[k] for k in entry if k not in dropped})
