"""No secret is legible in what LangGraph stores, streams or traces."""

import sqlite3
from contextlib import closing

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic import BaseModel, Field, SecretStr
from support.langgraph_flows import THREAD, YES, line, plain, saved

from flowc import Answer, InputError, MissingKey

SECRET = "hunter2-hunter2"


class Login(BaseModel):
    password: SecretStr


class Account(BaseModel):
    user: str = ""
    key: SecretStr | None = Field(None, alias="apiKey")
    logins: list[Login] = []
    length: int = 0


class Plain(BaseModel):
    length: int = 0


class Tracer(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def on_chain_start(self, serialized, inputs, **details):
        self.seen.append(inputs)

    def on_chain_end(self, outputs, **details):
        self.seen.append(outputs)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "threads.db"


@pytest.fixture
def saver(file):
    with closing(sqlite3.connect(file, check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


def measure(state):
    return {"length": len((state.key or state.logins[0].password).get_secret_value())}


async def ask(state, ctx):
    return {"length": len((await ctx.ask("Password?", SecretStr)).get_secret_value())}


@pytest.mark.parametrize(
    ("flow", "input", "reply"),
    [
        (line(state=Account, a=measure, gated=["a"]), given, YES)
        for given in (
            {"apiKey": SECRET},
            {"key": SecretStr(SECRET)},
            {"logins": [{"password": SECRET}]},
            Account(apiKey=SECRET),
        )
    ]
    + [
        (line(state=Account, a=measure, gated=["a"]), {}, YES | {"edit": {"key": SECRET}}),
        (line(state=Plain, a=ask), {}, {"value": SECRET}),
        (line(state=Plain, a=ask), {}, Answer(SecretStr(SECRET))),
    ],
)
def test_a_secret_that_comes_in_is_not_legible(file, saver, flow, input, reply):
    graph, tracer = saved(flow, saver), Tracer()
    config, modes = THREAD | {"callbacks": [tracer]}, ["debug", "values", "updates", "tasks"]
    chunks = [
        c
        for i in (input, Command(resume=reply))
        for c in graph.stream(i, config, stream_mode=modes)
    ]
    assert graph.get_state(THREAD).values["length"] == len(SECRET)
    assert SECRET not in repr([chunks, tracer.seen, list(graph.get_state_history(THREAD))])
    assert all(SECRET.encode() not in each.read_bytes() for each in file.parent.iterdir())


def test_an_input_without_a_secret_stays_legible_in_traces(saver):
    tracer = Tracer()
    saved(line(state=Account, a=lambda state: None), saver).invoke(
        {"user": "u"}, THREAD | {"callbacks": [tracer]}
    )
    assert tracer.seen[0] == {"user": "u"}


def test_a_missing_key_loses_nothing(saver, monkeypatch):
    flow = line(state=Account, a=measure, gated=["a"])
    monkeypatch.setenv("FLOWC_SECRET_KEY", "right")
    saved(flow, saver).invoke({"apiKey": SECRET}, THREAD)
    for key in ("", "wrong"):
        monkeypatch.setenv("FLOWC_SECRET_KEY", key)
        for input in (Command(resume=YES), None, {}):
            with pytest.raises(MissingKey, match="FLOWC_SECRET_KEY"):
                saved(flow, saver).invoke(input, THREAD)
    monkeypatch.setenv("FLOWC_SECRET_KEY", "right")
    assert saved(flow, saver).invoke(Command(resume=YES), THREAD)["length"] == len(SECRET)


def test_without_a_checkpointer_no_key_is_needed(monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "/dev/null")
    tracer, graph = Tracer(), plain(line(state=Account, a=measure))
    assert graph.invoke({"apiKey": SECRET}, {"callbacks": [tracer]})["length"] == len(SECRET)
    assert SECRET not in repr(tracer.seen)


async def test_events_show_neither_the_input_nor_a_reply():
    graph = saved(line(state=Account, a=measure, gated=["a"]))
    for input in ({"apiKey": SECRET}, Command(resume=YES | {"edit": {"key": SECRET * 2}})):
        events = [event async for event in graph.astream_events(input, THREAD)]
        assert SECRET not in repr(events)
    assert events[-1]["data"]["output"]["length"] == 2 * len(SECRET)


def test_a_secret_in_an_update_is_not_legible(file, saver):
    graph, tracer = saved(line(state=Account, a=measure, gated=["a"]), saver), Tracer()
    config = THREAD | {"callbacks": [tracer]}
    graph.invoke({}, THREAD)
    with pytest.raises(InputError) as refused:
        graph.update_state(config, {"key": SECRET, "logins": SECRET})
    graph.update_state(config, {"key": SECRET})
    done = graph.invoke(Command(update={"key": SECRET * 2}, resume=YES), config)
    assert done["length"] == 2 * len(SECRET)
    assert SECRET not in repr([refused.value, tracer.seen, list(graph.get_state_history(THREAD))])
    assert all(SECRET.encode() not in each.read_bytes() for each in file.parent.iterdir())
