"""Finds the first thing in which two traces differ."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from flowc_parity.findings import Finding, Kind
from flowc_parity.trace import Fact, Trace
from flowc_parity.values import masked, pretty, readable, short_diff


def first_difference(left: Trace, right: Trace) -> Fact | None:
    """By turn, step, phase and node; within a node, in the order in which it happened."""
    differing = [fact for fact in left.facts | right.facts if left.seen(fact) != right.seen(fact)]
    if not differing:
        return None
    visit = min(fact[:4] for fact in differing)
    candidates = [fact for fact in differing if fact[:4] == visit]
    places = _places(left, visit)
    for fact, place in _places(right, visit).items():
        places[fact] = min(place, places.get(fact, place))
    return min(candidates, key=lambda fact: (places[fact], bool(fact.field), not left.seen(fact)))


def _places(trace: Trace, visit: tuple[Any, ...]) -> dict[Fact, int]:
    return {fact: n for n, fact in enumerate(f for f in trace.facts if f[:4] == visit)}


def describe(
    fact: Fact, left: Trace, right: Trace, kind: Kind, who: str, names: tuple[str, str], advice: str
) -> Finding:
    """`who` is the subject of "differ in", and `names` head the diff."""
    diff = "The values are secret."
    for show in (readable, masked):  # the second has the types, if only those differ
        old, new = (_text(trace.seen(fact), show) for trace in (left, right))
        if old != new:
            diff = short_diff(names, old, new)
            break
    return Finding(
        kind,
        f"{who} differ in {fact.subject}.",
        turn=left.numbered(fact.turn),
        step=fact.step,
        node=fact.path or None,
        field=fact.field or None,
        diff=diff,
        advice=advice,
    )


def _text(values: list[str], show: Callable[[Any], Any]) -> str:
    return "\n".join(pretty(show(json.loads(value))) for value in values) or "(nothing)"
