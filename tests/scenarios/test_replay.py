"""Each call is made once, and a recording stands in for it afterwards."""

import asyncio
import base64
import contextlib
import json
import threading
import time
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID, uuid4, uuid5

import pytest
from pydantic import BaseModel, Field, SecretStr

from flowc import (
    END,
    Agent,
    Approve,
    Call,
    Executor,
    Flow,
    Map,
    Merge,
    ScriptedModel,
    SubFlow,
    UsageError,
    tool,
)
from flowc_parity import Scenario, check
from flowc_parity.checking import Check

ALL = ["local", "langgraph", "adk"]


class State(BaseModel):
    value: object = None


def lone(action, state=State, name="lone", **options):
    flow = Flow(name, state)
    flow.node("work", action, **options)
    flow.edge("work", END)
    return flow


@pytest.fixture
def file(tmp_path):
    return tmp_path / "calls.json"


async def passes(scenario, targets=ALL, **options):
    verdict = await check(scenario, targets, **options)
    assert verdict.passed, "\n".join(map(str, verdict.findings))
    return verdict


async def records_and_replays(file, **fields):
    scenario = Scenario(recording=file, **fields)
    assert (await passes(scenario, record=True)).recorded
    return await passes(scenario, shuffle=1, restart=True)


async def only_finding(scenario):
    (finding,) = (await check(scenario, ["langgraph"])).findings
    return finding


async def test_a_tool_that_takes_ctx_runs_once(file):
    keys = []

    @tool
    async def email(to: str, ctx) -> str:
        keys.append(ctx.idempotency_key)
        return "sent"

    flow = lone(Call(email, args={"to": "a"}, into="value"))
    await records_and_replays(file, flow=flow, expect={"state": {"value": "sent"}})
    assert len(keys) == 1


async def test_a_tool_that_pauses_is_replayed_without_its_body(file):
    ran = []

    @tool
    async def inner() -> int:
        ran.append("inner")
        return 1

    @tool
    async def book(ctx) -> str:
        ran.append("top")
        seat = await ctx.call(inner) + await ctx.ask("Which seat?", int)
        ran.append("booked")
        return f"seat {seat}"

    flow, expect = lone(Call(book, into="value")), {"state": {"value": "seat 5"}}
    await records_and_replays(file, flow=flow, answers={"work": 4}, expect=expect)
    assert ran == ["top", "inner", "top", "booked"]
    finding = await only_finding(Scenario(flow=flow, answers={"work": 9}, recording=file))
    assert "recorded with another answer" in finding.message


async def test_a_sub_flow_tool_runs_on_each_target_and_its_calls_once(file):
    ran = []

    @tool
    async def inner() -> int:
        ran.append("call")
        return 3

    async def body(state, ctx):
        ran.append("node")
        return {"value": await ctx.call(inner)}

    child = SubFlow(lone(body, name="child", pause=True), output=lambda s: s.value)
    scenario = Scenario(flow=lone(Call(child, into="value")), live="*", answers={"*": "approve"})
    await passes(scenario)
    assert ran == ["node", "call", "node", "node"]


async def test_retries_timeouts_and_caught_errors_replay(file):
    attempts = []

    @tool(retries=2, timeout=0.2, backoff=0)
    async def flaky() -> str:
        attempts.append(1)
        if len(attempts) == 1:
            await asyncio.Event().wait()
        raise KeyError(f"attempt {len(attempts)}")

    async def work(state, ctx):
        try:
            await ctx.call(flaky)
        except KeyError as error:
            return {"value": error.args[0]}

    await records_and_replays(file, flow=lone(work), expect={"state": {"value": "attempt 3"}})
    assert len(attempts) == 3


async def test_a_recorded_timeout_is_not_waited_for(file):
    def scenario(timeout):
        @tool(timeout=timeout)
        async def hang() -> None:
            await asyncio.Event().wait()

        return Scenario(
            flow=lone(Call(hang)), recording=file, expect={"error": {"kind": "timeout"}}
        )

    await passes(scenario(0.05), ["langgraph"], record=True)
    file.write_text(file.read_text().replace('"by timeout": 0.05', '"by timeout": 3600'))
    await passes(scenario(3600))


async def test_an_error_keeps_what_cannot_be_stored_and_gains_no_notes():
    @tool
    async def fetch(item: int) -> str:
        error = OSError("refused")
        error.response = range(item)
        raise error

    async def work(item, state, ctx):
        try:
            await ctx.call(fetch, item=item)
        except OSError as error:
            error.add_note(f"after {len(error.response)}")
            raise

    flow = lone(Map(lambda s: [2], work, into="value"))
    await passes(Scenario(flow=flow, live="*", expect={"error": {"message": "after 2"}}))


async def test_a_cached_tool_replays_whichever_call_comes_first(file):
    @tool(cache=True)
    async def price(item: str) -> int:
        return 1

    flow = lone(Map(lambda s: ["tea"] * 6, price, into="value"))
    await records_and_replays(file, flow=flow)


class Line(BaseModel):
    text: str
    id: UUID = Field(default_factory=uuid4)


