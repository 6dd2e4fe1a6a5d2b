"""Gates: approval, edits, denial, and resumes that are refused."""

from typing import Any

from flowc import END, Answer, Approve, Deny, Executor, Flow
from flowc_parity.canonical.expected import Refused, denied, done, failed, gate, paused
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Resume, Run, case


def gated(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", b=node(lambda s: {"text": f"saw {s.n}"}, pause=True))


def two_gates(kit: Kit) -> Flow[Any]:
    def see(s: Any) -> Any:
        return {"out": (s.n, s.text)}

    return kit.flow("a -> b c d -> END", b=node(see, pause=True), c=node(see, pause=True), d=see)


AT_B = paused("a", gate("f:b:1"))
AT_BOTH = paused("a", gate("f:b:1"), gate("f:c:1"))
APPROVED = done("a | b", text="saw 0")


@case(AT_B, Resume(Approve()), APPROVED)
def approved(kit: Kit) -> Flow[Any]:
    return gated(kit)


@case(
    AT_B,
    Resume(Approve(edit={"n": "7", "log": ["edited"]}), checkpoint=True),
    done("a | b", n=7, text="saw 7", log=["edited", "b"]),
)
def an_edit_sets_fields_outright(kit: Kit) -> Flow[Any]:
    return gated(kit)


@case(
    AT_B,
    Resume(Deny(reason="too risky")),
    denied("a", says="too risky"),
    Resume(Approve(), turn=0),
    Refused(),
)
def denied_for_good(kit: Kit) -> Flow[Any]:
    return gated(kit)


@case(AT_B, Resume(), AT_B, Resume(Approve()), APPROVED)
def silence_never_approves(kit: Kit) -> Flow[Any]:
    return gated(kit)


@case(
    Run({"n": 3}),
    paused("", gate("f:a:1", {"amount": 3, "to": ("x",)}), n=3),
    Resume(Approve()),
    done("a", n=3),
)
def gate_with_a_payload_on_the_first_node(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=node(pause=lambda s: {"amount": s.n, "to": ("x",)}))


@case(failed("a", "node", "b"))
def a_payload_that_raises(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", b=node(pause=lambda s: 1 / s.n))


@case(
    AT_BOTH,
    Resume(Approve(edit={"n": 1}), Approve(edit={"text": "x"})),
    done("a | b c d", n=1, text="x", out=[(1, "x")] * 3),
)
def siblings_wait_and_see_every_edit(kit: Kit) -> Flow[Any]:
    return two_gates(kit)


@case(
    AT_BOTH,
    Resume(None, Approve(edit={"n": 1})),
    paused("a", gate("f:b:1")),
    Resume(Approve()),
    done("a | b c d", n=1, out=[(1, "")] * 3),
)
def gates_answered_one_at_a_time(kit: Kit) -> Flow[Any]:
    return two_gates(kit)


@case(AT_BOTH, Resume(None, Deny()), denied("a"))
def one_denial_ends_the_run_at_once(kit: Kit) -> Flow[Any]:
    return two_gates(kit)


@case(
    AT_BOTH, Resume(Approve(edit={"n": 1})), paused("a", gate("f:c:1")), Resume(Deny()), denied("a")
)
def a_denial_applies_no_edit(kit: Kit) -> Flow[Any]:
    return two_gates(kit)


@case(
    paused("", gate("f:a:1", 0)),
    Resume(Approve()),
    paused("a", gate("f:a:2", 1), total=1),
    Resume(Approve(edit={"total": 10})),
    paused("a | a", gate("f:a:3", 11), total=11),
    Resume(Approve()),
    done("a | a | a", total=12),
)
def a_gate_in_a_loop_asks_each_time(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a", a=node({"total": 1}, pause=lambda s: s.total))
    flow.route("a", lambda s: "a", ["a", END], max_loops=2, on_exhausted=END)
    return flow


@case(
    paused("s | a b | c", gate("f:j:1")),
    Resume(Approve(edit={"text": "z"})),
    done("s | a b | c | (j) | z", text="z"),
)
def a_gated_join_routes_on_the_edit(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a -> [j]; s -> b -> c -> j; z -> END", j=node(None, pause=True))
    flow.route("j", lambda s: s.text or END, ["z", END])
    return flow


@case(
    AT_B,
    Resume(Approve(edit={"n": 1})),
    failed("a", "node", "b", also="b c", n=1),
    Resume(),
    done("a | b c", also="b", n=1),
)
def an_approval_stands_after_a_failure(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b=node(kit.failing("b"), pause=True))


@case(done("a | b", n=4, text="saw 4", also="node:f.b"))
def an_approval_port_answers(kit: Kit) -> Flow[Any]:
    def port(request: Any) -> Approve:
        kit.count(request.tool)
        return Approve(edit={"n": 4})

    kit.options["executor"] = Executor(approval=port)
    return gated(kit)


@case(
    AT_B,
    Resume(Approve(), by_id={"f:x:1:gate": Approve()}),
    Refused(says="f:x:1:gate"),
    Resume(Answer(True)),
    Refused(),
    Resume(Approve(edit={"n": "many"})),
    Refused(),
    Resume(Approve(edit={"m": 1})),
    Refused(),
    Resume(Approve(), checkpoint=True),
    APPROVED,
)
def bad_answers_are_refused(kit: Kit) -> Flow[Any]:
    return gated(kit)


@case(
    AT_BOTH,
    Resume(Approve(edit={"n": 1}), Approve(edit={"n": 2})),
    Refused(),
    Resume(Approve(edit={"n": 1})),
    paused("a", gate("f:c:1")),
    Resume(Approve(edit={"n": 2})),
    Refused(),
    Resume(Approve()),
    done("a | b c d", n=1, out=[(1, "")] * 3),
)
def conflicting_edits_are_refused(kit: Kit) -> Flow[Any]:
    return two_gates(kit)


@case(
    AT_B,
    Resume(Approve(), checkpoint=True),
    APPROVED,
    Resume(Deny(), turn=0, checkpoint=True),
    Refused(),
    Resume(),
    Refused(),
)
def one_pause_is_answered_once(kit: Kit) -> Flow[Any]:
    return gated(kit)


@case(
    AT_BOTH,
    Resume(Approve()),
    paused("a", gate("f:c:1")),
    Resume(Deny(), turn=0),
    Refused(),
    Resume(None, Approve(), turn=0, checkpoint=True),
    Refused(),
    Resume(None, Approve(), turn=0),
    done("a | b c d", out=[(0, "")] * 3),
)
def second_answers_and_stale_checkpoints_are_refused(kit: Kit) -> Flow[Any]:
    return two_gates(kit)
