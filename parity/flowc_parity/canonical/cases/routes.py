"""Routes: labels, what the function sees, and its mistakes."""

from typing import Any

from flowc import END, Flow
from flowc_parity.canonical.expected import done, failed
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Resume, Run, case


def picking(kit: Kit, pick: Any, *, many: bool = False, retries: int = 0) -> Flow[Any]:
    flow = kit.flow("a; b c -> END", a=node(retries=retries, backoff=0))
    flow.route("a", pick, ["b", "c", END], many=many)
    return flow


@case(Run({"text": "b"}), done("a | b", text="b"), Run({"text": "c"}), done("a | c", text="c"))
def route_by_name(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: s.text)


@case(done("a"))
def route_to_end(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: END)


@case(Run({"n": 1}), done("a | b", n=1), Run({"n": 2}), done("a | b", n=2), Run(), done("a"))
def route_by_label(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a; b -> END")
    flow.route("a", lambda s: ['no "way"', "b", "c"][s.n], {'no "way"': END, "b": "b", "c": "b"})
    return flow


@case(done("a | b c"))
def route_to_many(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: ["c", END, "b", "c"], many=True)


@case(done("s | a z | own", total=111))
def route_sees_its_own_writes_but_no_siblings(kit: Kit) -> Flow[Any]:
    flow = kit.flow(
        "s -> a z; z own other -> END", s={"total": 1}, a={"total": 10}, z={"total": 100}
    )
    flow.route("a", lambda s: "own" if s.total == 11 else "other", ["own", "other"])
    return flow


@case(done("s | a b | x"))
def two_routes_pick_one_node(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a b; x -> END")
    flow.route("a", lambda s: "x", ["x", END])
    flow.route("b", lambda s: "x", ["x", END])
    return flow


@case(failed("", "route", "a", also="a", says="nowhere"))
def unknown_label(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: "nowhere")


@case(failed("", "route", "a", also="a"))
def no_label(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: None)


@case(failed("", "route", "a", also="a"))
def a_list_without_many(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: ["b"])


@case(failed("", "route", "a", also="a"))
def an_empty_list(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: [], many=True)


@case(failed("", "route", "a", also="a"))
def a_route_that_raises_is_not_retried(kit: Kit) -> Flow[Any]:
    return picking(kit, lambda s: 1 / s.n, retries=2)


@case(failed("s", "route", "a", also="a z"), Resume(), done("s | a z | b", also="a", n=2))
def a_failed_route_runs_its_node_again(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a z; z b -> END", a=lambda s: {"n": kit.ran["a"]})
    flow.route("a", lambda s: "b" if s.n == 2 else "nowhere", ["b", END])
    return flow
