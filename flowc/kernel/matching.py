"""Matches the calls of a node that runs again to the entries that it journaled before.

A call is its entry's if it has the same callee and arguments (its stem) and the same place: the
same branch, after the same call. Where the code or its timing has moved calls about, the rest are
paired once no branch can make any more, and only if there is one way to pair them.
"""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import islice, product
from typing import Any

from flowc.errors import ReplayError
from flowc.kernel.branches import owns
from flowc.kernel.calls import Call
from flowc.kernel.earlier import Earlier, Variables
from flowc.kernel.journal import Entry

_CALL_KEY = re.compile(r"(.*-(?:[0-9a-f]{12}|once))-\d+")
_MOST_SHOWN, _MOST_COMPARED = 5, 100
_ADVICE = (
    "Nothing new was called. Get clocks, ids and random values with `await ctx.once(name, fn)`. "
    "If the code has changed, roll it back and resume, or resume with force=True (--force) to go "
    "on without the earlier calls."
)


def is_call(key: str, entry: Entry) -> bool:
    """False for the entry of a visit, an item or a gate."""
    return "at" in entry or bool(_CALL_KEY.fullmatch(key))


#: What a call and an entry must share to be paired, from the most telling to the least.
_LIKENESSES: list[Callable[[str, str | None, str | None, bool], Hashable]] = [
    lambda stem, path, after, is_turn: (stem, after),
    lambda stem, path, after, is_turn: (stem, path),
    lambda stem, path, after, is_turn: stem,
    lambda stem, path, after, is_turn: is_turn and (path,),
]


