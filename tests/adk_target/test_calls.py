"""Model and tool calls as ADK's events, and what plugins can do to them."""

import asyncio
from datetime import date
from typing import Annotated

import pytest
from google.adk.agents import RunConfig
from google.adk.agents.invocation_context import LlmCallsLimitExceededError
from google.adk.agents.run_config import StreamingMode
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.plugins.global_instruction_plugin import GlobalInstructionPlugin
from google.genai import types
from pydantic import BaseModel, SecretStr
from support.adk_flows import Chat, agent, legible, staged, text

from flowc import LLM, Agent, FlowError, Map, Merge, Message, ScriptedModel, ToolRequest, tool
from flowc.kernel.drafts import IN_DOUBT

STREAMING = RunConfig(streaming_mode=StreamingMode.SSE)
SECRET = "hunter2-hunter2"


def plugin(**callbacks):
    """Each callback is a function of the arguments that ADK gives, by their names."""

    def as_method(fn):
        async def callback(self, **given):
            names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
            return fn(*(given[name] for name in names))

        return callback

    methods = {f"{name}_callback": as_method(fn) for name, fn in callbacks.items()}
    return [type("Plugin", (BasePlugin,), methods)("own")]


def saying(said):
    return LlmResponse(content=types.ModelContent(said))


def calls_in(events):
    calls = [call for event in events for call in event.get_function_calls()]
    results = {r.id: r.response for event in events for r in event.get_function_responses()}
    return [(call.name, call.args, results.get(call.id)) for call in calls]


class Talk(BaseModel):
    messages: Annotated[list[Message], Merge.append] = []


def talker(script, *tools, state=Talk, **options):
    model = ScriptedModel(script)
    action = Agent(model, history="messages", tools=tools, **options)
    return agent(staged({"clerk": action}, state=state, remember=["messages"])), model


class Booking(BaseModel):
    day: date
    note: str = ""


@pytest.fixture
def booked():
    return []


@pytest.fixture
def booking(booked):
    """A node that calls a tool with typed arguments and a typed result."""

    async def book(day: date, seats: int) -> Booking:
        if not seats:
            raise ValueError("no seats")
        booked.append((day, seats))
        return Booking(day=day)

    async def node(state, ctx):
        return {"notes": repr(await ctx.call(book, day=date(2030, 1, 2), seats=state.n))}

    return agent(staged({"node": node}))


async def test_a_nodes_call_is_a_function_call_and_its_response(booking, service):
    chat = Chat(booking, service)
    await chat.send({"n": 2})
    expected = [("book", {"day": "2030-01-02", "seats": 2}, {"day": "2030-01-02", "note": ""})]
    assert calls_in(chat.events) == calls_in((await chat.session()).events) == expected
    with pytest.raises(FlowError):
        await chat.send({"n": 0})
    assert calls_in(chat.events)[0][2] == {"error": "ValueError: no seats"}


async def test_a_call_that_replays_is_not_shown_again(service):
    async def node(state, ctx):
        await ctx.call(tool(lambda: 1, name="first"))
        await ctx.call(tool(lambda: 2, name="second", confirm=True))

    seen = []
    plugins = plugin(after_tool=lambda tool: seen.append(tool.name))
    chat = Chat(agent(staged({"node": node})), service, plugins=plugins)
    await chat.send({})
    await chat.approve()
    names = [name for name, _, _ in calls_in((await chat.session()).events)]
    assert (names, seen) == (["first", "adk_request_input", "second"], ["first", "second"])


async def test_a_maps_calls_share_events():
    @tool
    async def double(n: int) -> str:
        return str(2 * n)

    chat = Chat(agent(staged({"each": Map(lambda state: range(200), double, into="notes")})))
    await chat.send({})
    assert sorted(calls_in(chat.events), key=lambda call: call[1]["n"]) == [
        ("double", {"n": n}, {"result": str(2 * n)}) for n in range(200)
    ]
    assert len(chat.events) < 20


async def test_every_call_that_a_model_asks_for_gets_a_response():
    asked = [ToolRequest("lost", {}), ToolRequest("look", "{"), ToolRequest("look", {"n": "x"})]

    def look(n: int) -> int:
        return n

    workflow, _ = talker([[*asked, ToolRequest("look", {"n": 1})], "Done"], look, system="Help.")
    await (chat := Chat(workflow)).send("Go")
    kinds = [key for _, _, result in calls_in(chat.events) for key in result]
    assert kinds == ["error", "error", "error", "result"]


