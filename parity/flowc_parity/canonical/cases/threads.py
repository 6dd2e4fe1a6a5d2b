"""Threads, which carry some fields from one run to the next."""

from typing import Any

from flowc import Approve, Flow, ThreadBusy
from flowc_parity.canonical.expected import Refused, canceled, done, failed, gate, paused
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Cancel, Resume, Run, case


def chat(kit: Kit) -> Flow[Any]:
    """Replies to each message. The text of the input sends it through a gate or a failure first."""
    flow = kit.flow(
        "a; check broken -> reply -> END",
        check=node(pause=True),
        broken=kit.failing("broken"),
        reply=lambda s: {"out": f"re {s.out[-1]}", "total": 1},
    )
    flow.route("a", lambda s: s.text or "reply", ["reply", "check", "broken"])
    flow.remember = ["out"]
    return flow


def say(message: str, text: str = "", thread: str | None = "t1") -> Run:
    return Run({"out": [message], "text": text}, thread=thread)


def replied(*out: str) -> Any:
    return done("a | reply", out=list(out), total=1)


AT_THE_GATE = paused("a", gate("f:check:1"), out=["x", "re x", "y"], text="check")


@case(
    say("x"),
    replied("x", "re x"),
    say("other", thread="t2"),
    replied("other", "re other"),
    say("none", thread=None),
    replied("none", "re none"),
    say("y"),
    replied("x", "re x", "y", "re y"),
)
def only_remembered_fields_carry_over(kit: Kit) -> Flow[Any]:
    return chat(kit)


@case(
    say("x"),
    replied("x", "re x"),
    say("y", "check"),
    AT_THE_GATE,
    say("z"),
    Refused(ThreadBusy),
    Resume(Approve()),
    done("a | check | reply", out=["x", "re x", "y", "re y"], text="check", total=1),
    say("z"),
    replied("x", "re x", "y", "re y", "z", "re z"),
)
def a_pause_on_a_later_turn(kit: Kit) -> Flow[Any]:
    return chat(kit)


@case(
    say("x"),
    replied("x", "re x"),
    say("y", "broken"),
    failed("a", "node", "broken", out=["x", "re x", "y"], text="broken", also="broken"),
    say("z"),
    Refused(ThreadBusy),
    Cancel(),
    canceled("a", out=["x", "re x", "y"], text="broken", also="broken"),
    say("z"),
    replied("x", "re x", "y", "z", "re z"),
)
def a_canceled_turn_is_kept(kit: Kit) -> Flow[Any]:
    return chat(kit)
