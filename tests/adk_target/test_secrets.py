"""No event, state or message of a session holds a secret that can be read."""

import json
import logging
import os
from typing import Annotated

import pytest
from google.adk.plugins import BasePlugin
from google.adk.telemetry import tracer
from google.genai import types
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel, BeforeValidator, SecretStr
from support.adk_flows import NO, YES, Chat, agent, legible, staged, text

from flowc import InputError, Message, ResumeError, tool
from flowc.engine import MissingKey

SECRET = "hunter2-hunter2"


class Login(BaseModel):
    user: str
    password: SecretStr | None = None
    age: int = 0
    length: int = 0


class Note(BaseModel):
    user: str
    length: int = 0


def measure(state):
    return {"length": len(state.password.get_secret_value())}


def logins(service=None):
    return Chat(agent(staged({"use": measure}, state=Login, gated=["use"])), service, seals=True)


async def shown(chat):
    return legible((await chat.session()).model_dump_json())


async def test_in_the_input(service):
    chat = logins(service)
    await chat.send({"user": "ann", "password": SECRET})
    output = await chat.approve()
    assert (output["password"], output["length"]) == ("**********", len(SECRET))
    assert SECRET not in await shown(chat)


@pytest.mark.parametrize(
    "message",
    [
        f'{{"user": "ann", "password": "{SECRET}",}}',
        json.dumps({"user": "ann", "pasword": SECRET}),
        json.dumps({"user": "ann", "password": [SECRET]}),
        json.dumps({"password": SECRET, "age": "old"}),
    ],
)
@pytest.mark.parametrize("metadata", [None, {"flowc": "fields"}], ids=["typed", "fields"])
async def test_in_an_input_that_is_refused(message, metadata):
    chat = logins()
    with pytest.raises(InputError):
        await chat.turn(types.Part(text=message, part_metadata=metadata))
    assert SECRET not in await shown(chat)


@pytest.mark.parametrize(
    "refused",
    [{"approve": "yes", "edit": {"password": SECRET}}, YES | {"edit": {"pasword": SECRET}}],
)
async def test_in_an_edit(service, refused):
    chat = logins(service)
    await chat.send("ann")
    (id,) = chat.asked
    await chat.answer({id: refused})
    typed = json.dumps(YES | {"edit": {"password": SECRET}})
    assert (await chat.answer({id: {"result": typed}}))["length"] == len(SECRET)
    assert SECRET not in await shown(chat)


@pytest.mark.parametrize("hint", [SecretStr, Annotated[SecretStr, BeforeValidator(str.strip)]])
async def test_in_an_answer_though_the_state_has_none(hint):
    async def ask(state, ctx):
        return {"length": len((await ctx.ask("Password?", hint)).get_secret_value())}

    chat = Chat(agent(staged({"ask": ask}, state=Note)), seals=True)
    await chat.send("ann")
    assert (await chat.answer_all({"value": SECRET}))["length"] == 15
    assert SECRET not in await shown(chat)


async def test_in_a_tools_edited_argument():
    @tool(confirm=True)
    def log_in(password: SecretStr | None = None) -> int:
        return len(password.get_secret_value())

    async def call(state, ctx):
        return {"length": await ctx.call(log_in)}

    chat = Chat(agent(staged({"call": call}, state=Note)), seals=True)
    await chat.send("ann")
    edit = YES | {"edit": {"password": SECRET}}
    assert (await chat.answer_all(edit))["length"] == len(SECRET)
    assert SECRET not in await shown(chat)


async def test_messages_without_secrets_stay_as_they_were_sent():
    async def ask(state, ctx):
        return {"length": await ctx.ask("How long?", int)}

    plain, guarded = Chat(agent(staged({"ask": ask}, state=Note)), seals=True), logins()
    await plain.send("ann")
    await plain.answer_all({"value": 3})
    await guarded.send({"user": "ann", "age": 3})
    await guarded.answer_all({"approve": False, "reason": "No."})
    events = (await plain.session()).events + (await guarded.session()).events
    sent = [event.content.model_dump_json() for event in events if event.author == "user"]
    assert len(sent) == 4 and "sealed" not in "".join(sent)
    assert "sealed" not in await shown(plain)


async def test_what_is_sealed_cannot_be_sent_back_to_be_shown():
    async def ask(state, ctx):
        await ctx.ask("Password?", SecretStr)
        return {"user": await ctx.ask("Name?")}

    chat = Chat(agent(staged({"ask": ask}, state=Note)), seals=True)
    await chat.send("ann")
    await chat.answer_all({"value": SECRET})
    (copied,) = [
        r.response for e in (await chat.session()).events for r in e.get_function_responses()
    ]
    (name,) = chat.asked
    with pytest.raises(InputError, match="only where it was first sent"):
        await chat.send(json.dumps(copied))
    await chat.answer({name: copied})
    assert "No answer was accepted" in chat.asked[f"{name}~2"]["message"]
    assert SECRET not in await shown(chat)


@pytest.mark.parametrize("other", ["", "another key"], ids=["missing", "wrong"])
async def test_without_the_key_nothing_is_lost(service, monkeypatch, other):
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the key")
    chat = logins(service)
    await chat.send({"user": "ann", "password": SECRET})
    replies = dict.fromkeys(chat.asked, YES | {"edit": {"age": 40}})
    monkeypatch.setenv("FLOWC_SECRET_KEY", other)
    with pytest.raises(MissingKey, match="FLOWC_SECRET_KEY"):
        await chat.answer(replies)
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the key")
    output = await chat.answer(replies)
    assert (output["age"], output["length"]) == (40, len(SECRET))


