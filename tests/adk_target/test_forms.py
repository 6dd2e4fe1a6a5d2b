"""Requests as `adk web` draws them, and the replies that its forms give."""

from typing import Literal

import pytest
from google.genai import types
from pydantic import BaseModel
from support import twin_flows
from support.adk_flows import NO, YES, Chat, agent, staged

from flowc import ResumeError
from flowc_adk.runtime.requests import responding

EMPTY = {"approve": False, "reason": None, "edit": None}


def boxes(chat):
    """What the page draws: the type of each box, by its name."""
    ((_, asked),) = chat.asked.items()
    return {k: v["anyOf"][0]["type"] for k, v in asked["response_schema"]["properties"].items()}


@pytest.fixture
async def chat(ran, service):
    chat = Chat(agent(staged({"pay": ran("pay")}, gated=["pay"])), service, seals=True)
    await chat.send({})
    return chat


async def test_an_approval_with_an_edit(chat):
    assert boxes(chat) == {"approve": "boolean", "reason": "string", "edit": "string"}
    output = await chat.answer_all({"approve": True, "reason": "Fine", "edit": '{"n": 7}'})
    assert output == {"n": 7, "notes": ["pay"]}


async def test_a_denial(chat):
    await chat.answer_all(EMPTY | {"reason": "Too much"})
    assert (chat.events[-1].error_code, chat.reply[-8:]) == ("ApprovalDenied", "Too much")


async def test_no_wrong_reply_spoils_the_run_and_each_is_asked_again_under_a_new_id(chat, ran):
    wrong = [
        ({"result": "yes"}, "A reply is"),
        ({"result": None}, "A reply is"),
        (None, "A reply is"),
        ({"approve": ["yes"]}, "A reply is"),
        (EMPTY | {"edit": '{"n": 7}'}, "A reply is"),
        (EMPTY | YES | {"edit": "n = 7"}, "The edit"),
        (EMPTY | YES | {"edit": '{"n": "many"}'}, "Invalid edit"),
    ]
    for number, (reply, why) in enumerate(wrong, 2):
        await chat.answer_all(reply)
        assert why in chat.asked[f"flow:pay:1:gate~{number}"]["message"]
    assert (await chat.answer_all(EMPTY | YES))["notes"] == ["pay"]
    assert ran == {"pay": 1}


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        ({"confirmed": True, "payload": {"order": "A1", "amount": 40}}, "refunded 40 for A1"),
        ({"confirmed": False}, "Error: ApprovalDenied"),
        (YES | {"edit": {"amount": 25}}, "refunded 25 for A1"),
    ],
)
async def test_an_agents_call_is_confirmed_as_an_llm_agents_is(service, reply, result):
    chat = Chat(agent(twin_flows.chat), service, seals=True)
    await chat.send("refund")
    *_, made, _ = (call for event in chat.events for call in event.get_function_calls())
    await chat.answer_all({"confirmed": "maybe"})
    (asked,) = chat.events[-1].get_function_calls()
    assert asked.name == "adk_request_confirmation"
    assert asked.args["originalFunctionCall"] == made.model_dump(exclude_none=True)
    assert asked.args["toolConfirmation"]["hint"].startswith("No answer was accepted.")
    await chat.answer_all(reply)
    assert chat.reply.startswith(f"Done: {result}")


class Trip(BaseModel):
    city: Literal["Oslo", "Rome"]
    nights: int | None = None
    guests: list[str] = []
    is_paid: bool = False


@pytest.mark.parametrize(
    ("hint", "drawn", "given", "value"),
    [
        (str, {"value": "string"}, {"value": "[1]"}, "[1]"),
        (int, {"value": "number"}, {"value": 3}, 3),
        (bool, {"value": "boolean"}, {"value": False}, False),
        (list[int], {"value": "string"}, {"value": "[1, 2]"}, [1, 2]),
        (int, {"value": "number"}, {"result": "3"}, 3),
        (
            Trip,
            {"value.city": "string", "value.nights": "number"}
            | {"value.guests": "string", "value.is_paid": "boolean"},
            {"value.city": "Oslo", "value.nights": None}
            | {"value.guests": '["ann"]', "value.is_paid": True},
            Trip(city="Oslo", guests=["ann"], is_paid=True),
        ),
    ],
)
async def test_a_question_has_a_box_for_each_part_of_its_answer(hint, drawn, given, value):
    async def ask(state, ctx):
        return {"notes": repr(await ctx.ask("Which?", hint))}

    chat = Chat(agent(staged({"ask": ask})), seals=True)
    await chat.send({})
    assert boxes(chat) == drawn
    await chat.answer_all(dict.fromkeys(drawn))
    assert "Invalid answer" in next(iter(chat.asked.values()))["message"]
    assert (await chat.answer_all(given))["notes"] == [repr(value)]


async def test_two_answers_to_one_request_in_one_message_count_for_nothing(chat, ran):
    (id,) = chat.asked
    both = [*responding({id: NO}), *responding({id: YES})]
    await chat.refused(chat.turn(*both), ResumeError, "two answers")
    assert not ran
    assert (await chat.answer({id: YES}))["notes"] == ["pay"]


async def test_a_file_beside_an_answer_is_not_dropped_in_silence(chat, ran):
    (id,), picture = chat.asked, types.Part.from_bytes(data=b"png", mime_type="image/png")
    await chat.refused(chat.turn(*responding({id: YES}), picture), ResumeError, "Send it alone")
    assert not ran
    assert (await chat.answer({id: YES}))["notes"] == ["pay"]


async def test_an_answer_under_the_id_of_the_models_call_is_told_the_right_one(service):
    chat = Chat(agent(twin_flows.chat), service, seals=True)
    await chat.send("refund")
    ((id, asked),) = chat.asked.items()
    wrong = chat.answer({asked["originalFunctionCall"]["id"]: YES})
    await chat.refused(wrong, ResumeError, "no request of this run")
    await chat.answer({id: YES})
    assert "refunded" in chat.reply


@pytest.mark.parametrize(("kind", "meant"), [(list[int], "[1, 2]"), (str, "'[1,2]'")])
async def test_typed_json_answers_a_question_for_a_list(kind, meant):
    async def ask(state, ctx):
        return {"notes": repr(await ctx.ask("Which?", kind))}

    await (chat := Chat(agent(staged({"ask": ask})), seals=True)).send({})
    assert (await chat.answer_all({"result": "[1,2]"}))["notes"] == [meant]
