"""Chains, fan-out, concurrency, the step limit and awkward names."""

import asyncio
import threading
from typing import Any

from flowc import (
    END,
    Approve,
    Flow,
)
from flowc_parity.canonical.expected import done, failed, gate, paused
from flowc_parity.canonical.kit import PATIENCE, Kit, Notes, node, until
from flowc_parity.canonical.script import Resume, Run, case


@case(done("a"))
def single_node(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END")


@case(Run({"n": 1}), done("a | b | c", n=20, text="20"))
def chain(kit: Kit) -> Flow[Any]:
    async def b(s: Any) -> Any:
        return {"n": s.n * 10}

    return kit.flow(
        "a -> b -> c -> END", a=lambda s: {"n": s.n + 1}, b=b, c=lambda s: {"text": str(s.n)}
    )


@case(done("(a) | (b)", log=[]))
def nodes_that_write_nothing(kit: Kit) -> Flow[Any]:
    flow = Flow("f", Notes)
    flow.node("a", lambda s: None)
    flow.node("b", lambda s: {})
    flow.edge("a", "b")
    flow.edge("b", END)
    return flow


@case(done("a | b c d"))
def fan_out(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> d b c -> END")


@case(done("a | b c | d"))
def diamond_runs_its_last_node_once(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> d -> END")


@case(done("a | b c | n", n=5, out=[0]))
def siblings_see_the_same_state(kit: Kit) -> Flow[Any]:
    async def c(s: Any) -> Any:
        await until(lambda: kit.ran["b"])
        await asyncio.sleep(0.01)
        return {"out": s.n}

    return kit.flow("a -> b c -> n -> END", b={"n": 5}, c=c)


@case(done("a | b c | d | e"))
def a_branch_ends_while_another_goes_on(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END; a -> c -> d -> e -> END")


@case(done("a | fast slow | next", out=[["a", "fast", "slow"]]))
def a_fast_branch_waits_for_its_superstep(kit: Kit) -> Flow[Any]:
    async def slow(s: Any) -> Any:
        await asyncio.sleep(0.03)

    return kit.flow(
        "a -> fast -> next -> END; a -> slow -> END",
        slow=slow,
        next=lambda s: {"out": [list(s.log)]},
    )


@case(done("a | b x | c y | x | y"))
def repeat_runs_once_for_each_arrival(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> c -> x -> y -> END; a -> x", x=node(repeat=True), y=node(repeat=True)
    )


@case(done("a | b c d"))
def sync_siblings_run_at_once(kit: Kit) -> Flow[Any]:
    barrier = threading.Barrier(3, timeout=PATIENCE)

    def meet(s: Any) -> Any:
        barrier.wait()

    return kit.flow("a -> b c d -> END", b=meet, c=meet, d=meet)


@case(done("a | b c d e | peak", n=2), concurrency=2)
def concurrency_caps_siblings(kit: Kit) -> Flow[Any]:
    running: list[int] = [0]

    async def work(s: Any) -> Any:
        running.append(running[-1] + 1)
        await until(lambda: max(running) >= 2)
        await asyncio.sleep(0.01)
        running.append(running[-1] - 1)

    return kit.flow(
        "a -> b c d e -> peak -> END",
        b=work,
        c=work,
        d=work,
        e=work,
        peak=lambda s: {"n": max(running)},
    )


@case(done("a", text="injected"), deps={"client": "injected"})
def deps(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=lambda s, ctx: {"text": ctx.deps["client"]})


@case(done("a | b c | d"), max_steps=3)
def step_limit_met_exactly(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> d -> END")


@case(
    failed("a | b c", "step_limit", None),
    Resume(),
    failed("a | b c", "step_limit", None),
    max_steps=2,
)
def step_limit_keeps_the_partial_state(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> d -> END")


@case(
    paused("a", gate("f:b:1")), Resume(Approve()), failed("a | b", "step_limit", None), max_steps=2
)
def step_limit_counts_across_resumes(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> c -> END", b=node(pause=True))


@case(failed("a", "step_limit", None), max_steps=1)
def step_limit_comes_before_a_gate(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", b=node(pause=True))


@case(done("s | B _b a10 a2 b"))
def names_sort_as_text(kit: Kit) -> Flow[Any]:
    return kit.flow("s -> b a2 a10 _b B -> END")


@case(done("State | class def | None | lambda"))
def names_that_are_keywords(kit: Kit) -> Flow[Any]:
    return kit.flow("State -> class def -> None -> lambda -> END")


@case(done("log | n text | total", n=1, text="t"))
def names_of_fields(kit: Kit) -> Flow[Any]:
    return kit.flow("log -> n text -> total -> END", n={"n": 1}, text={"text": "t"})


@case(done("configurable | START user | __start__ | __end__x __interrupt__ | checkpoint_id"))
def names_that_engines_reserve(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "configurable -> START user -> __start__ -> __interrupt__ __end__x -> checkpoint_id -> END"
    )


@case(
    paused("_begin | FLOW graph | build", gate("f:_pause:1")),
    Resume(Approve()),
    done("_begin | FLOW graph | build | _commit _pause | define root_agent | f"),
)
def names_that_generated_code_uses(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "_begin -> FLOW graph -> build -> _commit _pause -> define root_agent -> f -> END",
        _pause=node(pause=True),
    )


@case(done("a | b"))
def labels_stay_text(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", a=node(label='"""\n{{ x }} \\'), b=node(label="検索 'é' #"))


WIDE = " ".join(f"b{number}" for number in range(10, 50))


@case(done(f"a | {WIDE} | j"))
def forty_siblings(kit: Kit) -> Flow[Any]:
    return kit.flow(f"a -> {WIDE} -> [j] -> END")
