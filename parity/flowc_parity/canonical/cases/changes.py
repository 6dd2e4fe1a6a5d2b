"""Resuming under a flow that has changed since the run paused."""

from typing import Any

from pydantic import BaseModel

from flowc import Approve, Flow
from flowc_parity.canonical.expected import Refused, done, gate, paused
from flowc_parity.canonical.kit import Kit, Logged, node
from flowc_parity.canonical.script import Resume, case


class Before(Logged):
    n: int = 0
    old: str = ""


class Smaller(Logged):
    n: int = 0


class Larger(Before):
    new: str = "default"


class Retyped(Logged):
    n: list[str] = []
    old: str = ""


def gated(kit: Kit, state: type[BaseModel] = Before, wiring: str = "a -> b -> END") -> Flow[Any]:
    if not kit.changed:
        state, wiring = Before, "a -> b -> END"
    return kit.flow(wiring, state, a={"n": 1}, **{"b": node(pause=True)} if "b" in wiring else {})


PAUSED = paused("a", gate("f:b:1"), n=1)
CHANGED, FORCED = Resume(Approve(), changed=True), Resume(Approve(), changed=True, force=True)


@case(PAUSED, CHANGED, done("a | b", n=2))
def a_new_body_is_no_change(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> END", Before, a={"n": 1}, b=node({"n": 2 if kit.changed else 0}, pause=True)
    )


@case(PAUSED, CHANGED, Refused(says="extra"), FORCED, done("a | b | extra", n=1))
def a_node_added(kit: Kit) -> Flow[Any]:
    return gated(kit, wiring="a -> b -> extra -> END")


@case(PAUSED, CHANGED, Refused(says="new"), FORCED, done("a | b", n=1, new="default"))
def a_field_added(kit: Kit) -> Flow[Any]:
    return gated(kit, Larger)


@case(PAUSED, CHANGED, Refused(says="old"), FORCED, done("a | b", n=1))
def a_field_removed(kit: Kit) -> Flow[Any]:
    return gated(kit, Smaller)


@case(PAUSED, FORCED, Refused(), Resume(Approve()), done("a | b", n=1))
def a_state_that_no_longer_fits(kit: Kit) -> Flow[Any]:
    return gated(kit, Retyped)


@case(PAUSED, FORCED, Refused(says="'b'"), Resume(Approve()), done("a | b", n=1))
def a_pending_node_removed(kit: Kit) -> Flow[Any]:
    return gated(kit, wiring="a -> c -> END")
