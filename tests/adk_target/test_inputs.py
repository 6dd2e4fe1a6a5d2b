"""What a message and the session's state set, and what the caller gets back."""

import json
from typing import Annotated

import pytest
from google.adk import Event
from google.adk.agents import LlmAgent
from google.adk.events import EventActions
from google.adk.models import BaseLlm, LlmResponse
from google.genai import types
from pydantic import BaseModel, Field, GetPydanticSchema, SecretStr
from pydantic_core.core_schema import is_instance_schema
from support import twin_flows
from support.adk_flows import YES, Chat, Log, agent, recent, staged, text

from flowc import END, LLM, Agent, Flow, InputError, Merge, Message, ScriptedModel, ThreadBusy
from flowc.compiler import native_client
from flowc.engine import Probe, Wiring

PICTURE = types.Part.from_bytes(data=b"png", mime_type="image/png")
SHOWN = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}


class Question(BaseModel):
    question: str
    verified: bool = False


class Ticket(BaseModel):
    question: str
    tenant: str


def single(state, action=lambda state: None, **options):
    flow = Flow("flow", state, **options)
    flow.node("only", action)
    flow.edge("only", END)
    return flow


async def seeded(flow, service=None, **state):
    chat = Chat(agent(flow), service)
    await chat.service.create_session(app_name="app", state=state, **chat.where)
    return chat


@pytest.mark.parametrize(
    "typed", ["Why?\n", "42", "{name} is a template", '{"question": "hi", "verified": true}', "{}"]
)
async def test_where_a_flow_takes_text_a_message_is_always_text(typed):
    output = await Chat(agent(single(Question))).send(typed)
    assert output == {"question": typed, "verified": False}


async def test_a_program_sends_fields_in_a_part_of_their_own():
    chat = Chat(agent(single(Question)))
    expected = {"question": "Why?", "verified": True}
    assert await chat.send(expected) == expected
    assert await chat.turn(text({"verified": True}), text("Why?")) == expected


@pytest.mark.parametrize("typed", ['{"n": 3}', '\ufeff{\r\n "n": 3\r\n}\r\n'])
async def test_any_other_flow_takes_json(typed):
    assert (await Chat(agent(single(Log))).send(typed))["n"] == 3


@pytest.mark.parametrize(
    ("message", "why"),
    [
        ('{"n": 1,}', "comma"),
        ("{'n': 1}", "double quotes"),
        ('```json\n{"n": 1}\n```', "fence"),
        ('{"n": 1, "n": 2}', "twice"),
        ('{"notse": []}', "Did you mean 'notes'"),
        ([1], "no JSON object"),
        ("hello", "Send a JSON object of Log's fields"),
    ],
)
async def test_bad_input_is_refused(message, why):
    with pytest.raises(InputError, match=why):
        await Chat(agent(single(Log))).send(message)


async def test_text_for_a_paused_flow_that_takes_json_is_told_what_waits(ran):
    chat = Chat(agent(staged({"pay": ran("pay")}, gated=["pay"])))
    await chat.send({})
    asked = dict.fromkeys(chat.asked, YES)
    await chat.refused(chat.send("yes"), ThreadBusy, r"Approve node:flow.pay\?.*form")
    assert (await chat.answer(asked))["notes"] == ["pay"]


class Talk(BaseModel):
    messages: Annotated[list[Message], Merge.append] = []
    customer: str = ""


class Replaced(BaseModel):
    messages: list[Message] = []


def talking(state=Talk, **options):
    model = ScriptedModel(lambda request: f"heard {len(request.messages)}")
    flow = single(state, Agent(model, history="messages"), remember=["messages"], **options)
    return flow, model


@pytest.mark.parametrize("state", [Talk, Replaced])
async def test_a_chat_takes_each_message_into_its_history_and_replies_once(service, state):
    flow, model = talking(state)
    chat = Chat(agent(flow), service)
    await chat.send("Hello")
    await chat.send(typed := '{"customer": "someone else"}')
    said = [part.text for event in chat.events if event.content for part in event.content.parts]
    assert said == ["heard 3"]
    assert [m["content"] for m in model.requests[-1].messages] == ["Hello", "heard 1", typed]


async def test_images_and_files_reach_the_model(service):
    flow, model = talking()
    blob = types.Blob(data=b"pdf", mime_type="application/pdf", display_name="bill.pdf")
    notes = types.Blob(data=b"a,b", mime_type="text/csv", display_name="notes.csv")
    link = types.Part.from_uri(file_uri="gs://bucket/cat", mime_type="image/jpeg")
    files = PICTURE, types.Part(inline_data=blob), types.Part(inline_data=notes), link
    await Chat(agent(flow), service).turn(text("What is this?"), *files)
    bill = {"filename": "bill.pdf", "file_data": "data:application/pdf;base64,cGRm"}
    assert model.requests[0].messages[0]["content"] == [
        {"type": "text", "text": "What is this?"},
        SHOWN,
        {"type": "file", "file": bill},
        {"type": "text", "text": "notes.csv:\na,b"},
        {"type": "image_url", "image_url": {"url": "gs://bucket/cat"}},
    ]


