"""No event, state or message of a session holds a secret that can be read."""

import json
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator, SecretStr
from support.adk_flows import YES, Chat, agent, legible, staged

from flowc import InputError, tool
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
async def test_in_an_input_that_is_refused(message):
    chat = logins()
    with pytest.raises(InputError):
        await chat.send(message)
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
        await chat.send(copied)
    await chat.answer({name: copied})
    assert "No answer was accepted" in chat.asked[name]["message"]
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
