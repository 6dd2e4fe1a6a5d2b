"""The native client enters where a deployment does, so what breaks a deployment fails it."""

import asyncio

import pytest
from support.adk_flows import YES, Chat, staged

from flowc import Answer, Approve, FlowError, UsageError
from flowc.compiler import generate, native_client, write_project
from flowc.engine import ClientMisled, Probe, Wiring
from flowc.loading import load_flow
from flowc_adk.runtime import (
    compat,
    forcing_workflow,
    inputs,
    opening,
    requests,
    session_state,
    start,
)

FLOW = """
from pydantic import BaseModel, SecretStr
from flowc import END, Call, Executor, Flow, tool

class Payment(BaseModel):
    who: str
    pin: SecretStr
    result: str = ""
    env: str = ""

@tool
def pay(who: str) -> str:
    return "PAID"

executor = Executor(before_tool=[lambda call: "BLOCKED"])
deps = {"env": "prod"}
flow = Flow("bank", Payment)
flow.node("look", lambda state, ctx: {"env": (ctx.deps or {}).get("env", "")})
flow.node("pay", Call(pay, into="result"), pause=True)
flow.edge("look", "pay")
flow.edge("pay", END)
"""
INPUT, GATE, GUARDED = {"who": "ann", "pin": "1234-5678"}, "bank:pay:1:gate", ("BLOCKED", "prod")


@pytest.fixture
def client(tmp_path):
    """Gives a client of the compiled flow, after an edit to the generated file."""
    (source := tmp_path / "bank_flow.py").write_text(FLOW)
    graph, origin = load_flow(str(source))

    def client(old="", new=""):
        write_project(generate(graph, "adk", origin, out := tmp_path / "out"), out)
        text = (file := out / "bank_agent/agent.py").read_text()
        assert old in text
        file.write_text(text.replace(old, new))
        return native_client(graph, "adk", Probe(), out)

    return client


async def outcome(client, **options):
    paused = await client.run(INPUT)
    state = (await client.resume(paused.run_id, {GATE: Approve()}, **options)).state
    return state.result, state.env


@pytest.mark.parametrize("force", [False, True])
async def test_the_export_has_the_flows_guards_and_deps(client, force):
    assert await outcome(client(), force=force) == GUARDED


async def test_a_forcing_workflow_has_them_too(client):
    chat = Chat(forcing_workflow(client().module.FLOW))
    await chat.send(INPUT)
    output = await chat.answer({GATE: YES})
    assert (output["result"], output["env"]) == GUARDED


async def test_code_that_passes_no_wiring_runs_without_them(client):
    assert await outcome(client("(workflow, WIRING, ", "(workflow, ")) == ("PAID", "")


@pytest.mark.parametrize(
    ("old", "new", "error", "why"),
    [
        (", (look_node, pay_node)", "", FlowError, "does not match the flow"),
        ("(START, start, look_node)", "(START, look_node)", FlowError, "no start node"),
        ("root_agent = build()", "root_agent = build(max_steps=1)", FlowError, "1 supersteps"),
        ("app = app_of(root_agent)", "", ClientMisled, "secret unsealed"),
        ("app = app_of(root_agent)", "del root_agent", UsageError, "exports no agent"),
    ],
)
async def test_a_broken_edge_or_export_fails(client, old, new, error, why):
    with pytest.raises(error, match=why):
        await outcome(client(old, new))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (start, "open_invocation"),
        (opening, "unsealed_input"),
        (opening, "_take_replies"),
        (inputs.Input, "read"),
        (requests, "read_reply"),
        (compat, "is_outermost"),
    ],
)
async def test_breaking_what_only_deployments_run_fails(client, monkeypatch, module, name):
    def broken(*arguments):
        raise ZeroDivisionError("broken on purpose")

    monkeypatch.setattr(module, name, broken)
    with pytest.raises(Exception, match="broken on purpose"):
        await outcome(client())


async def test_an_output_that_is_not_the_stored_state_fails(client, monkeypatch):
    monkeypatch.setattr(session_state, "shown_output", lambda *arguments: {"who": "bob"})
    with pytest.raises(ClientMisled, match="output"):
        await outcome(client())


@pytest.mark.parametrize("is_durable", [False, True])
async def test_a_run_whose_client_leaves_is_canceled_and_can_go_on(ran, tmp_path, is_durable):
    asleep, events = asyncio.Event(), []

    async def slow(state):
        if not asleep.is_set():
            asleep.set()
            await asyncio.sleep(60)

    flow, store = staged({"a": ran("a")}, {"slow": slow}), tmp_path / "runs.db"
    probe = Probe(listeners=[events.append])
    client = native_client(flow, "adk", probe, Wiring(), store if is_durable else None)
    running = asyncio.create_task(client.run(run_id="r"))
    await asleep.wait()
    assert (await client.cancel("r")).status == (await running).status == "canceled"
    assert events[-1].type == "run.canceled"
    assert ((await client.resume("r")).status, ran) == ("done", {"a": 1})
    await client.close()


@pytest.mark.parametrize("turns_before", range(0, 24, 2))
async def test_a_request_is_pending_only_if_a_client_can_answer_it(ran, turns_before):
    async def ask(state, ctx):
        async def leave():
            for _ in range(turns_before):
                await asyncio.sleep(0)
            await client.cancel("r")

        if not leaving:
            leaving.append(asyncio.Task(leave()))
        return {"n": await ctx.ask("How many?", int)}

    leaving, client = [], native_client(staged({"ask": ask}), "adk", Probe(), Wiring())
    result = await client.run(run_id="r")
    await asyncio.wait(leaving)
    leaving[0].exception()  # it may have come after the pause
    (request,) = result.pending or (await client.resume("r")).pending
    assert (await client.resume("r", {request.id: Answer(2)})).state.n == 2
