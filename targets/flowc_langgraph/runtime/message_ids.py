"""The ids of messages that have none of their own.

A client needs an id that stays the same from a message's first token to the thread's last turn.
The state cannot hold it, as it would then differ from target to target. So messages are numbered.
While a list only grows, the number is the position, and nothing needs storing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from flowc.engine import Json, digest


@dataclass(frozen=True)
class Numbering:
    """The ids of one field's messages."""

    stem: str
    #: Those of its first messages. Later ones count on from `next`.
    numbers: Sequence[int] = ()
    next: int = 0

    @classmethod
    def fresh(cls, *origin: str) -> Numbering:
        return cls(f"msg-{digest(list(origin), 8)}")

    def dump(self) -> Json:
        return [self.stem, list(self.numbers), self.next]

    def number_at(self, position: int) -> int:
        known = len(self.numbers)
        return self.numbers[position] if position < known else self.next + position - known

    def id_of(self, number: int) -> str:
        return f"{self.stem}-{number}"

    def id_at(self, position: int) -> str:
        return self.id_of(self.number_at(position))

    def after_change(self, before: Sequence[Any], after: Sequence[Any]) -> Numbering:
        """Each message that is still there keeps its number."""
        if list(after[: len(before)]) == list(before):
            return self
        unused, left = self.number_at(len(before)), len(before)
        numbers = []
        for message in reversed(after):  # a list that is trimmed keeps its end
            found = next((at for at in reversed(range(left)) if before[at] == message), None)
            numbers.append(None if found is None else self.number_at(found))
            left = left if found is None else found
        fresh = iter(range(unused, unused + len(after)))
        kept = [next(fresh) if number is None else number for number in reversed(numbers)]
        return Numbering(self.stem, kept, unused + numbers.count(None))


@dataclass
class Reservations:
    """The numbers that one superstep's nodes have shown messages under, before they merge.

    Each node counts positions as if it were alone, so siblings may come with the same.
    """

    _numbers: dict[tuple[str, int], int] = field(default_factory=dict)
    _taken: set[int] = field(default_factory=set)
    #: The positions that each node has written.
    written: dict[str, range] = field(default_factory=dict)

    def number(self, ids: Numbering, node: str, position: int, *, anew: bool = False) -> int:
        """Say `anew` if an earlier message for this position has been discarded."""
        if anew or (node, position) not in self._numbers:
            number = ids.number_at(position)
            number = max(self._taken) + 1 if number in self._taken else number
            self._taken.add(number)
            self._numbers[node, position] = number
        return self._numbers[node, position]

    def settled(self, ids: Numbering, length: int, added: int) -> Numbering:
        """The numbering once that many messages have been added to a list of that length."""
        given = [self._numbers[n, at] for n in sorted(self.written) for at in self.written[n]]
        if len(given) != added or given == [ids.number_at(length + n) for n in range(added)]:
            return ids
        numbers = [*map(ids.number_at, range(length)), *given]
        return Numbering(ids.stem, numbers, max(self._taken) + 1)
