"""What `flowc_adk.runtime.compat` takes ADK to do."""

import asyncio
from types import SimpleNamespace

import pytest
from google.adk import Context, Event, Workflow
from google.adk.events import RequestInput
from google.adk.plugins import BasePlugin
from google.adk.sessions import DatabaseSessionService
from google.adk.workflow import START, node
from support import adk_twins
from support.adk_flows import Chat
from support.postgres import fresh_database

from flowc_adk.compile.names import FORCED
from flowc_adk.runtime import compat


def around(*nodes, name="flow"):
    return Workflow(name=name, edges=[(START, *nodes)])


async def test_a_request_is_a_call_of_this_function():
    async def ask():
        yield RequestInput(message="Sure?")

    await (chat := Chat(around(ask))).send("go")
    assert [call.name for call in chat.events[-1].get_function_calls()] == [compat.REQUEST_INPUT]


async def test_a_tools_approval_is_a_call_of_this_one():
    await (chat := Chat(adk_twins.chat)).send("refund")
    (id,) = chat.asked
    calls = {call.id: call for event in chat.events for call in event.get_function_calls()}
    assert calls[id].name == compat.REQUEST_CONFIRMATION
    assert calls[id].args.keys() == {"originalFunctionCall", "toolConfirmation"}


async def test_paths_tell_a_workflows_runs_apart_forced_or_not():
    found = []

    async def look(ctx):
        found.append((compat.workflow_place(ctx.parent_ctx), compat.workflow_path(ctx.parent_ctx)))
        return "seen"

    async def again():
        yield Event(route="again" if len(found) < 2 else "enough")

    for name in ("flow", "flow" + FORCED):
        found.clear()
        inner = around(look, name=name)
        chat = Chat(
            Workflow(name="outer", edges=[(START, inner, again), (again, {"again": inner})])
        )
        await chat.send("go")
        assert found == [("outer@1/flow", "outer@1/flow@1"), ("outer@1/flow", "outer@1/flow@2")]
        paths = [compat.workflow_path_of(event, "outer@1/flow") for event in chat.events]
        assert paths == ["outer@1/flow@1", None, "outer@1/flow@2", None]


async def test_unrewound_events_are_those_whose_requests_adk_still_takes():
    async def ask(node_input: str):
        yield RequestInput(interrupt_id=node_input)

    chat, invocations = Chat(around(ask)), {}
    for step in ("a", "b", "c", "-b", "d", "-c", "e"):  # the second rewind brings `b` back
        if step.startswith("-"):
            before = invocations[step[1]]
            await chat.runner().rewind_async(**chat.where, rewind_before_invocation_id=before)
        else:
            await chat.send(step)
            invocations[step] = chat.events[0].invocation_id
    events = compat.unrewound((await chat.session()).events)
    kept, taken = [call.id for event in events for call in event.get_function_calls()], []
    for id in invocations:
        try:
            await chat.answer({id: {"result": "yes"}})
            taken.append(id)
        except ValueError:
            pass
    assert kept == taken == ["a", "b", "e"]


async def test_the_scratch_is_shared_by_one_invocations_nodes_and_is_not_stored():
    seen = []

    async def write(ctx):
        seen.append(compat.invocation_scratch(ctx).get("scribble"))
        compat.invocation_scratch(ctx)["scribble"] = seen
        return "written"

    async def read(ctx):
        return compat.invocation_scratch(ctx)["scribble"] is seen

    chat = Chat(around(write, around(read, name="inner")))
    assert [await chat.send("go"), await chat.send("go"), seen] == [True, True, [None, None]]
    assert "scribble" not in (await chat.session()).model_dump_json()


async def test_postgresql_is_told_from_other_services(service):
    async def look(ctx):
        return compat.is_on_postgresql(ctx)

    assert await Chat(around(look), service).send("go") is False
    url = "postgresql+psycopg://" + fresh_database().partition("://")[2]
    async with DatabaseSessionService(url) as postgresql:
        assert await Chat(around(look), postgresql).send("go") is True


@pytest.mark.parametrize("has_message", [True, False])
async def test_a_plugins_refusal_is_raised_as_it_is_and_nothing_is_stored(service, has_message):
    class Refuse(BasePlugin):
        async def on_user_message_callback(self, **_):
            return compat.refusing(KeyError("no"))

        before_run_callback = on_user_message_callback

    async def work():
        return "ran"

    chat = Chat(around(work), service, plugins=[Refuse("refuse")])
    with pytest.raises(KeyError):
        await (chat.send("go") if has_message else chat.turn(invocation_id="earlier"))
    assert (await chat.session()).events == []


async def test_a_stale_session_takes_events_once_it_has_adopted_the_revision(tmp_path):
    url = f"sqlite+aiosqlite:///{tmp_path / 'sessions.db'}"
    async with DatabaseSessionService(url) as service:
        chat = Chat(None, service)
        stale = await service.create_session(app_name="app", **chat.where)
        await service.append_event(await chat.session(), Event(author="other"))
        compat.adopt_revision(stale, await chat.session())
        await service.append_event(stale, Event(author="own"))
        assert [event.author for event in (await chat.session()).events] == ["other", "own"]


async def test_a_child_in_a_context_of_ours_runs_as_one_that_adk_runs():
    child = around(node(lambda: "done", name="leaf"), name="child")

    async def by_adk(ctx):
        await ctx.run_node(child, use_sub_branch=True)
        return "done"

    async def by_us(ctx):
        own = Context(**compat.place_within(ctx, child, "1"))
        assert [event async for event in child.run(ctx=own, node_input=None)] == []
        return "done"

    for parent in (by_adk, by_us):
        await (chat := Chat(around(node(parent, name="parent", rerun_on_resume=True)))).send("go")
        assert [(event.author, event.node_info.path, event.branch) for event in chat.events] == [
            ("child", "flow@1/parent@1/child@1/leaf@1", "child@1"),
            ("flow", "flow@1/parent@1", None),
        ]
    workflow = SimpleNamespace(node_path="flow@1")
    assert [compat.is_from_a_child(event, workflow) for event in chat.events] == [False, True]


async def test_an_abort_can_be_seen():
    signal, seen = asyncio.Event(), []

    async def look(ctx):
        seen.append(compat.is_aborted(ctx))
        signal.set()
        seen.append(compat.is_aborted(ctx))

    await Chat(around(look)).send("go", abort_signal=signal)
    assert seen == [False, True]


async def test_a_node_can_stop_the_workflow_and_runs_again_on_a_resume(service):
    ran = []

    @node(rerun_on_resume=True)
    async def door():
        ran.append("door")
        if len(ran) == 1:
            yield Event(message="Not now", error_code="Refused")
            compat.stop_workflow()

    chat = Chat(around(door, node(lambda: "inside", name="room")), service)
    assert (await chat.send("go"), len(chat.events)) == (None, 1)
    assert (await chat.recover(), ran) == ("inside", ["door", "door"])


async def test_a_plugin_is_told_the_nodes_name_and_the_calls_id():
    async def look(ctx):
        given = compat.callback_context(ctx, "c1")
        given.state["seen"] = True
        return given.agent_name, given.function_call_id, ctx.actions.state_delta

    assert await Chat(around(look)).send("go") == ("look", "c1", {})


async def test_an_event_can_be_stored_without_a_yield(service):
    async def post(ctx):
        await compat.enqueue(ctx, Event(invocation_id=ctx.invocation_id, author="posted"))
        return ctx.session.events[-1].author

    assert await (chat := Chat(around(post), service)).send("go") == "posted"
    assert [event.author for event in (await chat.session()).events] == ["user", "posted", "flow"]
