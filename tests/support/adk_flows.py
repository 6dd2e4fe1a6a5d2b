"""Small flows for the ADK target's tests, and a client of ADK's own `Runner`."""

import base64
import json
import re
from collections import Counter
from typing import Annotated

from google.adk import Runner
from google.adk.agents import RunConfig
from google.adk.apps import App
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.base_session_service import GetSessionConfig
from google.genai import types
from pydantic import BaseModel

from flowc import END, Flow, Merge, compile_flow
from flowc_adk.runtime import app_of

YES, NO = {"approve": True}, {"approve": False, "reason": "not today"}


class Log(BaseModel):
    n: int = 0
    notes: Annotated[list[str], Merge.append] = []


class Bodies(Counter):
    """Makes nodes that note their name, and counts their runs."""

    def __call__(self, name, fails=0):
        async def body(state):
            self[name] += 1
            if self[name] <= fails:
                raise ValueError(f"{name} broke")
            return {"notes": name}

        return body


def staged(*stages, state=Log, gated=(), remember=(), name="flow"):
    """A flow of supersteps, each a mapping of names to actions."""
    flow = Flow(name, state, remember=remember)
    for stage, following in zip(stages, [*stages[1:], [END]], strict=True):
        for node, action in stage.items():
            flow.node(node, action, pause=node in gated)
            flow.edge(node, list(following))
    return flow


def stepped(bodies, gated=()):
    """`a` runs beside `b`, and then again by itself, which takes the stepper."""
    flow = Flow("flow", Log)
    for name in ("first", "a", "b"):
        flow.node(name, bodies(name), pause=name in gated, repeat=name == "a")
    flow.join("last", bodies("last"))
    flow.edge("first", ["a", "b"])
    flow.edge("b", "a")
    flow.edge("a", "last")
    flow.edge("last", END)
    return flow


def agent(flow, **options):
    return compile_flow(flow, "adk").module.build(**options)


class Chat:
    """One ADK session. `events` are those of the last turn."""

    def __init__(self, workflow, service=None, *, seals=False, session="s", **app_options):
        self.workflow, self.service = workflow, service or InMemorySessionService()
        self.where = {"user_id": "u", "session_id": session}
        self.seals, self.app_options, self.events = seals, app_options, []

    def runner(self):
        app = App(name="app", root_agent=self.workflow, **self.app_options)
        if self.seals:
            app = app_of(self.workflow)
            app.plugins += self.app_options.get("plugins", ())
        return Runner(
            app_name="app",
            app=app,
            session_service=self.service,
            auto_create_session=True,
        )

    def stream(self, *parts, **options):
        message = types.Content(role="user", parts=list(parts)) if parts else None
        return self.runner().run_async(**self.where, new_message=message, **options)

    async def turn(self, *parts, **options):
        """The workflow's output, or None."""
        self.events = []
        async for event in self.stream(*parts, **options):
            self.events.append(event)
        own = [e for e in self.events if len(e.node_info.output_for or ()) > 1]
        return own[-1].output if own else None

    async def send(self, message, **options):
        return await self.turn(text(message), **options)

    async def answer(self, replies, **options):
        made = (
            types.FunctionResponse(id=id, name="adk_request_input", response=reply)
            for id, reply in replies.items()
        )
        return await self.turn(
            *(types.Part(function_response=response) for response in made), **options
        )

    async def answer_all(self, reply):
        return await self.answer(dict.fromkeys(self.asked, reply))

    async def approve(self):
        return await self.answer_all(YES)

    async def recover(self):
        return await self.turn(invocation_id=(await self.session()).events[-1].invocation_id)

    async def session(self):
        return await self.service.get_session(app_name="app", **self.where)

    async def state(self):
        return fields_in((await self.session()).state)

    @property
    def asked(self):
        calls = (call for event in self.events for call in event.get_function_calls())
        return {call.id: call.args for call in calls if call.name.startswith("adk_request_")}

    @property
    def reply(self):
        """The text of the last turn's last event that has any."""
        parts = (part for event in self.events if event.content for part in event.content.parts)
        return next(reversed([part.text for part in parts if part.text]), None)

    async def refused(self, turn, error, why=""):
        """Checks that the turn's only event is a reply that turns it down."""
        assert await turn is None
        (event,) = self.events
        assert (event.error_code, event.error_message) == (error.__name__, self.reply)
        assert re.search(why, self.reply), self.reply


def recent(count):
    return RunConfig(get_session_config=GetSessionConfig(num_recent_events=count))


def legible(stored):
    """The text, with all that it has in base64 spelt out."""
    runs = re.findall(r"(?:[A-Za-z0-9+/]{4}){4,}", stored)
    return " ".join([stored, *(base64.b64decode(run).decode("latin-1") for run in runs)])


def fields_in(state):
    return {key: value for key, value in state.items() if not key.startswith("_flowc:")}


def text(message):
    """Text as a person types it, or else fields as a program sends them."""
    if isinstance(message, str):
        return types.Part(text=message)
    return types.Part(text=json.dumps(message), part_metadata={"flowc": "fields"})
