"""What reaches a checkpointer is enough to go on from, wherever the writing stops."""

import itertools
import logging

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic import SecretStr
from support.langgraph_flows import THREAD, YES, Notes, Tally, asked, line, saved

from flowc import END, Flow, FlowError, compile_flow


class Failing(InMemorySaver):
    """Takes so many writes, and then no more."""

    allowed = float("inf")

    def count(self):
        self.allowed -= 1
        if self.allowed < 0:
            raise OSError("The disk is full.")

    def put(self, *args):
        self.count()
        return super().put(*args)

    def put_writes(self, config, writes, task_id, task_path=""):
        self.count()
        return super().put_writes(config, writes, task_id, task_path)


class Reserved(Tally):
    configurable: int = 2**100


def tangle(ran, state):
    flow = Flow("tangle", state)
    flow.node("start", lambda state: {"n": state.n + 1})
    flow.node("a", ran.node("a", failures=1), pause=True)
    flow.node("b", ran.node("b"))
    flow.node("c", ran.node("c", failures=1))
    flow.join("meet", ran.node("meet"))
    flow.edge("start", ["a", "b"])
    flow.edge("b", "c")
    flow.edge(["a", "c"], "meet")
    flow.route("meet", lambda state: "start", ["start"], max_loops=1, on_exhausted=END)
    return flow


@pytest.mark.parametrize(
    ("call", "state"),
    [("invoke", Tally), ("ainvoke", Tally), ("ainvoke", Reserved)],
    indirect=["call"],
)
def test_a_run_ends_the_same_whichever_write_is_the_last(call, state):
    ran = Notes()
    build = compile_flow(tangle(ran, state), "langgraph").module.build
    for allowed in itertools.count(1):
        ran.clear()
        saver = Failing()
        saver.allowed, graph, input, stopped = allowed, build(saver), {"n": 5}, False
        while True:
            try:
                output = call(graph, input, THREAD)
            except FlowError:
                input = None
            except OSError:
                saver.allowed, input, stopped = float("inf"), None, True
                if saver.get_tuple(THREAD) is None:
                    input = {"n": 5}
            else:
                if "__interrupt__" not in output:
                    break
                input = Command(resume=dict.fromkeys(asked(output), YES))
        expected = dict(state(n=7, notes=["a", "b", "c", "meet"] * 2))
        assert output == graph.get_state(THREAD).values == expected, allowed
        assert ran["meet"] + ran["b"] <= 5, allowed  # only what was in flight runs again
        if not stopped:
            break
    assert allowed > 30


def test_a_thread_on_sqlite_loads_no_class_of_flowcs(tmp_path, caplog):
    flow = line(a=Notes().node("a"), remember=["notes"], gated=["a"])
    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        for turn in range(1, 4):
            saved(flow, saver).invoke({"notes": "hi"} if turn > 1 else {"notes": ["hi"]}, THREAD)
            output = saved(flow, saver).invoke(Command(resume=YES), THREAD)
            assert output["notes"] == ["hi", "a"] * turn
        assert len(list(saved(flow, saver).get_state_history(THREAD))) == 12
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_secret_survives_a_serializer_that_loads_no_class():
    class Vault(Tally):
        key: SecretStr | None = None

    saver = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    flow = line(state=Vault, a=lambda s: {"key": "hunter2"}, b=lambda s: None, gated=["b"])
    saved(flow, saver).invoke({}, THREAD)
    assert saved(flow, saver).invoke(Command(resume=YES), THREAD)["key"] == SecretStr("hunter2")
