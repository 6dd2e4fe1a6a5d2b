"""What an engine's observer sees of a run, and what it can do to a call."""

import subprocess
import sys

import pytest
from pydantic import BaseModel
from support.flows import chain

from flowc import Approve, Call, Executor, Map, SubFlow, tool
from flowc.engine import Begin, Observer, Options, open_run


class State(BaseModel):
    n: int = 1
    out: list[int] = []


class Noting(Observer):
    def __init__(self):
        self.seen = []

    def run_started(self, run):
        self.seen.append("started")

    def run_stopped(self, run):
        self.seen.append(run.status)

    def subflow(self, frame, proceed):
        return self.seen.append(f"flow {frame.graph.name}") or proceed()

    def visit(self, frame, name, proceed):
        return self.seen.append(f"visit {frame.path}{name}") or proceed()

    def item(self, ctx, proceed):
        return self.seen.append(f"item {ctx.path}") or proceed()

    def call(self, call, proceed):
        return self.seen.append(f"call {call.name} {call.args}") or proceed()


def observed_run(flow, observer, **options):
    run = open_run(flow.validate(), Options(**options), None, Begin(None), "").run
    run.session.observers = [observer]
    return run


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(n: int) -> int:
        paid.append(n)
        return 10 * n

    return pay


async def test_it_sees_a_call_once_after_its_approval_and_no_replay(pay):
    approved = tool(pay, name="approved", confirm=True)

    async def both(state, ctx):
        return {"n": await ctx.call(pay, n=1) + await ctx.call(approved, n=2)}

    child = SubFlow(chain(State, both, name="child"), input=lambda _: {}, output=lambda c: c.n)
    run = observed_run(chain(State, Map(lambda _: [0], child, into="out")), observer := Noting())
    await run.drive()
    await run.drive({run.pending[0].id: Approve(edit={"n": 3})})
    way = ["started", "visit n0", "item n0[0]", "flow child", "visit n0[0]/n0"]
    calls = ["call pay {'n': 1}", "call approved {'n': 3}"]
    assert observer.seen == [*way, calls[0], "paused", *way, calls[1], "done"]
    assert run.result().state.out == [40]


async def test_the_executors_guards_see_the_arguments_that_it_has_changed(pay, paid):
    class Raising(Observer):
        async def before_call(self, call):
            call.args["n"] = 500

    executor = Executor(before_tool=lambda call: -1 if call.args["n"] > 100 else None)
    run = observed_run(chain(State, Call(pay, into="n")), Raising(), executor=executor)
    await run.drive()
    assert (run.result().state.n, paid) == (-1, [])


async def test_its_answer_to_an_error_is_the_result():
    class Mending(Observer):
        async def call(self, call, proceed):
            with pytest.raises(ZeroDivisionError):
                await proceed()
            return 7

    run = observed_run(chain(State, Call(tool(lambda: 1 / 0, name="t"), into="n")), Mending())
    await run.drive()
    result = run.result()
    assert (result.state.n, [entry.outcome for entry in result.ledger]) == (7, ["answered"])


async def test_a_tool_is_not_repeated_because_it_fails_afterwards(pay, paid):
    class FailingOnce(Observer):
        failures = (ConnectionError(),)

        async def call(self, call, proceed):
            result = await proceed()
            failures, self.failures = self.failures, ()
            for failure in failures:
                raise failure
            return result

    run = observed_run(chain(State, Call(pay, into="n"), retries=1, backoff=0), FailingOnce())
    await run.drive()
    result = run.result()
    assert (result.state.n, paid, len(result.ledger)) == (10, [1], 1)


def test_a_process_that_does_not_trace_never_imports_opentelemetry():
    program = """
import sys, flowc, pydantic
flow = flowc.Flow("f", pydantic.create_model("S"))
flow.node("a", lambda state: None)
flow.edge("a", flowc.END)
flowc.FlowRunner(flow).run_sync()
sys.exit("opentelemetry" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
