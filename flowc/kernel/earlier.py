"""The entry of an earlier call, and which call it belongs to by its caller's variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from flowc.kernel.calls import Call


class Earlier(NamedTuple):
    """A call's entry. Format 1 did not store places, so there `path` is None."""

    key: str
    stem: str
    order: int
    path: str | None
    after: str | None
    is_turn: bool
    about: str | None

    def suits(self, call: Call) -> bool:
        return self.stem == call.stem or (self.is_turn and call.kind == "turn")

    def is_foreign_to(self, call: Call) -> bool:
        """Whether another branch made it, and the two have no variable in common."""
        if self.path == call.place[0] or not (self.about and call.about):
            return False
        return set(self.about.split()).isdisjoint(call.about.split())


class Variables:
    """Finds the entry of a call whose branch does the work that another branch did before."""

    def __init__(self, open: Mapping[str, Earlier]) -> None:
        self._open = open
        self._by_path: dict[str | None, list[Earlier]] = defaultdict(list)
        self._by_word: dict[str, list[Earlier]] = defaultdict(list)
        #: The branch that had each `about`. If two had one, it does not tell their work apart.
        self._owners: dict[str, str | None] = {}
        self._vague: set[str] = set()
        #: For each word, the `about` of this attempt's calls that have it.
        self._asked: dict[str, set[str]] = defaultdict(set)

    def add(self, earlier: Earlier) -> None:
        if about := earlier.about:
            self._by_path[earlier.path].append(earlier)
            if self._owners.setdefault(about, earlier.path) != earlier.path:
                self._vague.add(about)
            for word in about.split():
                self._by_word[word].append(earlier)

    def note(self, call: Call) -> None:
        for word in call.about.split():
            self._asked[word].add(call.about)

    def entry_for(self, call: Call) -> Earlier | None:
        """The entry with which it alone has a value in common. Others may vary, as times do."""
        words = call.about.split()
        before = [each for each in self._by_path.get(call.place[0], ()) if each.suits(call)]
        if not before or any(each.about in self._vague for each in before):
            return None  # nothing shows that this branch's work has changed
        holders = (self._by_word[word] for word in words if len(self._asked[word]) == 1)
        telling = [held for held in holders if len({each.path for each in held}) == 1]
        if len({held[0].path for held in telling}) != 1:
            return None
        common = set.intersection(*map(set, telling))
        found = self._first(call, common)
        # Within a branch, turns are told apart by their order alone.
        if found and call.kind == "turn" and found != self._first(call, self._by_path[found.path]):
            return None
        is_mostly_alike = found and 2 * sum(word in str(found.about) for word in words) > len(words)
        return found if is_mostly_alike else None

    def _first(self, call: Call, entries: Iterable[Earlier]) -> Earlier | None:
        suiting = (each for each in entries if each.key in self._open and each.suits(call))
        return min(suiting, key=lambda each: each.order, default=None)