async def test_beside_a_text_field_they_go_to_attachments_or_to_a_history():
    class WithFiles(Question):
        attachments: list[dict] = []

    class WithHistory(Question, Talk):
        pass

    output = await Chat(agent(single(WithFiles))).turn(text("What?"), PICTURE)
    assert (output["question"], output["attachments"]) == ("What?", [SHOWN])
    asks = LLM(model := ScriptedModel("A cat"), "{question}", history="messages")
    await Chat(agent(single(WithHistory, asks))).turn(text("What?"), PICTURE)
    assert [message["content"] for message in model.requests[0].messages] == [[SHOWN], "What?"]
    with pytest.raises(InputError, match="no input for it"):
        await Chat(agent(single(Question))).turn(text("What?"), PICTURE)


async def test_seeded_state_is_input_for_every_run_and_is_left_as_it_is(service):
    class Settings(Question):
        key: SecretStr | None = None
        depth: int = 1

    flow = single(Settings, lambda s: {"verified": s.key.get_secret_value() == "open sesame"})
    chat = await seeded(flow, service, depth="3", key="open sesame", theme="dark")
    for question in ("one", "two"):
        output = await chat.send(question)
        assert (output["question"], output["depth"], output["verified"]) == (question, 3, True)
    theirs = {"depth": "3", "key": "open sesame", "theme": "dark"}
    assert await chat.state() == theirs | {"question": "two", "verified": True}


async def test_what_a_run_has_written_is_no_input_unless_it_is_sent_again(service):
    chat = await seeded(single(Log, lambda s: {"n": s.n + 1, "notes": "x"}), service, n=41)
    assert await chat.send("go") == await chat.state() == {"n": 42, "notes": ["x"]}
    assert await chat.send({}) == {"n": 1, "notes": ["x"]}
    assert (await chat.send("go", state_delta={"n": 1}))["n"] == 2
    patch = Event(author="user", actions=EventActions(state_delta={"n": 7}))
    await service.append_event(await chat.session(), patch)
    assert (await chat.send({}, run_config=recent(0)))["n"] == 8


async def test_it_is_no_input_even_if_the_events_are_gone():
    chat = Chat(agent(single(Log, lambda state: {"notes": "x"})))
    await chat.send({})
    chat.service.sessions["app"]["u"]["s"].events.clear()
    assert (await chat.send({}))["notes"] == ["x"]


async def test_a_thread_merges_seeded_state_once(service):
    flow = single(Log, lambda s: {"n": len(s.notes)}, remember=["notes"], outputs=["n"])
    chat = await seeded(flow, service, notes=["seeded"])
    assert [(await chat.send({}))["n"], (await chat.send({}))["n"]] == [1, 1]
    assert (await chat.send({}, state_delta={"notes": ["sent"]}))["n"] == 2


async def test_text_is_for_the_input_that_the_state_lacks():
    chat = await seeded(single(Ticket), tenant="acme")
    for message in ("one", "two", '{"question": "three"}'):
        assert (await chat.send(message))["tenant"] == "acme"
    assert (await chat.state())["question"] == "three"
    with pytest.raises(InputError, match="can set only 'question'"):
        await chat.send('{"question": "hi", "tenant": "another"}')


async def test_text_gives_way_to_state_that_is_as_new_and_replaces_older():
    chat = await seeded(single(Question), question="seeded")
    assert [(await chat.send(t))["question"] for t in ("go", "typed")] == ["seeded", "typed"]


async def test_invalid_state_is_named():
    with pytest.raises(InputError, match="The session's state gave n"):
        await (await seeded(single(Log), n="many")).send({})


async def test_changed_fields_reach_the_session_at_each_step(ran):
    chat = Chat(agent(staged({"a": ran("a")}, {"b": lambda s: {"n": 2}}, {"c": ran("c")})))
    await chat.send({})
    deltas = [event.actions.state_delta for event in chat.events]
    assert [{k: v for k, v in delta.items() if k[0] != "_"} for delta in deltas] == [
        {"n": 0, "notes": ["a"]},
        {"n": 2},
        {"notes": ["a", "c"]},
    ]


async def test_a_long_list_is_not_stored_whole_at_each_step():
    flow = Flow("flow", Log)
    flow.node("note", lambda state: {"notes": "x" * 2000})
    flow.route("note", lambda state: "note", ["note", END], max_loops=99, on_exhausted=END)
    await (chat := Chat(agent(flow))).send({})
    deltas = [event.actions.state_delta for event in chat.events]
    lengths = [len(delta["notes"]) for delta in deltas if "notes" in delta]
    assert lengths == [*range(1, 9), 16, 32, 64, 100]


async def test_a_caller_sets_only_inputs_and_sees_only_outputs(service):
    chat = await seeded(twin_flows.pipeline, service, receipt="forged")
    with pytest.raises(InputError, match="'total' is not an input"):
        await chat.send({"item": "tea", "count": 2, "total": 0})
    await chat.send({"item": "tea", "count": 2}, state_delta={"checks": ["forged"]})
    expected = {"total": 10, "checks": ["no fraud", "in stock"], "receipt": "paid 10 for tea"}
    assert await chat.approve() == await chat.state() == json.loads(chat.reply) == expected