async def test_a_plugin_changes_a_calls_arguments_and_its_result(booking, booked):
    plugins = plugin(
        before_tool=lambda tool_args: tool_args.update(seats="1"),
        after_tool=lambda result: result | {"note": "checked"},
    )
    output = await Chat(booking, plugins=plugins).send({"n": 9})
    assert booked == [(date(2030, 1, 2), 1)]
    assert output["notes"] == [repr(Booking(day=date(2030, 1, 2), note="checked"))]


async def test_a_plugin_answers_in_a_tools_place_or_for_its_error(booking, booked):
    blocking = plugin(before_tool=lambda: {"error": "blocked"})
    assert (await Chat(booking, plugins=blocking).send({"n": 2}))["notes"] == [
        "{'error': 'blocked'}"
    ]
    mending = plugin(on_tool_error=lambda error: {"result": str(error)})
    assert (await Chat(booking, plugins=mending).send({"n": 0}))["notes"] == ["'no seats'"]
    assert booked == []


async def test_a_plugin_that_raises_stops_the_call(booking, booked):
    plugins = plugin(before_tool=lambda: 1 / 0, on_tool_error=lambda: {"result": "mended"})
    with pytest.raises(FlowError, match="Error in plugin 'own'"):
        await Chat(booking, plugins=plugins).send({"n": 2})
    assert booked == []


async def test_a_result_is_stored_before_plugins_get_it(booking, booked, service):
    broken = plugin(after_tool=lambda: 1 / 0)
    chat = Chat(booking, service, plugins=broken)
    with pytest.raises(FlowError):
        await chat.send({"n": 2})
    chat.app_options = {"plugins": plugin(after_tool=lambda result: result | {"note": "late"})}
    assert "late" in (await chat.recover())["notes"][0]
    assert len(booked) == 1


async def test_what_a_plugin_writes_to_the_state_is_stored(booking, service):
    plugins = plugin(before_tool=lambda tool_context: tool_context.state.update({"audited": True}))
    await (chat := Chat(booking, service, plugins=plugins)).send({"n": 2})
    assert (await chat.state())["audited"] is True


async def test_a_plugin_changes_what_the_model_is_asked():
    def censor(llm_request):
        part = llm_request.contents[-1].parts[0]
        part.text = part.text.replace("4111", "[card]")
        llm_request.config.temperature = 0
        llm_request.config.tools[0].function_declarations.pop()

    tools = tool(lambda: 1, name="safe"), tool(lambda: 2, name="risky")
    workflow, model = talker(["One", "Two"], *tools, system="Help.", settings={"seed": 1})
    plugins = [GlobalInstructionPlugin("Be kind."), *plugin(before_model=censor)]
    chat = Chat(workflow, plugins=plugins)
    await chat.send({"messages": [{"role": "user", "content": "Hi", "name": "ann"}]})
    await chat.send("My card is 4111")
    asked = model.requests[-1]
    assert asked.messages == [
        {"role": "system", "content": "Be kind.\n\nHelp."},
        {"role": "user", "content": "Hi", "name": "ann"},
        {"role": "assistant", "content": "One"},
        {"role": "user", "content": "My card is [card]"},
    ]
    assert [each["name"] for each in asked.tools] == ["safe"]
    assert asked.settings == {"seed": 1, "temperature": 0}


async def test_a_plugin_sees_the_images_that_the_model_gets():
    seen, picture = [], types.Part.from_bytes(data=b"png", mime_type="image/png")
    plugins = plugin(before_model=lambda llm_request: seen.extend(llm_request.contents[0].parts))
    await Chat(talker(["A cat"])[0], plugins=plugins).turn(text("What?"), picture)
    assert seen == [text("What?"), picture]


async def test_a_plugin_answers_for_a_model_that_fails():
    workflow, _ = talker([ConnectionError("down")] * 3)
    chat = Chat(workflow, plugins=plugin(on_model_error=lambda: saying("Try later")))
    await chat.send("Hi")
    assert chat.reply == (await chat.state())["messages"][-1]["content"] == "Try later"


async def test_a_plugins_error_in_the_place_of_a_reply_fails_the_node():
    workflow, model = talker(["Sure"])
    refusal = LlmResponse(error_code="SAFETY", error_message="Not allowed")
    with pytest.raises(FlowError, match=r"refused\. Not allowed"):
        await Chat(workflow, plugins=plugin(before_model=lambda: refusal)).send("Hi")
    assert model.requests == []


