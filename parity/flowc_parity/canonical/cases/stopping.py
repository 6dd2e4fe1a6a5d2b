"""Cancellation and SIGKILL keep what had finished, and start nothing more."""

from typing import Any

from flowc import END, UNBOUNDED, Approve, Context, Flow, Map, SubFlow
from flowc_parity.canonical.expected import canceled, done, gate, paused
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Cancel, Resume, Run, case


def hanging(kit: Kit, *after: str) -> Any:
    async def body(s: Any) -> Any:
        await kit.hang(*after)

    return body


def among_siblings(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> d -> END", b={"total": 1}, c=hanging(kit, "b"))


def inside_a_map(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def work(n: int, s: Any, ctx: Context) -> Any:
        kit.count(str(n))
        result = await ctx.call(t, n=n)
        if n == 2:
            await kit.hang()
        return result

    return kit.flow("a -> m -> END", m=Map(lambda s: [1, 2, 3], work, into="out", concurrency=1))


SIBLINGS_STOPPED = canceled("a", also="b c")
SIBLINGS_DONE = done("a | b c | d", total=1, also="c")
MAP_DONE = done("a | (m)", out=[10, 20, 30], also="1 2*2 3 t(1) t(2) t(3)")


@case(Run(stop="cancel"), SIBLINGS_STOPPED, Resume(), SIBLINGS_DONE)
def canceled_among_siblings(kit: Kit) -> Flow[Any]:
    return among_siblings(kit)


@case(Run(stop="interrupt"), SIBLINGS_STOPPED, Resume(), SIBLINGS_DONE)
def interrupted_among_siblings(kit: Kit) -> Flow[Any]:
    return among_siblings(kit)


@case(Run(stop="cancel"), canceled("a", also="1 2 t(1) t(2)"), Resume(), MAP_DONE)
def canceled_inside_a_map(kit: Kit) -> Flow[Any]:
    return inside_a_map(kit)


@case(Run(stop="cancel"), canceled("", also="a"))
def cancellation_is_not_retried(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", a=node(hanging(kit), retries=3, backoff=0))


@case(
    paused("a", gate("f:b:1")),
    Cancel(),
    canceled("a"),
    Resume(),
    paused("a", gate("f:b:1")),
    Resume(Approve()),
    done("a | b"),
)
def canceled_while_paused(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", b=node(pause=True))


@case(done("a"), Cancel(), done("a"))
def a_finished_run_stays_finished(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END")


@case(Run(stop="disconnect"), canceled("a", also="k*2"))
def a_reader_who_leaves_stops_a_looping_subflow(kit: Kit) -> Flow[Any]:
    async def k(s: Any) -> Any:
        if s.log:
            await kit.hang()

    child = kit.flow("child: k", k=k)
    child.route("k", lambda s: "k", ["k", END], max_loops=UNBOUNDED)
    return kit.flow("a -> sub -> END", sub=SubFlow(child, input=lambda s: {}))


@case(Run({"n": 1}, stop="kill"), Resume(), done("a | b", n=1, also="a"))
def killed_in_the_first_node(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", a=hanging(kit))


@case(Run(stop="kill"), Resume(), done("s | a b | c d | j", total=2, also="d"))
def killed_before_a_join(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "s -> a -> [j] -> END; s -> b -> c d -> j",
        a={"total": 1},
        c={"total": 1},
        d=hanging(kit, "c"),
    )


@case(Run(stop="kill"), Resume(), MAP_DONE)
def killed_inside_a_map(kit: Kit) -> Flow[Any]:
    return inside_a_map(kit)
