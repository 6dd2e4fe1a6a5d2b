"""Reads where a node leads from the edges that follow it.

Generated code is read this way when it is imported. The generator reads its own edges the same
way, and spells an exit out only where they do not say it exactly.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from flowc.engine import END

#: By each edge's route, the flow's nodes that it starts. The end has none, and the stepper None.
Leads = Mapping[str, Sequence[str] | None]
#: The route to the end, unless the flow has a label of its own for that.
TO_THE_END = "_end"


def read_to(leads: Leads) -> tuple[str, ...] | None:
    """The targets of a node without a route, if the edges name them."""
    first, *others = leads.values() or [()]
    return None if others or first is None else tuple(first) or (END,)


def read_targets(leads: Leads, on_exhausted: str | None) -> dict[str, str] | None:
    """The targets of a route by their labels, if each edge leads to one node."""
    targets = {}
    for route, nodes in (leads or {TO_THE_END: ()}).items():
        if nodes is None or len(nodes) > 1:
            return None
        target = nodes[0] if nodes else END
        label = END if route == TO_THE_END and not nodes else route
        if not label == target == on_exhausted:  # that edge is the loop limit's alone
            targets[label] = target
    return targets or None