class Matching:
    def __init__(self, entries: Mapping[str, Entry], is_required: Callable[[str], bool]) -> None:
        self._entries = entries
        #: The entries that the node must come to again, and has not yet.
        self.required = set(filter(is_required, entries))
        self.last_order = 0
        self._by_place: dict[tuple[Any, ...], str] = {}
        #: The entries of calls that no call has been matched to yet, by key.
        self.open: dict[str, Earlier] = {}
        self._stems: dict[str, int] = defaultdict(int)
        self._turns = 0
        self.variables = Variables(self.open)
        #: A heap of when each call was made, by the order of the entries.
        self._by_making: list[tuple[int, str]] = []
        #: How long the calls took in all, in seconds. A replay is that much quicker.
        self.seconds = sum(entry.get("took", 0) for entry in entries.values())
        for position, (key, entry) in enumerate(entries.items(), -len(entries)):
            if is_call(key, entry):
                self._add(key, entry, position)

    def claim(self, key: str) -> None:
        self.required.discard(key)
        if earlier := self.open.pop(key, None):
            self._stems[earlier.stem] -= 1
            self._turns -= earlier.is_turn

    def exact(self, call: Call, occurrence: int) -> str | None:
        """The key of the call's own entry. In format 1, equal calls go by their `occurrence`."""
        earlier = self.open.get(f"{call.stem}-{occurrence}")
        if earlier and earlier.path is None:
            return earlier.key
        self.variables.note(call)
        placed = self.open.get(self._by_place.get((call.stem, *call.place), ""))
        if placed and placed.about in (None, call.about):
            return placed.key
        # This branch may be doing what another did before. If in doubt, `pairs` has the last word.
        found = self.variables.entry_for(call) if call.about else None
        is_sure = found and (
            found is placed or (found.about, found.stem) == (call.about, call.stem)
        )
        return found.key if found and is_sure else None

    def is_guess(self, call: Call, taken: Earlier) -> bool:
        """Whether the call's variables fit another branch's entry no worse than the one taken."""
        own, others = set(call.about.split()), islice(self.open.values(), _MOST_COMPARED)
        fit = len(own.intersection((taken.about or "").split()))
        return any(
            each.path != taken.path and len(own.intersection(each.about.split())) >= fit
            for each in others
            if each.about and each.is_turn == taken.is_turn
        )

    def first_awaited(self, before: int) -> Earlier | None:
        """The first call that is still to come, if it had been made by this point in the order."""
        heap = self._by_making
        while heap and heap[0][1] not in self.required:
            heapq.heappop(heap)
        return self.open[heap[0][1]] if heap and heap[0][0] < before else None

    def may_match(self, call: Call) -> bool:
        return bool(self._stems.get(call.stem) or (call.kind == "turn" and self._turns))

    def pairs(
        self, calls: Collection[Call], locked: Collection[str], *, force: bool
    ) -> list[tuple[Call, str]]:
        """Pairs calls with entries, but for those of `locked` branches.

        If there are several ways, it raises `ReplayError`, or with `force` takes the earliest.
        """
        entries = sorted(
            (e for e in self.open.values() if e.path is None or not _is_among(e.path, locked)),
            key=lambda earlier: earlier.order,
        )
        told = {self.variables.entry_for(call): call for call in calls if call.about}
        if fitting := [(told[each], each.key) for each in entries if each in told]:
            return fitting
        unclear: list[Call] = []
        found: dict[Call, Earlier] = {}
        for likeness in _LIKENESSES:
            taken, alike = set(found.values()), defaultdict[Hashable, Any](lambda: ([], []))
            for call in (call for call in calls if call not in found):
                alike[likeness(call.stem, *call.place[:2], call.kind == "turn")][0].append(call)
            for each in (each for each in entries if each not in taken):
                # Without a place, a turn is the next one of the only branch that asks.
                path = next(iter(calls)).place[0] if each.path is None else each.path
                alike[likeness(each.stem, path, each.after, each.is_turn)][1].append(each)
            alike.pop(False, None)
            for made, candidates in alike.values():
                stored = [e for e in candidates if not all(map(e.is_foreign_to, made))]
                is_placeless = any(earlier.path is None for earlier in stored)
                askers = {call.branch for call in (calls if is_placeless else made)}
                if len(askers) == len({earlier.path for earlier in stored}) == 1:
                    found |= zip(made, stored, strict=False)
                elif stored:
                    unclear += made
        # A branch that gets on by itself may yet come to the entries that another would take.
        pairs = [(call, earlier.key) for call, earlier in found.items()]
        if own := [pair for pair in pairs if found[pair[0]].path == pair[0].place[0]]:
            return own
        # A branch that does another's work now has been given its own earlier values for it.
        if swapped := [call for call in found if call.branch.may_have_swapped and not force]:
            unclear = swapped
        elif pairs:  # those that their arguments vouch for go first, and may lead to the rest
            return [pair for pair in pairs if pair[0].kind == "tool" and pair[0].summary] or pairs
        # Such a call may be a locked branch's own, if branches take their work from a shared queue.
        unclear += [c for c in calls if c.kind == "tool" and c.summary and self._stems.get(c.stem)]
        if unclear and force:
            alike_keys = (key for key, each in self.open.items() if each.stem == unclear[0].stem)
            return [(unclear[0], key) for key in islice(alike_keys, 1)]
        if unclear:
            raise ReplayError(
                f"It ran again, and its parallel calls of {unclear[0].callee!r} cannot be told "
                f"apart, as its branches are not those that made them. {_ADVICE}"
            )
        return []

    def pairs_in_branch(self, calls: Collection[Call]) -> list[tuple[Call, str]]:
        """Pairs one call with an entry that its own branch made, if there is such a call."""
        entries = sorted(self.open.values(), key=lambda earlier: earlier.order)
        for call in calls:
            if earlier := self.variables.entry_for(call):
                return [(call, earlier.key)]
        for call, earlier in product(calls, entries):
            if earlier.suits(call) and earlier.path == call.place[0]:
                return [(call, earlier.key)]
        return []

    def branches_awaited(self) -> set[str]:
        return {self.open[key].path or "" for key in self.required if key in self.open}

    def missing(self, locked: Collection[str] = ()) -> list[str]:
        """The required entries that no branch has come to, nor may yet from behind a lock."""

        def is_excused(key: str) -> bool:
            path = self.open[key].path if key in self.open else ""
            return bool(locked) if path is None else _is_among(path, locked)

        return [key for key in self._entries if key in self.required and not is_excused(key)]

    def mismatch(self, missing: list[str], new: Iterable[Call]) -> ReplayError:
        def shown(stem: str, summary: str | None) -> str:
            return f"{stem.rsplit('-', 1)[0]}({'...' if summary is None else summary})"

        lines = [
            f"- {shown(self.open[key].stem, self._entries[key].get('args'))}"
            if key in self.open
            else f"- item {key}"
            for key in missing[:_MOST_SHOWN]
        ]
        lines += [f"+ {shown(call.stem, call.summary)}" for call in list(new)[:_MOST_SHOWN]]
        callees = {key.rsplit("-", 2)[0] if key in self.open else key for key in missing}
        names = ", ".join(sorted(map(repr, callees))[:_MOST_SHOWN])
        return ReplayError(
            "\n".join(
                [
                    f"It ran again, but did not repeat its earlier call of {names} with the same "
                    "arguments (- before, + now):",
                    *lines,
                    _ADVICE,
                ]
            )
        )

    def _add(self, key: str, entry: Entry, position: int) -> None:
        stem = entry.get("stem") or key.rpartition("-")[0]
        order, *place = entry.get("at") or (position, None, None)
        # A turn that followed a call which is made again is history no longer.
        is_turn = "model" in entry and entry.get("loose") is not True
        self.open[key] = Earlier(key, stem, order, place[0], place[1], is_turn, entry.get("about"))
        heapq.heappush(self._by_making, (entry.get("since", order - 1), key))
        self.variables.add(self.open[key])
        self._by_place.setdefault((stem, *place), key)
        self._stems[stem] += 1
        self._turns += is_turn
        self.last_order = max(self.last_order, order)


def _is_among(path: str, branches: Iterable[str]) -> bool:
    return any(owns(branch, [path]) for branch in branches)