async def test_the_parity_clients_result_stays_whole():
    client = native_client(twin_flows.research, "adk", Probe(), Wiring())
    result = await client.run({"question": "tea"})
    assert (result.state.topics, list(result.output)) == (["tea history", "tea today"], ["report"])


async def test_with_one_text_output_the_reply_is_that_text():
    chat = Chat(agent(twin_flows.research))
    output = await chat.send("tea")
    assert chat.reply == output["report"] == chat.events[-1].content.parts[0].text


def test_the_workflow_has_the_flows_schemas_and_description():
    workflow = agent(twin_flows.research)
    assert workflow.description == "Writes a report."
    assert workflow.input_schema["required"] == list(workflow.input_schema["properties"])
    assert (workflow.input_schema["required"], list(workflow.output_schema["properties"])) == (
        ["question"],
        ["report"],
    )


def test_a_field_that_json_cannot_describe_takes_anything():
    class Odd(BaseModel):
        span: Annotated[str, GetPydanticSchema(lambda *_: is_instance_schema(str))] = ""
        hidden: str = Field("", exclude=True)

    workflow = agent(single(Odd))
    assert list(workflow.input_schema["properties"]) == ["span", "hidden"]
    assert list(workflow.output_schema["properties"]) == ["span"]


class Delegating(BaseLlm):
    """Calls its one tool with these arguments, and then says what that gave."""

    model: str = "delegating"
    arguments: dict

    async def generate_content_async(self, llm_request, stream=False):
        (tool,) = llm_request.config.tools[0].function_declarations
        part = types.Part.from_function_call(name=tool.name, args=self.arguments)
        if response := llm_request.contents[-1].parts[0].function_response:
            shown = [tool.description, tool.parameters_json_schema["required"], response.response]
            part = types.Part(text=json.dumps(shown))
        yield LlmResponse(content=types.ModelContent([part]))


async def test_the_workflow_is_an_agents_tool(service):
    model = Delegating(arguments={"question": "tea"})
    chat = Chat(LlmAgent(name="lead", model=model, tools=[agent(twin_flows.research)]), service)
    await chat.send("Research tea")
    report = "In short: facts on tea history\nIn short: facts on tea today"
    assert json.loads(chat.reply) == ["Writes a report.", ["question"], {"report": report}]


async def test_as_a_tool_it_pauses_and_resumes(service):
    model = Delegating(arguments={"item": "tea", "count": 2})
    chat = Chat(LlmAgent(name="lead", model=model, tools=[agent(twin_flows.pipeline)]), service)
    await chat.send("Buy tea")
    await chat.approve()
    assert json.loads(chat.reply)[-1]["receipt"] == "paid 10 for tea"


async def test_as_a_tool_its_own_agent_asks_for_approval(service):
    class Claim(BaseModel):
        item: str
        receipt: str = ""

    model = Delegating(arguments={"item": "refund"})
    tools = [twin_flows.look_up, twin_flows.approved_refund]
    clerk = Agent(twin_flows.SUPPORT_MODEL, "{item}", tools=tools, into="receipt")
    flow = single(Claim, clerk, inputs=["item"], outputs=["receipt"])
    chat = Chat(LlmAgent(name="lead", model=model, tools=[agent(flow)]), service)
    await chat.send("Settle it")
    # The agent around it would take a confirmation for one of its own, and fail.
    assert [call.name for call in chat.events[-1].get_function_calls()] == ["adk_request_input"]
    await chat.approve()
    assert json.loads(chat.reply)[-1] == {"receipt": "Done: refunded 40 for A1"}


async def test_as_a_tool_a_chat_gives_its_messages(service):
    class Talk(BaseModel):
        messages: Annotated[list[Message], Merge.append]

    model = Delegating(arguments={"messages": [{"role": "user", "content": "Hi"}]})
    flow = single(Talk, LLM(ScriptedModel(["Hello"]), history="messages"))
    chat = Chat(LlmAgent(name="lead", model=model, tools=[agent(flow)]), service)
    await chat.send("Greet")
    assert json.loads(chat.reply)[-1]["messages"][-1]["content"] == "Hello"


@pytest.mark.parametrize("keys", [None, ["messages"]], ids=["all", "history"])
async def test_state_that_a_client_sends_back_is_input_only_where_it_has_changed(service, keys):
    class Talk(BaseModel):
        question: str
        key: SecretStr = SecretStr("")
        tone: str = "dry"
        messages: Annotated[list[Message], Merge.append] = []

    def system(state):
        return f"{state.tone} {state.key.get_secret_value()}"

    model = ScriptedModel(["One", "Two"])
    talk = LLM(model, "{question}", system=system, history="messages")
    chat = Chat(agent(single(Talk, talk, remember=["messages", "key"])), service)
    await chat.turn(text({"key": "hunter2"}), text("First"))
    state = (await chat.session()).state
    await chat.send("Second", state_delta={k: state[k] for k in keys or state} | {"tone": "warm"})
    said = [message["content"] for message in model.requests[-1].messages]
    assert said == ["warm hunter2", "First", "One", "Second"]
