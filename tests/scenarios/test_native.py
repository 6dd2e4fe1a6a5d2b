"""`flowc parity` enters generated code as a deployment does, so what breaks there fails it."""

import json
import pkgutil
import sys
import threading
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from xml.etree.ElementTree import parse

import pytest
from pydantic import BaseModel

from flowc import END, Approve, Executor, Flow, Tool
from flowc.loading import load_flow
from flowc_parity import Scenario, check

ENTRY = {
    "langgraph": "out/graph.py",
    "adk": "out/shop_agent/agent.py",
    "temporal": "out/workflow.py",
}
GUARDED = """
from flowc import Executor

executor = Executor(before_tool=lambda call: "blocked" if call.name == "email" else None)
"""
SAVER = "from langgraph.checkpoint.memory import InMemorySaver"
WITH_DEPS = """
deps = "the real deps"
flow.node("note", lambda order, ctx: {"notes": str(ctx.deps)})
flow.edge("send", "note")
flow.edge("note", END)
"""


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("flowc_parity.checking.REPEATS", 0)


@pytest.fixture
def parity(project, request):
    """Runs `flowc parity` on the shop, through its pause, for the test's `target`."""
    target = request.getfixturevalue("target")
    if target == "temporal":
        request.getfixturevalue("temporal")
    return lambda *more: project.flowc(
        "parity", "shop.py", "--approve-all", "--target", target, *more
    )


@pytest.fixture(params=ENTRY)
def target(request):
    return request.param


def compiled(project, target, *options):
    assert (
        project.flowc("compile", "shop.py", "--target", target, "--out", "out", *options).code == 0
    )
    return "--compiled", f"{target}=out"


@pytest.mark.parametrize(
    ("target", "function"),
    [
        ("langgraph", "runtime.invocation:Invocation._restored"),
        ("langgraph", "runtime.invocation:Invocation._options"),
        ("langgraph", "runtime.interrupts:_replies"),
        ("langgraph", "runtime.state_view:StateView.note"),
        ("adk", "runtime.opening:_begin"),
        ("adk", "runtime.opening:_resume"),
        ("temporal", "runtime.hosts:WorkerHost.run_for"),
        ("temporal", "runtime.guards:SharedGuards.admit"),
    ],
)
def test_a_broken_function_that_a_runner_skips(parity, monkeypatch, target, function):
    module, _, name = function.partition(":")
    monkeypatch.setattr(f"flowc_{target}.{module}.{name}", lambda *args, **options: 1 / 0)
    assert (parity("--runner").code, parity().code) == (0, 1)


@contextmanager
def each_call(package, on_call):
    """Gives `on_call` each function of a target's runtime, or of flowc's hosting, as it starts."""
    folders = tuple(pkgutil.resolve_name(name).__path__[0] for name in (package, "flowc.hosting"))

    def trace(frame, event, argument):
        file = frame.f_code.co_filename
        if file.startswith(folders) and not file.endswith("native.py"):  # which is the client
            on_call((file, frame.f_code.co_qualname))

    before = sys.gettrace(), threading.gettrace()
    sys.settrace(trace)
    threading.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before[0])
        threading.settrace(before[1])


@pytest.mark.parametrize("target", ["langgraph", "adk"])
def test_any_broken_function_that_only_a_deployment_calls(project, target, monkeypatch):
    # A runner has this timer too, but a quick run may end before it fires.
    monkeypatch.setattr("flowc_langgraph.runtime.recorder.PATIENCE", 0)
    project.edit("shop.py", 'Flow("shop", Order)', 'Flow("shop", Order, remember=["notes"])')
    file = project.scenarios("""
        - name: twice on one thread
          stubs: {quote: 3, email: sent}
          turns: [{answers: {send: approve}}, {answers: {send: approve}}]
    """)

    def passes(on_call, *options):
        with each_call(f"flowc_{target}.runtime", on_call):
            return project.flowc("parity", file, "--target", target, *options).code == 0

    def goes_unnoticed(function):
        broken = []

        def break_it(called):
            if called == function:
                broken.append(called)
                raise RuntimeError("Broken on purpose.")

        return passes(break_it) and broken  # one that a timer calls may not be reached again

    under_a_runner, deployed = set(), set()
    assert passes(under_a_runner.add, "--runner")
    assert passes(deployed.add)
    only = {each for each in deployed - under_a_runner if "<" not in each[1]}
    assert len(only) > 10
    assert [*filter(goes_unnoticed, sorted(only))] == []


