import asyncio
import json
import os
import shutil
from importlib.util import module_from_spec, spec_from_file_location
from types import SimpleNamespace

import pytest

from flowc.engine import Probe
from flowc.targets import find_target

COMPILE = ["compile", "flows.py:gated", "--target", "langgraph", "--out", "out"]


@pytest.mark.parametrize("target", ["langgraph", "adk", "temporal"])
def test_check_follows_the_flow(flowc, quick, target):
    command = ["compile", "flows.py:gated", "--target", target, "--out", "out"]
    assert "is missing" in quick(*command, "--check", code=1).out
    assert not (flowc.folder / "out").exists()
    assert "Wrote" in quick(*command).out
    quick(*command, "--check")
    flowc.write("flows.py", flowc.read("flows.py").replace("send=add,", "send=add, more=add,"))
    stale = quick(*command, "--check", code=1)
    assert "is stale" in stale.out and "more" in stale.err
    assert "had been edited" not in quick(*command).err
    quick(*command, "--check")


@pytest.mark.parametrize("name", ["graph.py", "langgraph.json"])
def test_the_users_own_file_is_never_replaced(flowc, quick, name):
    flowc.write(f"out/{name}", "mine")
    assert name in quick(*COMPILE, code=2).err
    assert os.listdir(flowc.folder / "out") == [name] and flowc.read(f"out/{name}") == "mine"


def test_edits_to_a_generated_file_are_kept_in_a_copy(flowc, quick):
    quick(*COMPILE)
    for edit in ("one", "two"):
        flowc.write("out/graph.py", edit)
        assert "had been edited" in quick(*COMPILE).err
    quick(*COMPILE, "--check")
    assert (flowc.read("out/graph.py.edited"), flowc.read("out/graph.py.edited1")) == ("one", "two")


def test_a_checkout_with_windows_line_endings_is_up_to_date(flowc, quick):
    quick(*COMPILE)
    flowc.write("out/graph.py", flowc.read("out/graph.py").replace("\n", "\r\n"))
    quick(*COMPILE, "--check")


def test_bad_targets_and_folders(quick):
    flow = ["compile", "flows.py:gated"]
    assert "Did you mean 'adk'" in quick(*flow, "-t", "akd", "-o", "out", code=2).err
    assert "no code to generate" in quick(*flow, "-t", "local", "-o", "out", code=2).err
    assert "is a file" in quick(*flow, "-t", "adk", "-o", "flows.py", code=2).err


OWN_KEYS = {"env": ".env", "auth": {"path": "./auth.py:auth"}, "python_version": "3.13"}


@pytest.mark.parametrize("bundle", [[], ["--bundle"]])
def test_the_users_keys_in_langgraph_json_survive(flowc, quick, bundle):
    quick(*COMPILE)
    graphs = {"gated": {"path": "./graph.py:graph", "description": "é"}, "mine": "./mine.py:graph"}
    mine = {"dependencies": ["numpy", "."], "graphs": graphs} | OWN_KEYS
    flowc.write("out/langgraph.json", text := json.dumps(mine, indent=8))
    quick(*COMPILE, "--check")
    quick(*COMPILE, *bundle)
    quick(*COMPILE, *bundle, "--check")
    assert flowc.read("out/langgraph.json") == text

    flowc.write("flows.py", flowc.read("flows.py").replace('"gated"', '"renamed"'))
    quick(*COMPILE, *bundle, "--check", code=1)
    assert "had been edited" not in quick(*COMPILE, *bundle).err
    graphs["renamed"] = graphs.pop("gated")
    assert json.loads(flowc.read("out/langgraph.json")) == mine


@pytest.mark.parametrize(
    "text", ['{"env": ".env",}', "[]", '{"graphs": []}', '{"graphs": {"gated": "./mine.py:g"}}']
)
def test_a_langgraph_json_that_cannot_be_merged_is_left_alone(flowc, quick, text):
    quick(*COMPILE)
    flowc.write("out/langgraph.json", text)
    assert "langgraph.json cannot be kept up to date" in quick(*COMPILE, code=2).err
    assert flowc.read("out/langgraph.json") == text


BANK = """
from pydantic import BaseModel
from flowc import END, Executor, Flow, tool

class State(BaseModel):
    said: str = ""

@tool
def pay() -> str:
    return "paid"

async def work(state, ctx):
    return {"said": f"{await ctx.call(pay)} with {ctx.deps}"}

flow = Flow("bank", State)
flow.node("work", work)
flow.edge("work", END)
deps, executor = "own deps", Executor(before_tool=[lambda call: "own guard"])
other_deps, other_executor = "named deps", Executor(before_tool=[lambda call: "named guard"])
"""
PRODUCTION = """
from flowc import Executor

async def connect():
    return "named deps"

guard = Executor(before_tool=[lambda call: "named guard"])
"""


@pytest.mark.parametrize("bundle", [[], ["--bundle"]])
@pytest.mark.parametrize("target", ["langgraph", "adk", "temporal"])
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--deps", "other_deps", "--executor", "other_executor"],
        ["--deps", "wiring/production.py:connect", "--executor", "wiring.production:guard"],
    ],
    ids=["own", "names", "modules"],
)
def test_generated_code_has_the_deps_and_the_executor(
    flowc, quick, request, target, bundle, options
):
    if target == "temporal":
        request.getfixturevalue("temporal")
    flowc.write("bank.py", BANK)
    flowc.write("wiring/production.py", PRODUCTION)
    quick("compile", "bank.py", "-t", target, "-o", "out", *bundle, *options)
    if bundle:
        shutil.rmtree(flowc.folder / "wiring")
        (flowc.folder / "bank.py").unlink()

    async def run_the_export():
        entry = find_target(target).entry(SimpleNamespace(name="bank"))
        spec = spec_from_file_location("generated", flowc.folder / "out" / entry)
        with (probe := Probe()).attached():
            spec.loader.exec_module(module := module_from_spec(spec))
        client = find_target(target).native(module, probe, None)
        try:
            return (await client.run({})).state.said
        finally:
            await client.close()

    whose = "named" if options else "own"
    assert asyncio.run(run_the_export()) == f"{whose} guard with {whose} deps"


@pytest.mark.parametrize("bundle", [[], ["--bundle"]])
def test_wrong_deps_and_executors_are_refused_at_once(flowc, quick, bundle):
    flowc.write("bank.py", BANK)
    command = ["compile", "bank.py", "-t", "adk", "-o", "out", *bundle]
    assert "Did you mean 'other_deps'" in quick(*command, "--deps", "other_dep", code=2).err
    assert "no file" in quick(*command, "--deps", "gone.py:deps", code=2).err
    assert "Name an Executor" in quick(*command, "--executor", "deps", code=2).err
    assert not (flowc.folder / "out").exists()
