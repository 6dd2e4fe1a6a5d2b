"""Failures and resuming them, retries and timeouts."""

import asyncio
import time
from typing import Any

from flowc import (
    Flow,
)
from flowc_parity.canonical.expected import done, failed
from flowc_parity.canonical.kit import PATIENCE, Kit, node, until
from flowc_parity.canonical.script import Resume, Run, case


async def forever(s: Any) -> Any:
    await asyncio.sleep(PATIENCE)


@case(
    failed("a", "node", "b", also="b", n=1, says="b broke"),
    Resume(),
    done("a | b | c", also="b", n=1),
)
def a_failed_node_runs_again(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> c -> END", a={"n": 1}, b=kit.failing("b"))


@case(
    Run({"n": 1}),
    failed("", "node", "a", also="a", n=1),
    Resume(),
    failed("", "node", "a", also="a*2", n=1),
    Resume(checkpoint=True),
    done("a", also="a*2", n=1),
)
def the_first_node_fails_twice(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=kit.failing("a", 2))


@case(failed("a", "node", "c", also="b c d"), Resume(), done("a | b c d | e", also="c", total=3))
def siblings_finish_and_are_kept(kit: Kit) -> Flow[Any]:
    async def slow(s: Any) -> Any:
        await until(lambda: kit.ran["c"])
        await asyncio.sleep(0.02)
        return {"total": 2}

    return kit.flow("a -> b c d -> e -> END", b={"total": 1}, c=kit.failing("c"), d=slow)


@case(
    failed("a", "node", "b", also="b c"),
    Resume(),
    failed("a", "node", "c", also="b*2 c*2"),
    Resume(),
    done("a | b c", also="b c*2"),
)
def the_error_is_the_first_by_name(kit: Kit) -> Flow[Any]:
    async def late(s: Any) -> Any:
        await asyncio.sleep(0.02)
        kit.failing("b")(s)

    return kit.flow("a -> b c -> END", b=late, c=kit.failing("c", 2))


@case(failed("a", "invalid_update", "b", also="b c"))
def an_invalid_write_fails_like_any_sibling(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b={"n": "many"}, c=kit.failing("c"))


@case(
    failed("a", "node", "d", also="b c d"),
    Resume(),
    failed("a", "merge_conflict", "c", also="b c d*2"),
)
def a_failure_comes_before_a_conflict(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c d -> END", b={"n": 1}, c={"n": 2}, d=kit.failing("d"))


@case(failed("s | a b", "node", "c", also="c"), Resume(), done("s | a b | c | j", also="c"))
def a_join_stays_pending_over_a_failure(kit: Kit) -> Flow[Any]:
    return kit.flow("s -> a -> [j] -> END; s -> b -> c -> j", c=kit.failing("c"))


@case(failed("", "node", "a", also="a"))
def a_node_that_raises_cancelled_error_fails(kit: Kit) -> Flow[Any]:
    async def a(s: Any) -> Any:
        raise asyncio.CancelledError

    return kit.flow("a -> END", a=a)


@case(done("a", also="a*2"))
def retries_succeed(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=node(kit.failing("a", 2), retries=2, backoff=0))


@case(failed("", "node", "a", also="a*2"), Resume(), done("a", also="a*3"))
def retries_run_out_and_start_afresh(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=node(kit.failing("a", 3), retries=1, backoff=0))


@case(done("a | b c", also="b*4"))
def every_kind_of_error_is_retried(kit: Kit) -> Flow[Any]:
    errors = [ValueError, RuntimeError, OSError, TimeoutError]

    async def b(s: Any) -> Any:
        if errors[kit.ran["b"] - 1 :]:
            raise errors[kit.ran["b"] - 1]

    return kit.flow("a -> b c -> END", b=node(b, retries=4, backoff=0))


@case(failed("", "timeout", "a", also="a"))
def timeout(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=node(forever, timeout=0.05))


@case(failed("", "timeout", "a", also="a"))
def timeout_of_a_sync_node(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=node(lambda s: time.sleep(1.5), timeout=0.5))


@case(done("a | b c", also="b"))
def a_timeout_is_retried(kit: Kit) -> Flow[Any]:
    async def b(s: Any) -> Any:
        if kit.ran["b"] == 1:
            await forever(s)

    return kit.flow("a -> b c -> END", b=node(b, timeout=0.05, retries=1, backoff=0))


@case(failed("", "node", "a", also="a"))
def a_nodes_own_timeout_error_is_an_ordinary_failure(kit: Kit) -> Flow[Any]:
    async def a(s: Any) -> Any:
        raise TimeoutError("the remote end is slow")

    return kit.flow("a -> END", a=node(a, timeout=PATIENCE))