@pytest.mark.parametrize(
    ("target", "file", "old", "new"),
    [
        ("langgraph", None, "graph = build()", "graph = None"),
        ("langgraph", None, "graph = build()", f"{SAVER}\ngraph = build(InMemorySaver())"),
        ("langgraph", "out/langgraph.json", ":graph", ":nothing"),
        ("langgraph", "out/langgraph.json", "graph.py", "other.py"),
        ("langgraph", "out/langgraph.json", '"graphs"', "graphs"),
        ("langgraph", "out/langgraph.json", '"dependencies"', '"needs"'),
        ("langgraph", None, "graph = build()", "graph = build(max_steps=2)"),
        ("langgraph", None, 'add_edge(START, "price")', 'add_edge(START, "tax")'),
        ("langgraph", None, 'builder.add_edge("price", "tax")', ""),
        ("langgraph", None, "steps.node(tax)", "steps.node(stock)"),
        ("adk", None, "root_agent = build()", "root_agent = build(max_steps=2)"),
        ("adk", None, "app = app_of(root_agent)", "root_agent = None"),
        ("adk", None, "(START, start, price_node)", "(START, start, haggle_node)"),
        ("adk", None, "(stock_node, tax_node)", "(stock_node,)"),
        ("adk", None, "(merge_stock_tax, haggle_node)", "(merge_stock_tax, send_node)"),
        ("temporal", "out/worker.py", "Activities()", "Activities(max_steps=2)"),
        ("temporal", "out/worker.py", "asyncio.run(", "print(None and "),
        ("temporal", None, 'self.visit("tax"', 'self.visit("stock"'),
        ("temporal", None, 'to=["stock", "tax"]', 'to=["stock"]'),
    ],
)
def test_a_broken_edge_or_export(project, parity, target, file, old, new):
    options = compiled(project, target)
    project.edit(file or ENTRY[target], old, new)
    ran = parity(*options)
    assert (ran.code, target in ran.out.partition("\n\n")[2]) == (1, True), ran


def test_generated_code_that_drops_a_guard(project, parity, target):
    project.edit("shop.py", 'flow.edge("send", END)', f'flow.edge("send", END)\n{GUARDED}')
    options = compiled(project, target)
    assert (parity().code, parity(*options).code) == (0, 0)
    project.edit(ENTRY[target], "load_wiring(__file__)", "None")
    ran = parity(*options)
    assert (ran.code, "node 'send'" in ran.out, project.outbox) == (1, True, [])


def test_generated_code_finds_the_deps_unless_the_check_names_its_own(project, parity, target):
    project.edit("shop.py", 'flow.edge("send", END)', WITH_DEPS)
    project.write("other.py", "def deps():\n    open('opened', 'w').close()\n    return 'other'")
    options = compiled(project, target, "--deps", "other.py:deps")
    Path("opened").unlink(missing_ok=True)
    assert (parity(*options, "--deps", "deps").code, Path("opened").exists()) == (0, False)
    ran = parity(*options)
    assert (ran.code, '- "the real deps"\n+ "other"' in ran.out) == (1, True)


