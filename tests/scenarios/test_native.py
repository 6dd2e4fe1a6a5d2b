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

from flowc import END, Approve, Flow, Tool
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
def test_any_broken_function_that_only_a_deployment_calls(project, target):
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
        ("langgraph", None, "graph = build()", "graph = build(max_steps=2)"),
        ("langgraph", None, 'add_edge(START, "_begin")', 'add_edge(START, "price")'),
        ("langgraph", None, 'destinations=("stock", "tax")', 'destinations=("stock",)'),
        ("langgraph", None, 'steps.node("tax")', 'steps.node("stock")'),
        ("adk", None, "root_agent = build()", "root_agent = build(max_steps=2)"),
        ("adk", None, "app = app_of(root_agent)", "root_agent = None"),
        ("adk", None, "(START, start, price)", "(START, start, haggle)"),
        ("adk", None, "(stock, tax)", "(stock,)"),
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
        return {(r.trace.is_native, r.fallback and r.fallback[:19]) for r in verdict.results[1:]}

    assert await results("2030-01-02") == {(True, None)}
    assert await results(date(2030, 1, 2)) == {(False, "A client sends JSON")}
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