async def test_no_streamed_piece_passes_by_a_plugin():
    def censor(llm_response):
        return saying(llm_response.content.parts[0].text.replace("4111", "[card]"))

    workflow, _ = talker(lambda request: "It is 4111 today")
    for config, pieces in ((STREAMING, ["It ", "is ", "[card] ", "today"]), (None, [])):
        chat = Chat(workflow, plugins=plugin(after_model=censor))
        await chat.send("Card?", run_config=config)
        assert [e.content.parts[0].text for e in chat.events if e.partial] == pieces
        assert chat.reply == "It is [card] today"
        assert not any("4111" in event.model_dump_json() for event in chat.events)


async def test_max_llm_calls_holds_across_nodes_and_items():
    model = ScriptedModel(lambda request: "ok")

    async def item(n, state, ctx):
        return (await ctx.call(model.as_tool(), messages=[{"role": "user", "content": n}])).text

    stages = {"a": LLM(model, "Hi", into="notes")}, {"b": Map("notes", item, into="notes")}
    chat = Chat(agent(staged(*stages)))
    with pytest.raises(FlowError) as caught:
        await chat.send({"notes": ["x", "y", "z"]}, run_config=RunConfig(max_llm_calls=3))
    assert (type(caught.value.__cause__), len(model.requests)) == (LlmCallsLimitExceededError, 3)
    await chat.recover()
    assert len(model.requests) == 5


class Vault(BaseModel):
    token: SecretStr | None = None
    length: int = 0


async def test_no_event_or_plugin_gets_a_secret(service):
    def issue() -> str:
        return SECRET

    def use(headers: dict) -> int:
        return len(headers["auth"]) + len(headers)

    async def log_in(state, ctx):
        return {"token": await ctx.call(issue)}

    async def fetch(state, ctx):
        return {"length": await ctx.call(use, headers={"auth": state.token.get_secret_value()})}

    def add_header(tool_args):
        seen.append(repr(tool_args))
        tool_args.get("headers", {})["trace"] = "1"

    seen, workflow = [], agent(staged({"log_in": log_in}, {"fetch": fetch}, state=Vault))
    chat = Chat(workflow, service, plugins=plugin(before_tool=add_header))
    assert (await chat.send({}))["length"] == len(SECRET) + 2
    assert SECRET not in legible((await chat.session()).model_dump_json()) + "".join(seen)


async def test_a_secret_that_a_model_passes_to_a_tool_is_masked_in_its_event():
    def log_in(user: str, password: SecretStr) -> int:
        return len(password.get_secret_value())

    model = ScriptedModel([ToolRequest("log_in", {"user": "ann", "password": SECRET}), "In"])
    chat = Chat(agent(staged({"clerk": Agent(model, "Go", tools=[log_in], into="notes")})))
    await chat.send({})
    assert calls_in(chat.events)[0][1] == {"user": "ann", "password": "**********"}
    assert SECRET not in legible((await chat.session()).model_dump_json())


async def test_an_agents_turns_are_shown_while_it_waits_and_until_they_merge(service):
    look, pay = tool(lambda: "seen", name="look"), tool(lambda: "paid", name="pay", confirm=True)
    workflow, _ = talker([ToolRequest("look"), ToolRequest("pay"), "Done"], look, pay)
    chat = Chat(workflow, service)
    await chat.send("Pay")
    roles = [message["role"] for message in (await chat.state())["messages"]]
    assert roles == ["user", "assistant", "tool", "assistant"]
    await chat.approve()
    deltas = [event.actions.state_delta for event in chat.events]
    assert [len(delta["messages"]) for delta in deltas if "messages" in delta] == [6]


@pytest.mark.parametrize("how", ["cancel", "abort", "crash"])
async def test_a_thread_keeps_a_turn_that_is_cut_off_in_its_second_call(service, how):
    reached, signal = asyncio.Event(), asyncio.Event()

    async def refund() -> str:
        reached.set()
        await asyncio.sleep(60)

    look = tool(lambda: "seen", name="look")
    workflow, model = talker([ToolRequest("look"), ToolRequest("refund"), "Hello"], look, refund)
    chat = Chat(workflow, service)
    turn = asyncio.create_task(chat.send("Refund", abort_signal=signal))
    await reached.wait()
    while len(calls_in((stored := await chat.session()).events)) < 2:
        await asyncio.sleep(0.01)
    signal.set() if how == "abort" else turn.cancel()
    await asyncio.wait([turn])
    if how == "crash":  # only what had been stored by then is left
        chat = Chat(workflow)
        session = await chat.service.create_session(app_name="app", **chat.where)
        for event in stored.events:
            await chat.service.append_event(session, event)
    await chat.send("Are you there?")
    said = [message["content"] for message in model.requests[-1].messages]
    assert said == ["Refund", "", "seen", "", IN_DOUBT, "Are you there?"]