@pytest.mark.parametrize("target", ["langgraph"])
def test_the_export_is_the_one_that_langgraph_json_names(project, parity, target):
    options = compiled(project, target)
    project.edit(ENTRY[target], "graph = build()", "shop = build()\ngraph = build(max_steps=2)")
    graphs = {"other": "./other.py:graph", "renamed": {"path": "graph.py:shop"}}
    project.write("out/langgraph.json", json.dumps({"dependencies": ["."], "graphs": graphs}))
    assert parity(*options).code == 0


def test_a_named_executor_must_be_the_folders_own(project, parity, target):
    project.write("guards.py", GUARDED)
    named = "--executor", "guards.py:executor"
    ran = parity(*compiled(project, target), *named)
    assert (ran.code, "--out out --executor guards.py:executor" in ran.out) == (1, True), ran
    assert parity(*compiled(project, target, *named), *named).code == 0


@pytest.mark.parametrize("target", ["langgraph"])
def test_fake_deps_do_not_hide_that_the_real_ones_are_dropped(project, parity, target):
    project.edit("shop.py", 'flow.edge("send", END)', f"{WITH_DEPS}\nfake = 'fake'")
    options = *compiled(project, target), "--deps", "fake"
    assert parity(*options).code == 0
    project.edit(ENTRY[target], "checkpointer, WIRING,", "checkpointer,")
    ran = parity(*options)
    assert (ran.code, "`deps`, but is deployed without" in ran.out) == (1, True), ran


async def test_a_python_scenarios_guards_must_be_deployed_but_not_its_stand_ins(project):
    factory = "def strict():\n    return Executor(before_tool=lambda call: None)"
    project.edit("shop.py", "flow = ", f"from flowc import Executor\n{factory}\nflow = ")
    compiled(project, "langgraph")
    flow, origin = load_flow("shop.py")

    async def findings(executor):
        scenario = Scenario(
            flow=flow,
            executor=executor,
            stubs={"quote": 3},
            expect={"pending": "send"},
            compiled={"langgraph": Path("out")},
        )
        return [*map(str, (await check(scenario, ["langgraph"])).findings)]

    assert await findings(Executor([Tool(lambda: 1, name="fake")])) == []
    (finding,) = await findings(origin.loaded.strict())
    assert "`before_tool`" in finding and "--executor" in finding
    compiled(project, "langgraph", "--executor", "strict")
    assert await findings(origin.loaded.strict()) == []


@pytest.mark.parametrize(
    ("target", "file", "old", "new"),
    [
        ("langgraph", None, "graph = build()", "graph = build(executor={})"),
        ("adk", None, "root_agent = build()", "root_agent = build(executor={})"),
        ("temporal", "out/worker.py", "Activities()", "Activities(executor={})"),
    ],
)
def test_a_runner_that_stands_in_hides_no_dropped_guard(project, parity, target, file, old, new):
    project.edit("shop.py", 'flow.edge("send", END)', f'flow.edge("send", END)\n{GUARDED}')
    project.write(
        "typed.scenarios.py",
        """
        from pathlib import Path

        from flowc_parity import load_scenarios

        (scenario,) = load_scenarios(Path(__file__).with_name("shop.scenarios.yaml"))
        scenario.input = {"notes": ()}  # a tuple, which no client can send
        """,
    )
    project.scenarios("\n- {name: a, stubs: {quote: 3}, answers: {send: approve}}")
    command = "parity", "typed.scenarios.py", "--target", target, *compiled(project, target)
    ran = project.flowc(*command)
    assert (ran.code, "`input.notes` is a Python tuple" in ran.out) == (0, True), ran
    project.edit(file or ENTRY[target], old, new.format("__import__('flowc').Executor()"))
    ran = project.flowc(*command)
    assert (ran.code, "node 'send'" in ran.out) == (1, True), ran


