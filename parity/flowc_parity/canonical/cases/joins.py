"""When joins are released."""

from typing import Any

from flowc import END, Approve, Flow, Map
from flowc_parity.canonical.expected import done, gate, paused
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Resume, Run, case


@case(done("a | b c | d | j", out=[["a", "b", "c", "d"]]))
def join_of_uneven_branches(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> [j] -> END; a -> c -> d -> j", j=lambda s: {"out": [list(s.log)]})


@case(done("a | b c | d | (j) | z"))
def join_without_an_action(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> [j] -> z -> END; a -> c -> d -> j", j=None)


@case(done("a | b | j"))
def join_behind_an_untaken_branch(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a; b c -> [j] -> END")
    flow.route("a", lambda s: "b", ["b", "c"])
    return flow


@case(done("a | b c | j"))
def join_whose_other_branch_ends(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a -> b c; b -> [j] -> END")
    flow.route("c", lambda s: END, ["j", END])
    return flow


@case(done("s | a b c | j1 | m | j2"))
def chained_joins(kit: Kit) -> Flow[Any]:
    return kit.flow("s -> a b -> [j1] -> m -> [j2] -> END; s -> c -> j2")


@case(done("s | a b c d | j1 j2 | z"))
def unrelated_joins_run_together(kit: Kit) -> Flow[Any]:
    return kit.flow("s -> a b -> [j1] -> z -> END; s -> c d -> [j2] -> z")


@case(done("s | a b x | y | z | j"))
def join_waits_for_every_plain_node(kit: Kit) -> Flow[Any]:
    return kit.flow("s -> a b -> [j] -> END; s -> x -> y -> z -> END")


@case(done("j | b"))
def join_as_the_first_node(kit: Kit) -> Flow[Any]:
    return kit.flow("[j] -> b -> END")


@case(done("a | b c | d | j | a | b c | d | j"))
def join_in_a_loop(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a -> b -> [j]; a -> c -> d -> j")
    flow.route("j", lambda s: "a", ["a", END], max_loops=1, on_exhausted=END)
    return flow


@case(done("s | a b | a | a | j"))
def join_waits_for_a_looping_branch(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a b; b -> [j] -> END")
    flow.route("a", lambda s: "a", ["a", "j"], max_loops=2, on_exhausted="j")
    return flow


@case(done("s | a b c | j1 | j2 | s | a b c | j1 | j2"))
def chained_joins_in_a_loop(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a b -> [j1] -> [j2]; s -> c -> j2")
    flow.route("j2", lambda s: "s", ["s", END], max_loops=1, on_exhausted=END)
    return flow


@case(done("s | a | k | s | a | k | j"))
def join_waits_for_a_join_that_reaches_it_through_a_loop(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a -> [k]; s -> [j] -> END")
    flow.route("k", lambda s: "s", ["s", END], max_loops=1, on_exhausted=END)
    return flow


@case(
    Run({"items": [1, 2]}),
    done("a | (m) p | sum | j", items=[1, 2], out=[10, 20], total=31, n=31, also="t(1) t(2)"),
)
def join_of_a_map_and_a_plain_step(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> m -> sum -> [j] -> END; a -> p -> j",
        m=Map("items", kit.tool("t"), into="out"),
        sum=lambda s: {"total": sum(s.out)},
        p={"total": 1},
        j=lambda s: {"n": s.total},
    )


@case(paused("s | a b", gate("f:c:1")), Resume(Approve()), done("s | a b | c | j"))
def join_across_a_pause(kit: Kit) -> Flow[Any]:
    flow = kit.flow("s -> a -> [j] -> END; s -> b -> c", c=node(pause=True))
    flow.route("c", lambda s: END, ["j", END])  # so only the arrival before the pause leads to j
    return flow
