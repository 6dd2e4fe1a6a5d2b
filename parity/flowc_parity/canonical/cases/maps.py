"""Call and Map."""

import asyncio
from typing import Any

from flowc import (
    END,
    Call,
    Flow,
    ItemError,
    Map,
)
from flowc_parity.canonical.expected import done, failed
from flowc_parity.canonical.kit import Kit, Notes, node, until
from flowc_parity.canonical.script import Resume, Run, case


class Batch(Notes):
    errors: list[ItemError] = []


@case(Run({"n": 2}), done("(a) | (b)", n=20, out=[210], also="t(2) t(21)"))
def call(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")
    return kit.flow(
        "a -> b -> END",
        a=Call(t, into="n"),
        b=Call(t, args=lambda s: {"n": str(s.n + 1)}, into="out"),
    )


@case(failed("", "node", "a", ledger="t:invalid"))
def call_with_invalid_arguments(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=Call(kit.tool("t", retries=2), args=lambda s: {"n": "many"}))


@case(Run({"items": [1, 2, 3]}), done("(m)", items=[10, 20, 30], also="1 2 3"))
def map_keeps_item_order(kit: Kit) -> Flow[Any]:
    async def work(n: int) -> int:
        await until(lambda: n == 3 or kit.ran[str(n + 1)])
        kit.count(str(n))
        return n * 10

    return kit.flow("m -> END", m=Map("items", work, into="items"))


@case(Run({"items": [7]}), done("(m) | z", items=[]))
def empty_map(kit: Kit) -> Flow[Any]:
    return kit.flow("m -> z -> END", m=Map(lambda s: [], kit.tool("t"), into="items"))


@case(done("(m)", out=[10, 10, 20], also="t(1)*2 t(2)"))
def equal_items_each_run(kit: Kit) -> Flow[Any]:
    return kit.flow("m -> END", m=Map(lambda s: [1, 1, 2], kit.tool("t"), into="out"))


@case(done("(a) | (b)", items=[2, 2, 1], out=[[2, 2], [], [1]]))
def map_flattens_on_request(kit: Kit) -> Flow[Any]:
    def repeat(n: int) -> list[int]:
        return [n] * n

    return kit.flow(
        "a -> b -> END",
        a=Map(lambda s: [2, 0, 1], repeat, into="items", flatten=True),
        b=Map(lambda s: [2, 0, 1], repeat, into="out"),
    )


@case(Run({"n": 5}), done("(a) | (b) | (c)", n=5, out=[10, 30, 80], also="t(1) t(3) t(8)"))
def how_a_tool_gets_its_item(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")
    return kit.flow(
        "a -> b -> c -> END",
        a=Map(lambda s: [{"n": 1}], t, into="out"),
        b=Map(lambda s: [2], t, args=lambda n: {"n": n + 1}, into="out"),
        c=Map(lambda s: [3], t, args=lambda n, s: {"n": n + s.n}, into="out"),
    )


@case(Run({"n": 5}), done("(m)", n=5, total=3, out=[6, 7]))
def items_write_for_themselves(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "m -> END", m=Map(lambda s: [1, 2], lambda n, s, ctx: {"total": n, "out": n + s.n})
    )


@case(failed("", "merge_conflict", "m"))
def items_conflict(kit: Kit) -> Flow[Any]:
    return kit.flow("m -> END", m=Map(lambda s: [1, 2], lambda n: {"n": n}))


@case(done("a | (m) (p)", out=[10, 20, 30], also="t(1) t(2) t(3)"))
def parallel_maps_lose_nothing(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")
    return kit.flow(
        "a -> p m -> END",
        p=Map(lambda s: [3], t, into="out"),
        m=Map(lambda s: [1, 2], t, into="out"),
    )


@case(
    failed("", "node", "m", also="t(1) t(2) t(3) t(4)", says="t(2) broke"),
    Resume(),
    done("(m)", out=[10, 20, 30, 40], also="t(1) t(2)*2 t(3) t(4)*2"),
)
def failed_items_lose_no_finished_ones(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "m -> END",
        m=Map(lambda s: [1, 2, 3, 4], kit.tool("t", {2: 1, 4: 1}), into="out", concurrency=2),
    )


@case(
    done(
        "(m)",
        out=[10, 30],
        errors=[ItemError(index=1, kind="node", message="Broken: t(2) broke")],
        also="t(1) t(2) t(3)",
    )
)
def errors_are_collected(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "m -> END",
        Batch,
        m=Map(lambda s: [1, 2, 3], kit.tool("t", {2: 1}), into="out", errors_into="errors"),
    )


@case(done("(m)", out=[10, 20], also="t(1) t(2)*2"))
def a_maps_retry_repeats_only_failed_items(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "m -> END",
        m=node(Map(lambda s: [1, 2], kit.tool("t", {2: 1}), into="out"), retries=1, backoff=0),
    )


@case(done("(m) | peak", n=3))
def map_caps_its_items(kit: Kit) -> Flow[Any]:
    running: list[int] = [0]

    async def work(n: int) -> None:
        running.append(running[-1] + 1)
        await until(lambda: max(running) >= 3)
        await asyncio.sleep(0.005)
        running.append(running[-1] - 1)

    return kit.flow(
        "m -> peak -> END",
        m=Map(lambda s: range(7), work, concurrency=3),
        peak=lambda s: {"n": max(running)},
    )


@case(Run({"items": [1, 2]}), done("(m) | (m)", items=[100, 200], also="t(1) t(2) t(10) t(20)"))
def map_in_a_loop(kit: Kit) -> Flow[Any]:
    flow = kit.flow("m", m=Map("items", kit.tool("t"), into="items"))
    flow.route("m", lambda s: "m", ["m", END], max_loops=1, on_exhausted=END)
    return flow