class Generated(BaseModel):
    id: str = Field(default_factory=lambda: uuid4().hex)
    at: datetime = Field(default_factory=datetime.now)
    day: date = Field(default_factory=date.today)
    lines: Annotated[list[Line], Merge.append] = []
    value: object = None


@tool
async def echo(data: object) -> object:
    return data


async def test_generated_defaults_ids_and_once_values_are_no_difference(file):
    async def work(state, ctx):
        now = await ctx.once("now", time.time_ns)
        data = [state.id, state.at, state.day, state.lines, now, ctx.idempotency_key]
        return {"value": await ctx.call(echo, data=data)}

    child = SubFlow(
        lone(work, Generated, "child"), input=lambda s: {}, output=lambda s: {"value": s}
    )
    flow = Flow("outer", Generated, remember=["lines"])
    flow.node("own", work)
    flow.node("child", child)
    flow.edge("own", "child")
    flow.edge("child", END)
    turns = [{"input": {"lines": [{"text": text}]}} for text in ("a", "b")]
    await records_and_replays(file, flow=flow, turns=turns)

    turns[0]["input"]["lines"][0]["text"] = "changed"
    finding = await only_finding(Scenario(flow=flow, turns=turns, recording=file))
    assert (finding.kind, finding.turn, finding.step, finding.node) == ("replay", 1, 1, "own")
    assert '"text": "changed"' in finding.diff


async def test_a_run_id_that_reaches_a_call_through_a_hash_is_kept(file):
    async def work(state, ctx):
        await ctx.call(echo, data=uuid5(UUID(int=0), ctx.run_id))

    await records_and_replays(file, flow=lone(work))


async def test_a_recording_is_the_same_whatever_the_order_of_arrival(file):
    delays = [0.03, 0.02, 0.01]

    @tool
    async def slow(item: int) -> str:
        await asyncio.sleep(delays[item])
        return f"line {item}\nof two"

    scenario = Scenario(flow=lone(Map(lambda s: [0, 1, 2], slow, into="value")), recording=file)
    await passes(scenario, ["langgraph"], record=True)
    first = file.read_text()
    delays.reverse()
    await passes(scenario, ["langgraph"], record=True)
    assert file.read_text() == first
    call = next(iter(json.loads(first)["turns"][0]["calls"].values()))
    assert call["outcomes"] == [{"returns": {"$": "lines", "v": ["line 0", "of two"]}}]


async def test_a_miss_shows_the_nearest_call_and_cannot_be_caught(file):
    made = []

    @tool
    async def search(query: str, limit: int = 5) -> int:
        made.append(query)
        return 1

    async def work(state, ctx):
        for query in ("the weather in Rome", state.value):
            with contextlib.suppress(Exception):
                await ctx.call(search, query=query)

    flow = lone(work)
    await passes(Scenario(flow=flow, input={"value": "red tea"}, recording=file), record=True)
    verdict = await check(Scenario(flow=flow, input={"value": "green tea"}, recording=file), ALL)
    assert [result.outcome for result in verdict.results] == ["failed", "skipped", "skipped"]
    (finding,) = verdict.findings
    assert (
        finding.headline == "At step 1, node 'work': This call of 'search' is not in the recording."
    )
    assert '-     "query": "red tea",\n+     "query": "green tea",' in finding.diff
    assert made == ["the weather in Rome", "red tea"]


async def test_a_call_that_is_no_longer_made_fails(file):
    await passes(Scenario(flow=lone(Call(echo, args={"data": 1})), recording=file), record=True)
    finding = await only_finding(Scenario(flow=lone(lambda s: None), recording=file))
    assert (finding.node, "was not made" in finding.message) == ("work", True)


async def test_nothing_is_called_live_unless_the_scenario_says_so():
    finding = await only_finding(Scenario(flow=lone(Call(echo, args={"data": 1}))))
    assert finding.message == "Nothing answers this call of 'echo'."


async def test_an_ignored_field_may_vary_in_the_state_and_in_calls(file):
    async def work(state, ctx):
        order = {"made": time.time_ns(), "item": "tea"}
        await ctx.call(echo, data=order)
        return {"value": [order]}

    flow, expect = lone(work), {"state": {"value": [{"item": "tea"}]}}
    await records_and_replays(file, flow=flow, ignore="made", expect=expect)
    finding = await only_finding(Scenario(flow=flow, ignore="value.made", live="*"))
    assert "the calls of 'echo'" in finding.message


