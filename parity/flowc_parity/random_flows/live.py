"""What a random flow's program is made of: its state, its bodies, and the check on a target."""

from __future__ import annotations

import asyncio
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Annotated, Any

from pydantic import BaseModel

from flowc import (
    ApprovalDenied,
    Clock,
    Context,
    Executor,
    Flow,
    FlowResult,
    ItemError,
    Merge,
    Reset,
    Tool,
)
from flowc.hosting.native import Inexpressible
from flowc.requests import reply_from_dict
from flowc_parity.canonical.exact import differences
from flowc_parity.canonical.expected import Pending, facts_of
from flowc_parity.canonical.kit import PATIENCE, Broken
from flowc_parity.clients import Client, closing, open_client, until_stopped
from flowc_parity.random_flows.spec import Work


class State(BaseModel):
    log: Annotated[list[str], Merge.append] = []
    total: Annotated[int, Merge.sum] = 0
    last: Annotated[str, Merge.last] = ""
    n: int = 0
    errors: Annotated[list[ItemError], Merge.append] = []


@dataclass
class Counts:
    """A run's `deps`: how often each visit, item and call has run, and has failed."""

    ran: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)


async def _tool(who: str, ctx: Context) -> str:
    ctx.deps.ran[f"{who}:tool"] += 1
    return "-called"


_FREE, _CONFIRMED = Tool(_tool, name="look"), Tool(_tool, name="pay", confirm=True)


def _begin(name: str, state: State, ctx: Context) -> str:
    ctx.deps.ran[ctx.id] += 1
    return f"{name}@{state.total},{state.n}"


def _end(work: Work, line: str, ctx: Context) -> str:
    if ctx.deps.failed[ctx.id] < work.fails:
        ctx.deps.failed[ctx.id] += 1
        raise Broken("on purpose")
    return line


async def _do(work: Work, name: str, state: State, ctx: Context) -> str:
    line = _begin(name, state, ctx)
    if work.call:
        try:
            line += await ctx.call(_FREE if work.call == "free" else _CONFIRMED, who=ctx.id)
        except ApprovalDenied:
            line += "-denied"
    if work.ask:
        line += f"-{await ctx.ask('How many?', int)}"
    return _end(work, line, ctx)


def body(**options: Any) -> Callable[[State, Context], Any]:
    """A node's function, from the fields of `Work`."""
    work = Work(**options)

    def writes(line: str, state: State, ctx: Context) -> dict[str, Any]:
        more: dict[str, dict[str, Any]] = {
            "sum": {"total": 1},
            "last": {"last": ctx.node},
            "replace": {"n": state.n + 1},
            "reset": {"total": Reset(7)},
        }
        return {"log": line, **more.get(work.writes, {})}

    def in_thread(state: State, ctx: Context) -> dict[str, Any]:
        return writes(_end(work, _begin(ctx.node, state, ctx), ctx), state, ctx)

    async def on_loop(state: State, ctx: Context) -> dict[str, Any]:
        return writes(await _do(work, ctx.node, state, ctx), state, ctx)

    return in_thread if work.sync and not (work.call or work.ask) else on_loop


def items(*works: Mapping[str, Any]) -> Callable[[int, State, Context], Any]:
    """A Map's worker, from the fields of `Work` for each index."""

    async def worker(index: int, state: State, ctx: Context) -> str:
        return await _do(Work(**works[index]), str(index), state, ctx)

    return worker


def pick(*picks: Any) -> Callable[[State], Any]:
    """A route's function, whose choice depends on its own node's writes."""
    return lambda state: picks[(state.total + len(state.log)) % len(picks)]


def summary(state: State) -> str:
    return f"({' '.join(state.log)})"


def _shuffling(seed: int) -> Executor:
    clock = Clock()
    clock.stagger = lambda id: asyncio.sleep(Random(f"{seed}:{id}").choice([0, 0.001, 0.003]))
    return Executor(clock=clock)


def _facts(result: FlowResult[State], counts: Counts) -> dict[str, Any]:
    facts = facts_of(result)
    return facts | {
        "error": result.error and (result.error.kind, result.error.path or None),
        "pending": {request.id: request.payload for request in facts["pending"]},
        "state": vars(result.state) | {"errors": [error.index for error in result.state.errors]},
        "ran": dict(sorted(counts.ran.items())),
    }


async def play(
    flow: Flow[State],
    target: str,
    turns: Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]],
    *,
    shuffle: int = 0,
    stored: bool = False,
    runner: bool = False,
    **options: Any,
) -> list[str]:
    """The differences in the first turn that has any. Raises `Inexpressible`."""
    flow.validate()
    counts, result, where = Counts(), None, ""
    options |= {"deps": counts, "executor": _shuffling(shuffle)}
    with tempfile.TemporaryDirectory(prefix="flowc-") as folder:
        options["store"] = str(Path(folder, "runs.db")) if stored else None
        numbered = list(enumerate(turns, 1))
        try:
            for part in [[turn] for turn in numbered] if stored else [numbered]:
                async with closing(open_client(flow, target, runner=runner, **options)) as client:
                    for number, (replies, expected) in part:
                        where = f"turn {number}: "
                        result = await _turn(client, result, replies)
                        if found := differences(expected, _facts(result, counts)):
                            return [where + line for line in found]
        except Inexpressible:
            raise
        except Exception as error:
            return [f"{where}raised {type(error).__name__}: {error}"]
    return []


async def _turn(
    client: Client, last: FlowResult[State] | None, replies: Mapping[str, Any]
) -> FlowResult[State]:
    async with asyncio.timeout(PATIENCE):
        if last is None:
            return await until_stopped(client.run())
        ids = {Pending.of(request).id: request.id for request in last.pending}
        answers = {ids[id]: reply_from_dict(reply) for id, reply in replies.items()}
        return await until_stopped(client.resume(last.run_id, answers))
