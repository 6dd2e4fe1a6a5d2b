"""What people are shown holds no secret, and nothing that a model hides."""

import asyncio
import gc
import json
import traceback
from collections import deque, namedtuple
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr
from support.accounts import Card, check_hidden, flow
from support.flows import chain
from support.serving import served

from flowc import (
    END,
    Approve,
    Flow,
    FlowError,
    FlowRunner,
    ResumeError,
    SubFlow,
    compile_flow,
    tool,
)

KEY, MASK = "sk-Zx81/Qp+77", "**********"


class State(BaseModel):
    n: int = 0


class Slotted:
    __slots__ = ("__key",)

    def __init__(self, key):
        self.__key = key


class Private(BaseModel):
    _key: SecretStr = SecretStr(KEY)


@dataclass
class Held:
    inner: object


def leak(state):
    raise ValueError(f"401 for {KEY}")


@pytest.mark.parametrize(
    "deps",
    [
        SecretStr(KEY),
        SecretBytes(KEY.encode()),
        SimpleNamespace(clients=[Held({"key": SecretStr(KEY)})]),
        Slotted(SecretStr(KEY)),
        Private(),
        namedtuple("Keys", "mail")(SecretStr(KEY)),
        deque([SecretStr(KEY)]),
        partial(print, key=SecretStr(KEY)),
        (lambda key: lambda: key)(SecretStr(KEY)),
    ],
    ids=lambda deps: type(deps).__name__,
)
async def test_a_secret_in_deps_of_any_shape(deps):
    with pytest.raises(FlowError) as failed:
        await FlowRunner(chain(State, leak), deps=deps).run()
    assert str(failed.value).endswith(f"401 for {MASK}")


async def test_a_secret_that_deps_gains_during_the_run():
    def renew(state, ctx):
        ctx.deps["key"] = SecretStr(KEY)

    with pytest.raises(FlowError) as failed:
        await FlowRunner(chain(State, renew, leak), deps={}).run()
    assert KEY not in str(failed.value)


@pytest.mark.parametrize("target", ["local", "langgraph", "adk"])
async def test_a_traceback_shows_no_secret_in_any_chained_error(target):
    def wrap(state):
        try:
            try:
                leak(state)
            except ValueError as error:
                error.add_note(f"sent {KEY}")
                raise ExceptionGroup("all failed", [error])  # noqa: B904 - chained by context
        except ExceptionGroup as group:
            raise RuntimeError("no luck") from group

    with pytest.raises(FlowError) as failed:
        await compile_flow(chain(State, wrap), target, deps=SecretStr(KEY)).run()
    shown = "".join(traceback.format_exception(failed.value))
    assert f"401 for {MASK}" in shown and f"sent {MASK}" in shown
    assert KEY not in shown


@pytest.mark.parametrize("target", ["local", "langgraph", "adk", "temporal"])
async def test_results_and_events_honour_exclude_and_serializers(target, request):
    if target == "temporal":
        request.getfixturevalue("temporal")
    async with compile_flow(flow, target) as runner:
        events = [event async for event in runner.stream()]
    check_hidden(json.dumps([event.to_dict() for event in events]))
    check_hidden(json.dumps((result := events[-1].result).to_dict()))
    assert (result.state.password, result.state.cards) == ("hunter2", [Card()])


async def test_so_does_the_task_server():
    async with served(flow) as client:
        await client.service.wait(id := await client.service.run("flow"))
        check_hidden((await client.get(f"/tasks/{id}")).text)


async def test_the_ends_of_a_secret_that_pydantic_has_cut_short():
    def connect(state, ctx):
        State(n=ctx.deps.get_secret_value())

    runner = FlowRunner(chain(State, connect), deps=SecretStr("Zq7" * 30))
    with pytest.raises(FlowError) as failed:
        await runner.run()
    shown = "".join(traceback.format_exception(failed.value))
    assert f"'{MASK}...{MASK}'" in shown and "Zq7" not in shown


async def test_an_error_that_nothing_awaited_is_neither_logged_nor_stored_bare(tmp_path, caplog):
    async def node(state, ctx):
        await asyncio.wait([asyncio.create_task(ctx.call(leak, state=None))])
        await ctx.ask("Go on?")

    async with FlowRunner(chain(State, node), deps=SecretStr(KEY), store=tmp_path / "db") as runner:
        await runner.run()
    gc.collect()
    for text in (caplog.text, (tmp_path / "db").read_text("latin-1")):
        assert f"401 for {MASK}" in text and KEY not in text


@pytest.mark.parametrize("asker", ["a gate", "a sub-flow's gate", "a tool"])
async def test_an_edit_cannot_put_the_mask_in_place_of_a_secret(asker):
    class Keyed(BaseModel):
        keys: list[SecretStr] = [SecretStr(KEY)]
        text: str = ""

    got = []

    def use(keys: list[SecretStr], text: str) -> None:
        got.append((keys[0].get_secret_value(), text))

    def one_node(action, **options):
        made = Flow("keyed", Keyed)
        made.node("a", action, **options)
        made.edge("a", END)
        return made

    gated = one_node(lambda state: use(state.keys, state.text), pause=True)
    confirmed = tool(use, confirm=True)
    asking = {
        "a gate": gated,
        "a sub-flow's gate": one_node(SubFlow(gated)),
        "a tool": one_node(lambda state, ctx: ctx.call(confirmed, keys=state.keys, text="")),
    }
    runner = FlowRunner(asking[asker])
    paused = await runner.run()
    (request,) = paused.pending
    with pytest.raises(ResumeError, match="'keys' still has the mask"):
        await runner.resume(paused.run_id, {request.id: Approve({"keys": [MASK, "new"]})})
    await runner.resume(paused.run_id, {request.id: Approve({"text": MASK})})
    assert got == [(KEY, MASK)]