async def test_secrets_stay_out_of_recordings_and_findings(file):
    class Login(BaseModel):
        key: SecretStr
        token: SecretStr | None = None

    @tool(retries=1, backoff=0)
    async def log_in(key: SecretStr, header: str, ctx) -> dict:
        if ctx.attempt == 1:
            raise ValueError(f"bad {header}")
        return {"token": "tok-4242", "raw": header.encode(), "again": SecretStr("ref-9999")}

    async def work(state, ctx):
        header = f"Bearer {state.key.get_secret_value()}"
        return {"token": (await ctx.call(log_in, key=state.key, header=header))["token"]}

    flow = lone(work, Login)
    await passes(Scenario(flow=flow, input={"key": "sk-1234"}, recording=file), record=True)
    text = file.read_text()
    assert "Bearer **********" in text
    raw = base64.b64encode(b"Bearer sk-1234").decode()
    assert not [secret for secret in ("sk-1234", "tok-4242", "ref-9999", raw) if secret in text]
    await passes(Scenario(flow=flow, input={"key": "another-in-ci"}, recording=file))

    varying = lone(lambda s: {"token": f"tok-{uuid4()}"}, Login)
    finding = await only_finding(Scenario(flow=varying, input={"key": "sk-1234"}))
    assert (finding.field, finding.diff) == ("token", "The values are secret.")


async def test_the_scenarios_executor_and_deps_are_used():
    async def work(state, ctx):
        return {"value": await ctx.call("echo", data=ctx.deps)}

    executor = Executor([echo], after_tool=lambda call, result: result + 1)
    expect = {"state": {"value": 8}}
    await passes(Scenario(flow=lone(work), deps=7, executor=executor, live="echo", expect=expect))


async def test_an_approval_port_is_asked_once(file):
    asked = []

    def port(request):
        asked.append(request.id)
        return Approve({"value": date(2030, 1, 2)})

    flow, expect = lone(lambda s: None, pause=True), {"state": {"value": "2030-01-02"}}
    await records_and_replays(file, flow=flow, executor=Executor(approval=port), expect=expect)
    assert asked == ["lone:work:1:gate"]


async def test_only_a_recording_is_recorded_over(file):
    file.write_text('{"mine": 1}')
    with pytest.raises(UsageError, match="is not a recording"):
        await check(Scenario(flow=lone(lambda s: None), recording=file), ALL, record=True)
    assert file.read_text() == '{"mine": 1}'


async def test_the_text_of_errors_can_be_ignored():
    def fail(state):
        raise ValueError(uuid4())

    fields = {"flow": lone(fail), "expect": {"status": "failed"}}
    assert (await only_finding(Scenario(ignore="message", **fields))).kind == "nondeterministic"
    await passes(Scenario(ignore="error.message", **fields))


async def test_a_sync_tool_that_hangs_is_not_retried_in_a_replay_either():
    release = threading.Event()

    @tool(retries=1, timeout=0.1)
    def stuck() -> bool:
        return release.wait()

    scenario = Scenario(flow=lone(Call(stuck)), live="*", expect={"error": {"kind": "timeout"}})
    try:
        await passes(scenario, ["langgraph"])
    finally:
        release.set()


class Line(BaseModel):
    amount: Decimal


@pytest.mark.parametrize(
    ("value", "expected", "holds"),
    [
        (Decimal("2.20"), 2.2, True),
        (Decimal("2.20"), "2.20", True),
        ([Line(amount=Decimal("3.00"))], [{"amount": 3}], True),
        (Decimal("2.21"), 2.2, False),
        (Decimal(1), True, False),
        ("2.2", 2.2, False),
    ],
)
async def test_a_decimal_may_be_expected_as_a_number(value, expected, holds):
    flow = lone(lambda state: {"value": value})
    reference = await Check(Scenario(flow=flow, expect={"state": {"value": expected}})).reference()
    assert [finding.kind for finding in reference.findings] == ([] if holds else ["expectation"])


async def test_equal_calls_of_parallel_branches_replay_to_their_own(file):
    numbers = iter(range(10))

    @tool
    async def ticket() -> int:
        return next(numbers)

    async def work(state, ctx):
        async def branch(delay):
            await asyncio.sleep(delay if not file.exists() else 0.05 - delay)
            return [await ctx.once("ref", lambda: next(numbers)), await ctx.call(ticket)]

        return {"value": await asyncio.gather(branch(0.05), branch(0))}

    await records_and_replays(file, flow=lone(work), expect={"state": {"value": [[2, 3], [0, 1]]}})


async def test_a_first_version_recording_replays_though_models_are_now_told_more(file):
    def find(limit: int = 3):
        """Finds things."""

    def scenario(prompt):
        agent = Agent(ScriptedModel(["Done"]), prompt, tools=[find], into="value", output=str)
        return Scenario(flow=lone(agent), recording=file, expect={"state": {"value": "Done"}})

    limit = {"title": "Limit", "type": "integer"}
    parameters = {"additionalProperties": False, "properties": {"limit": limit}, "type": "object"}
    shown = {"description": "Finds things.", "parameters": parameters | {"title": "find"}}
    args = {"messages": [{"role": "user", "content": "Go"}], "tools": [shown | {"name": "find"}]}
    args |= {"schema": None, "settings": None}
    call = {"tool": "model.scripted", "args": args, "outcomes": [{"returns": "Done"}]}
    turn = {"calls": {"lone:work:1:model.scripted-0123456789ab-1": call}}
    file.write_text(json.dumps({"version": 1, "flow": "lone", "turns": [turn]}))
    await passes(scenario("Go"))
    assert "not in the recording" in str(await only_finding(scenario("Stop")))
