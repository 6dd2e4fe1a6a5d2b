"""Finds the first thing in which two traces differ."""

from __future__ import annotations

import json
from typing import Any

from flowc_parity.compare.findings import Finding, Kind
from flowc_parity.compare.trace import Fact, Phase, Trace
from flowc_parity.compare.values import masked, pretty, short_diff


def first_difference(left: Trace, right: Trace) -> Fact | None:
    """The earliest. Within one node's visit, that is by the order in which things happened."""
    differing = [fact for fact in left.facts | right.facts if left.seen(fact) != right.seen(fact)]
    if not differing:
        return None
    moment = min(fact.moment for fact in differing)
    candidates = [fact for fact in differing if fact.moment == moment]
    places = _places(left, moment)
    for fact, place in _places(right, moment).items():
        places[fact] = min(place, places.get(fact, place))
    return min(candidates, key=lambda fact: (places[fact], bool(fact.field), not left.seen(fact)))


def _places(trace: Trace, moment: tuple[Any, ...]) -> dict[Fact, int]:
    return {fact: n for n, fact in enumerate(f for f in trace.facts if f.moment == moment)}


def describe(
    fact: Fact, left: Trace, right: Trace, kind: Kind, who: str, names: tuple[str, str], advice: str
) -> Finding:
    """`who` is the subject of "differ in", and `names` head the diff."""
    old, new = (_text(trace.readable(fact)) for trace in (left, right))
    if old == new and not (left.conceals(fact) or right.conceals(fact)):  # do the types differ?
        old, new = (
            _text([masked(json.loads(value), trace.secrets) for value in trace.seen(fact)])
            for trace in (left, right)
        )
    diff = "The values are secret." if old == new else short_diff(names, old, new)
    return Finding(
        kind,
        f"{who} differ in {fact.subject}.",
        turn=left.numbered(fact.turn),
        step=fact.step - (fact.phase == Phase.END),
        node=fact.path or None,
        field=fact.field or None,
        diff=diff,
        advice=advice,
    )


def _text(values: list[Any]) -> str:
    return "\n".join(map(pretty, values)) or "(nothing)"
