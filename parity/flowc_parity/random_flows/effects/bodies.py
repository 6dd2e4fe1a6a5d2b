"""Makes a trial's flow. Every tool returns its idempotency key, and notes its effect in the diary.

Each call is given a digest of all that its branch has seen, so a value that reaches the wrong
branch, or changes on a replay, also makes a later call again.
"""

from __future__ import annotations

import asyncio
import json
import random
import threading
import time
import uuid
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel

from flowc import (
    END,
    Context,
    Executor,
    Flow,
    Map,
    Merge,
    ModelError,
    ScriptedModel,
    SubFlow,
    Tool,
    ToolCall,
    ToolRequest,
    generate,
)
from flowc_parity.canonical.kit import Broken
from flowc_parity.random_flows.effects.diary import Diary
from flowc_parity.random_flows.effects.trials import Manner, Node, Step, Trial, steps_in

#: In seconds: how long `wait_for` and a tool's own timeout wait, and how long a slow tool takes.
_SHORT, _SLOW = 0.01, 0.04
_ITEMS = ("x", "y")


class State(BaseModel):
    diary: str
    log: Annotated[list[str], Merge.append] = []


def _effect(diary: str, label: str, ctx: Context) -> str:
    Diary.at(diary).note("effect", label, ctx.idempotency_key)
    return ctx.idempotency_key


async def _jitter() -> None:
    """Unseeded, so that the branches overtake each other differently each time that they run."""
    await asyncio.sleep(random.choice([0, 0, 0.001, 0.003]))


async def _pay(diary: str, label: str, note: str, ctx: Context) -> str:
    await _jitter()
    return _effect(diary, label, ctx)


def _pay_in_thread(diary: str, label: str, note: str, ctx: Context) -> str:
    return _effect(diary, label, ctx)


def _pay_slowly(diary: str, label: str, note: str, ctx: Context) -> str:
    (threads := Diary.at(diary).threads).append(label)
    try:
        time.sleep(_SLOW)
        return _effect(diary, label, ctx)
    finally:
        # Later, as its result has yet to be stored, in a folder that is removed after the trial.
        threading.Timer(_SLOW, threads.remove, [label]).start()


async def _pay_unless_first(diary: str, label: str, note: str, ctx: Context) -> str:
    await _jitter()
    if Diary.at(diary).breaks_now(label):
        raise Broken("The service is down.")
    return _effect(diary, label, ctx)


async def _ticket(ctx: Context) -> str:
    await _jitter()
    return _effect(ctx.frame.state.view.diary, "ticket", ctx)


async def _hang(**_: str) -> None:
    await asyncio.Event().wait()


async def _refuse(label: str) -> None:
    await _jitter()
    raise ConnectionError(label)


def _audit(call: ToolCall, result: Any) -> None:
    if call.name == "pay_hooked" and Diary.at(call.args["diary"]).breaks_now(call.args["label"]):
        raise Broken("The audit log is down.")


_PAY: dict[Manner, Tool[..., Any]] = {
    "": Tool(_pay, name="pay"),
    "sync": Tool(_pay_in_thread, name="pay_sync"),
    "slow": Tool(_pay_slowly, name="pay_slow"),
    "timeout": Tool(_pay_slowly, name="pay_timeout", timeout=_SHORT, retries=99, backoff=0),
    "approved": Tool(_pay, name="pay_approved", confirm=True),
    "hooked": Tool(_pay, name="pay_hooked"),
}
_FLAKY, _TICKET = Tool(_pay_unless_first), Tool(_ticket)
_HANG, _REFUSE = Tool(_hang), Tool(_refuse)
EXECUTOR = Executor(after_tool=_audit)


@cache
def _described(edition: int) -> list[Tool[..., Any]]:
    return [replace(tool, description=f"Edition {edition}.") for tool in _PAY.values()]