@pytest.mark.parametrize("seals", [True, False], ids=["app", "root_agent"])
@pytest.mark.parametrize("error", [InputError, MissingKey])
async def test_a_refused_input_spoils_no_request_and_never_runs(service, monkeypatch, seals, error):
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the key")
    flow = staged({"use": measure}, state=Login, gated=["use"])
    chat = Chat(agent(flow), service, seals=seals)
    await chat.send({"user": "ann", "password": SECRET})
    replies = dict.fromkeys(chat.asked, YES)
    with monkeypatch.context() as patch, pytest.raises(error):
        if error is MissingKey:
            patch.setenv("FLOWC_SECRET_KEY", "")
            patch.setenv("XDG_DATA_HOME", os.devnull)
        await chat.send({"user": "bob", "password": "x", "age": 1 if error is MissingKey else "?"})
    await chat.recover()
    assert not chat.asked
    assert (await chat.answer(replies))["user"] == "ann"


async def test_an_answer_that_met_no_key_does_not_count_later(service, monkeypatch):
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the key")
    chat = logins(service)
    await chat.send({"user": "ann", "password": SECRET})
    (id,) = chat.asked
    monkeypatch.setenv("FLOWC_SECRET_KEY", "another key")
    with pytest.raises(MissingKey):
        await chat.answer({id: YES})
    monkeypatch.setenv("FLOWC_SECRET_KEY", "the key")
    assert await chat.recover() is None
    await chat.answer({id: NO})
    assert chat.events[-1].error_code == "ApprovalDenied"


@pytest.mark.parametrize("seals", [True, False], ids=["app", "root_agent"])
async def test_in_traces_and_logs(seals, caplog, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)  # the spans stay in memory
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(tracer, "_real_tracer", provider.get_tracer("adk"))
    # ADK's own debug log shows each reply as it is stored, which only `app` seals.
    caplog.set_level(logging.DEBUG if seals else logging.INFO)
    caplog.set_level(logging.DEBUG, logger="flowc")
    chat = Chat(agent(staged({"use": measure}, state=Login, gated=["use"])), seals=seals)
    for refused in (
        f'{{"user": "ann", "password": "{SECRET}",}}',
        {"user": "ann", "pasword": SECRET},
        {"user": "ann", "password": [SECRET]},
        {"password": SECRET},
    ):
        with pytest.raises(InputError):
            await chat.send(refused)
    await chat.send({"user": "ann", "password": SECRET})
    (id,) = chat.asked
    for edit in ({"password": [SECRET]}, {"pasword": SECRET}, {"password": SECRET}):
        await chat.answer({id: YES | {"edit": edit}})
    again = chat.answer({id: YES | {"edit": {"password": SECRET, "age": 1}}})
    await chat.refused(again, ResumeError)
    traced = "".join(span.to_json() for span in spans.get_finished_spans())
    assert "InputError" in traced and "InputError" in caplog.text
    assert SECRET not in traced + caplog.text


class Redactor(BasePlugin):
    """Replaces a word in each message, and keeps what it has seen."""

    def __init__(self, chat, in_place=False):
        super().__init__("redactor")
        self.seen, self.in_place = [], in_place
        chat.app_options["plugins"] = [self]

    async def on_user_message_callback(self, *, invocation_context, user_message):
        self.seen.append(user_message.model_dump_json())
        message = user_message if self.in_place else user_message.model_copy(deep=True)
        for part in message.parts:
            part.text = part.text and part.text.replace("rude", "kind")
        return None if self.in_place else message


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize(
    "parts",
    [[{"user": "rude", "password": SECRET}], [{"password": SECRET}, "rude"]],
    ids=["fields", "beside text"],
)
async def test_the_apps_plugins_get_a_message_with_its_secrets_masked(parts, in_place):
    redactor = Redactor(chat := logins(), in_place)
    await chat.turn(*map(text, parts))
    output = await chat.answer_all(YES | {"edit": {"age": 7}})
    assert (output["user"], output["length"], output["age"]) == ("kind", len(SECRET), 7)
    assert len(redactor.seen) == 2 and SECRET not in " ".join([*redactor.seen, await shown(chat)])


async def test_text_that_looks_like_json_does_not_pass_by_the_apps_plugins():
    chat = Chat(agent(staged({"use": lambda state: None}, state=Login)), seals=True)
    Redactor(chat)
    assert (await chat.send('{"say": "rude"}'))["user"] == '{"say": "kind"}'


async def test_nor_does_such_text_beside_a_secret_that_a_chat_requires():
    class Talk(BaseModel):
        password: SecretStr
        messages: list[Message] = []

    Redactor(chat := Chat(agent(staged({"use": lambda state: None}, state=Talk)), seals=True))
    output = await chat.turn(text({"password": SECRET}), text('{"say": "rude"}'))
    assert output["messages"] == [{"role": "user", "content": '{"say": "kind"}'}]


async def test_typed_fields_are_masked_for_the_apps_plugins():
    class Strict(Login):
        age: int

    chat = Chat(agent(staged({"use": measure}, state=Strict)), seals=True)
    redactor = Redactor(chat)
    typed = json.dumps({"user": "rude", "age": 7, "password": SECRET})
    output = await chat.turn(text(typed[:9]), text(typed[9:]))
    assert (output["user"], output["length"]) == ("kind", len(SECRET))
    for mistyped in (typed[:-1], typed.replace("password", "pasword")):
        with pytest.raises(InputError):
            await chat.send(mistyped)
    assert len(redactor.seen) == 3 and SECRET not in " ".join([*redactor.seen, await shown(chat)])
