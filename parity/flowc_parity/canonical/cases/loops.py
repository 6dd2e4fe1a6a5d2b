"""Loop counts, their caps, and when they start afresh."""

from typing import Any

from flowc import END, UNBOUNDED, Flow, Reset
from flowc_parity.canonical.expected import done, failed
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Run, case


def looping(kit: Kit, pick: Any, **options: Any) -> Flow[Any]:
    flow = kit.flow("a; z -> END", a={"total": 1})
    flow.route("a", pick, ["a", "z"], **options)
    return flow


@case(done("a | a | z", total=2))
def natural_exit(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a" if s.total < 2 else "z", max_loops=5)


@case(done("a | a | a | a | z", total=4))
def natural_exit_at_the_cap(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a" if s.total < 4 else "z", max_loops=3)


@case(done("a | a | a | a | z", total=4))
def exhausted(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a", max_loops=3, on_exhausted="z")


@case(done("a | a | give_up"))
def exhausted_to_a_node_of_its_own(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a; give_up -> END")
    flow.route("a", lambda s: "a", ["a", END], max_loops=1, on_exhausted="give_up")
    return flow


@case(done("a | z", total=1))
def no_loops_allowed(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a", max_loops=0, on_exhausted="z")


@case(failed("a | a", "loop_limit", "a", also="a", total=2))
def exhausted_with_nowhere_to_go(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a", max_loops=2)


@case(Run({"n": 2}), done("a | a | a | z", n=2, total=3))
def cap_from_the_state(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a", max_loops=lambda s: s.n, on_exhausted="z")


@case(done("a | " * 40 + "z", total=40))
def unbounded_past_an_engines_own_limit(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a" if s.total < 40 else "z", max_loops=UNBOUNDED)


@case(failed("a | a | a", "step_limit", None, total=3), max_steps=3)
def unbounded_until_the_step_limit(kit: Kit) -> Flow[Any]:
    return looping(kit, lambda s: "a", max_loops=UNBOUNDED)


@case(done("o | i | i | e | o | i | i | e | o | i | i | e"))
def an_inner_loop_starts_afresh(kit: Kit) -> Flow[Any]:
    flow = kit.flow("o -> i; e")
    flow.route("i", lambda s: "i", ["i", "e"], max_loops=1, loop=["i"], on_exhausted="e")
    flow.route("e", lambda s: "o", ["o", END], max_loops=2, on_exhausted=END)
    return flow


@case(done("a | b | a | b | c | b | a | b | c"))
def overlapping_loops_end(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a -> b; c")
    flow.route("b", lambda s: "a", ["a", "c"], max_loops=1, loop=["a"], on_exhausted="c")
    flow.route("c", lambda s: "b", ["b", END], max_loops=1, on_exhausted=END)
    return flow


@case(done("a | a | b | b | b"))
def loops_in_a_row_count_apart(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a; b")
    flow.route("a", lambda s: "a", ["a", "b"], max_loops=1, on_exhausted="b")
    flow.route("b", lambda s: "b", ["b", END], max_loops=2, on_exhausted=END)
    return flow


@case(done("s | a b | a b | b | b | j"))
def parallel_loops_count_apart(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a b; [j] -> END")
    flow.route("a", lambda s: "a", ["a", "j"], max_loops=1, on_exhausted="j")
    flow.route("b", lambda s: "b", ["b", "j"], max_loops=3, on_exhausted="j")
    return flow


@case(done("r | a b | r | a b | r | z"))
def a_pick_of_two_loop_edges_counts_once(kit: Kit) -> Flow[Any]:
    flow = kit.flow("r; a b -> r; z -> END")
    flow.route(
        "r",
        lambda s: ["a", "b"],
        ["a", "b", "z"],
        many=True,
        max_loops=2,
        loop=["a", "b"],
        on_exhausted="z",
    )
    return flow


@case(done("a | a x | x z"))
def only_the_loop_edges_give_way(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a; x z -> END", x=node(repeat=True), z=node(repeat=True))
    flow.route("a", lambda s: ["a", "x"], ["a", "x"], many=True, max_loops=1, on_exhausted="z")
    return flow


@case(done("a | b | a | b", out=[3], total=2))
def a_scratch_list_is_emptied_each_round(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a -> b", a={"out": Reset([])}, b=lambda s: {"out": len(s.log), "total": 1})
    flow.route("b", lambda s: "a", ["a", END], max_loops=1, on_exhausted=END)
    return flow