@dataclass
class _Branch:
    ctx: Context
    diary: Diary
    #: Goes before each label, to tell a Map's items apart.
    item: str
    #: The version of the prompts, which are edited at each stop.
    edition: int
    seen: int = 0

    async def run(self, body: tuple[Step, ...]) -> int:
        for step in body:
            await getattr(self, step.kind)(step, f"{self.item}{step.label}")
        return self.seen

    def see(self, label: str, value: object) -> None:
        self.diary.note("seen", label, value)
        self.seen = zlib.crc32(f"{self.seen} {value}".encode())

    def call(self, tool: Tool[..., Any], label: str) -> Awaitable[str]:
        return self.ctx.call(tool, diary=self.diary.path, label=label, note=str(self.seen))

    async def pay(self, step: Step, label: str) -> None:
        self.see(label, await self.call(_PAY[step.manner], label))

    async def ticket(self, step: Step, label: str) -> None:
        self.see(label, await self.ctx.call(_TICKET))

    async def once(self, step: Step, label: str) -> None:
        self.see(label, await self.ctx.once("ref", lambda: uuid.uuid4().hex))

    async def ask(self, step: Step, label: str) -> None:
        self.see(label, await self.ctx.ask("Which?"))

    async def sleep(self, step: Step, label: str) -> None:
        await _jitter()

    async def flaky(self, step: Step, label: str) -> None:
        self.see(label, await self.call(_FLAKY, label))

    async def fallback(self, step: Step, label: str) -> None:
        try:
            paid = await self.call(_FLAKY, f"{label}?")
        except Broken:
            paid = await self.call(_PAY["sync"], f"{label}?")
        self.see(label, paid)

    async def wait_for(self, step: Step, label: str) -> None:
        tool: Tool[..., Any] = _PAY["slow"] if step.manner else _HANG
        try:
            paid = await asyncio.wait_for(self.call(tool, f"{label}slow"), _SHORT)
        except TimeoutError:
            paid = await self.call(_PAY[""], f"{label}instead")
        self.see(label, paid)

    async def fail(self, step: Step, label: str) -> None:
        if self.diary.breaks_now(label):
            raise Broken("The node broke.")

    async def gather(self, step: Step, label: str) -> None:
        self.see(label, sum(await asyncio.gather(*(replace(self).run(p) for p in step.parts))))

    async def completed(self, step: Step, label: str) -> None:
        async def run(part: tuple[Step, ...]) -> int | Exception:
            try:
                return await replace(self).run(part)
            except Exception as error:  # or asyncio would log it, once another has failed the node
                return error

        total = 0
        for task in asyncio.as_completed([run(part) for part in step.parts]):
            if isinstance(ending := await task, Exception):
                raise ending
            total += ending
        self.see(label, total)

    async def pool(self, step: Step, label: str) -> None:
        async def work() -> int:
            total = 0
            while jobs:
                total += await replace(self).run(jobs.pop())
                await _jitter()
            return total

        jobs = list(step.parts)
        self.see(label, sum(await asyncio.gather(work(), work())))

    async def limited(self, step: Step, label: str) -> None:
        async def in_turn(part: tuple[Step, ...]) -> int:
            await _jitter()
            async with limit:
                return await replace(self).run(part)

        limit = asyncio.Semaphore(len(step.parts) - 1 or 1)
        self.see(label, sum(await asyncio.gather(*map(in_turn, step.parts))))

    async def group(self, step: Step, label: str) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(replace(self).run(part)) for part in step.parts]
        self.see(label, sum(task.result() for task in tasks))

    async def race(self, step: Step, label: str) -> None:
        async def run(index: int) -> None:
            await replace(self).run(step.parts[index])
            ended.append(str(index))

        ended: list[str] = []
        await asyncio.gather(*map(run, range(len(step.parts))))
        self.see(label, "".join(ended))

    async def doomed_group(self, step: Step, label: str) -> None:
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(self.ctx.call(_REFUSE, label=label))
                beside: Any = self.call(_PAY["slow"] if step.manner else _HANG, f"{label}slow")
                group.create_task(beside)

    async def nested(self, step: Step, label: str) -> None:
        async def errand(label: str, ctx: Context) -> int:
            return await replace(self, ctx=ctx).run(step.parts[0])

        self.see(label, await self.ctx.call(errand, label=label))

    async def agent(self, step: Step, label: str) -> None:
        def script(request: Any) -> Any:
            results = [m["content"] for m in request.messages if m["role"] == "tool"]
            for call, result in zip(steps_in(sum(step.parts, ())), results, strict=False):
                self.diary.note("seen", f"{self.item}{call.label}", result.replace(" ", "_"))
            turn = sum(message["role"] == "assistant" for message in request.messages)
            if turn and step.manner and self.diary.breaks_now(f"{label}.{turn}"):
                return ModelError("The model is down.")
            words = {"diary": self.diary.path, "note": f"wording {random.random()}"}
            return [
                ToolRequest(
                    _PAY[c.manner].name, json.dumps(words | {"label": f"{self.item}{c.label}"})
                )
                for c in (step.parts[turn] if turn < len(step.parts) else ())
            ] or "Done."

        model, prompt = ScriptedModel(script, retries=0), f"Pay. (Edition {self.edition})"
        await generate(self.ctx, model, prompt, tools=_described(self.edition))


def build(trial: Trial, edition: int, timeout: float) -> Flow[State]:
    flow = Flow("effects", State)
    flow.node("start", lambda state: None)
    names = [["start"], *node_names(trial), [END]]
    for nodes, step_names in zip(trial.supersteps, names[1:], strict=False):
        for node, name in zip(nodes, step_names, strict=True):
            limit = timeout if node.has_timeout else None
            flow.join(
                name, _action(node, name, edition), retries=node.retries, backoff=0, timeout=limit
            )
    for sources, targets in pairwise(names):
        flow.edge(sources, targets)
    return flow


def node_names(trial: Trial) -> list[list[str]]:
    return [[f"n{s}{n}" for n in range(len(nodes))] for s, nodes in enumerate(trial.supersteps)]


def undisturbed(trial: Trial) -> Iterator[str]:
    """The label of each effect that every run must have, by the trial alone. Tickets share one."""
    for node in (node for nodes in trial.supersteps for node in nodes):
        for item in _ITEMS if node.within == "map" else [""]:
            for step in steps_in(node.body):
                if step.kind in ("pay", "flaky", "fallback"):
                    yield f"{item}{step.label}{'?' * (step.kind == 'fallback')}"
                elif step.kind == "ticket":
                    yield "ticket"


def _action(node: Node, name: str, edition: int) -> Callable[..., Any] | Map | SubFlow:
    async def work(item: str, state: State, ctx: Context) -> dict[str, Any]:
        await _Branch(ctx, Diary.at(state.diary), item, edition).run(node.body)
        return {"log": name} if item in ("", _ITEMS[0]) else {}

    async def body(state: State, ctx: Context) -> dict[str, Any]:
        return await work("", state, ctx)

    if node.within == "subflow":
        child = Flow(f"{name}_child", State)
        child.node("body", body)
        child.edge("body", END)
        return SubFlow(child)
    return Map(lambda state: _ITEMS, work) if node.within == "map" else body