PAYMENT = """
from decimal import Decimal

from pydantic import BaseModel

from flowc import END, Flow, tool


class Payment(BaseModel):
    amount: Decimal
    parts: list[Decimal]
    rate: float
    fee: Decimal = Decimal(0)
    said: str = ""


@tool(confirm=True)
def pay(amount: Decimal, rate: float) -> str:
    return f"{amount} {rate}"


async def settle(s, ctx):
    tip, share = await ctx.ask("Tip and share?", tuple[Decimal, float])
    paid = await ctx.call(pay, amount=s.amount, rate=s.rate)
    return {"said": f"{s.amount} {s.parts[0]} {s.rate} {s.fee} {tip} {share} {paid}"}


flow = Flow("payment", Payment)
flow.node("review", lambda s: None, pause=True)
flow.node("settle", settle)
flow.edge("review", "settle")
flow.edge("settle", END)
"""


def test_numbers_go_through_the_client_and_keep_their_zeros(project, parity, target):
    project.write("payment.py", PAYMENT)
    project.write(
        "payment.scenarios.yaml",
        """
        flow: payment.py
        scenarios:
          - name: zeros
            live: pay
            input: {amount: 10.00, parts: [0.12345678901234567890], rate: 500.10}
            answers:
              review: {approve: true, edit: {fee: 500.10}}
              settle: [[2.50, 0.50]]
              pay: {approve: true, edit: {amount: 7.00, rate: 1.10}}
            expect:
              state: {said: 10.00 0.12345678901234567890 500.1 500.10 2.50 0.5 7.00 1.1}
        """,
    )
    ran = project.flowc("parity", "payment.scenarios.yaml", "--target", target)
    assert (ran.code, "ok*" in ran.out) == (0, False), ran


class Booking(BaseModel):
    day: date | None = None


async def test_a_runner_stands_in_halfway_and_repeats_no_call():
    booked = []
    flow = Flow("booking", Booking)
    book = Tool(lambda: booked.append(1), name="book")
    flow.node("book", lambda s, ctx: ctx.call(book))
    flow.node("confirm", lambda s: None, pause=True)
    flow.edge("book", "confirm")
    flow.edge("confirm", END)

    async def results(day):
        scenario = Scenario(flow=flow, live="*", answers={"confirm": Approve(edit={"day": day})})
        verdict = await check(scenario, ["langgraph", "adk"], restart=True)
        assert verdict.findings == []
        return {(r.trace.is_native, r.fallback) for r in verdict.results[1:]}

    assert await results("2030-01-02") == {(True, None)}
    why = "A client sends JSON, and `edit.day` is a Python date."
    fix = "Give it as text, a number, a list or a dict."
    assert await results(date(2030, 1, 2)) == {(False, f"{why} {fix}")}
    assert len(booked) == 2


def test_every_report_says_that_a_runner_stood_in(project):
    project.edit("shop.py", 'Flow("shop", Order)', 'Flow("shop", Order, remember=["notes"])')
    file = project.scenarios("""
        - name: a turn is given up
          stubs: {quote: 3}
          turns: [{expect: {pending: send}}, {expect: {pending: send}}]
    """)
    ran = project.parity(file, "--junit", "r.xml", "--html", "r.html", "--json-report", "r.json")
    note = "runner stood in for the engine"
    assert (ran.code, "ok      ok*" in ran.out, note in ran.out) == (0, True, True)
    assert note in parse("r.xml").findtext(".//system-out")
    assert note in Path("r.html").read_text(encoding="utf-8")
    (scenario,) = json.loads(Path("r.json").read_text(encoding="utf-8"))["scenarios"]
    assert scenario["targets"]["langgraph"]["fallback"] in ran.out
    assert note not in project.parity(file, "--runner").out


def test_a_failure_that_a_scenario_expects_leaves_no_traceback(project, monkeypatch):
    monkeypatch.setattr("logging.root.handlers", [])  # as outside pytest
    file = project.scenarios("""
        - {name: down, stubs: {quote: {raises: "OSError: down"}}, expect: {status: failed}}
    """)
    ran = project.flowc("parity", file, "--target", "adk")
    assert (ran.code, ran.err) == (0, "")
