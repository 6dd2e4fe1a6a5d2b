"""Two projects in one process each get their own modules, or the second is refused."""

import json
import subprocess
import sys

import pytest

FLOW = """
import importlib, sys
from pathlib import Path
from typing import Any
from pydantic import BaseModel
from flowc import END, Flow
{top}
class State(BaseModel):
    limit: Any = None
class Item(BaseModel):
    n: int = 0
def read(state):
    {late}
    return {{"limit": LIMIT}}
flow = Flow("job", State)
flow.node("read", read)
flow.edge("read", END)
"""
#: Loads the projects in turn, and only then runs them.
BOTH = """
import importlib, json, sys
from flowc import FlowRunner
from flowc.errors import UsageError
from flowc.loading import load_flow
import asyncio

def load(name):
    if name.endswith(".py"):
        runner = FlowRunner(load_flow(name)[0])
        return lambda: asyncio.run(runner.run({})).state.limit
    graph = importlib.import_module(f"{name}.graph").graph
    return lambda: graph.invoke({})["limit"]

runs = []
for name in sys.argv[1:]:
    try:
        runs.append(load(name))
    except UsageError as error:
        runs.append(error.__str__)
    if "WARM" in __import__("os").environ:
        runs[-1]()
print(json.dumps([run() for run in runs]))
"""
OWN = "LIMIT = {limit}"
POLICY = "from policy import LIMIT"


def write(flowc, files, top="", late="pass"):
    for name, limit in (("a", 1), ("b", 2)):
        flowc.write(f"{name}/flow.py", FLOW.format(top=top, late=late))
        for file, text in files.items():
            flowc.write(f"{name}/{file}", text.format(limit=limit))


def python(flowc, script, *args):
    command = [sys.executable, "-c", script, *args]
    done = subprocess.run(command, cwd=flowc.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def limits(flowc):
    return python(flowc, BOTH, "a/flow.py", "b/flow.py", "a/flow.py")


@pytest.mark.parametrize(
    ("files", "top"),
    [
        ({"policy.py": OWN}, POLICY),
        ({"rules/policy.py": OWN}, "from rules.policy import LIMIT"),
        ({"rules/__init__.py": "from .n import *", "rules/n.py": OWN}, "from rules import LIMIT"),
        ({"flowchart.py": OWN}, "from flowchart import LIMIT"),
        ({"policy.py": OWN, "wave.py": ""}, POLICY),
        ({"policy.py": "from config import LIMIT", "config.py": OWN}, POLICY),
    ],
)
def test_each_keeps_what_it_imports_at_the_top(flowc, files, top):
    write(flowc, files, top)
    assert limits(flowc) == [1, 2, 1]


@pytest.mark.parametrize(
    ("files", "top", "late"),
    [
        ({"policy.py": OWN}, "", POLICY),
        ({"policy.py": OWN}, "import policy", POLICY),
        ({"policy.py": OWN}, "", "LIMIT = importlib.import_module('policy').LIMIT"),
        ({"policy.py": OWN}, "NAME = 'policy'", "LIMIT = importlib.import_module(NAME).LIMIT"),
        ({"policy/n.py": OWN}, "", "from policy.n import LIMIT"),
        ({"same.py": POLICY, "policy.py": OWN}, "", "from same import LIMIT"),
        (
            {"policy.py": "LIMIT = int(open(__file__ + '.n').read())", "policy.py.n": "{limit}"},
            "",
            POLICY,
        ),
        (
            {"lib/policy.py": OWN},
            f"sys.path.append(str(Path(__file__).parent / 'lib'))\n{POLICY}",
            "pass",
        ),
        ({"policy.py": OWN, "../common.py": POLICY}, "from common import LIMIT", "pass"),
    ],
)
def test_a_project_is_refused_if_one_would_get_the_others_module(flowc, files, top, late):
    write(flowc, files, top, late)
    first, refusal, again = limits(flowc)
    assert first == again == 1
    assert "disagree on the module 'policy" in refusal and "its own process" in refusal


def test_an_optional_module_does_not_come_from_another_project(flowc):
    write(flowc, {}, f"try:\n    {POLICY}\nexcept ImportError:\n    LIMIT = 0")
    flowc.write("a/policy.py", "LIMIT = 1")
    first, refusal, _ = limits(flowc)
    assert first == 1 and "has no such module" in refusal


def test_a_project_that_fails_to_load_leaves_the_first_whole(flowc):
    write(flowc, {"policy.py": "LIMIT = 1"}, late=POLICY)
    flowc.write("b/flow.py", "raise SystemExit")
    script = BOTH + "assert sys.modules['flow'].__file__.endswith('a/flow.py')"
    assert python(flowc, script, "a/flow.py", "b/flow.py")[0] == 1


def test_identical_copies_keep_their_classes(flowc):
    late = "import kinds; LIMIT = isinstance(ITEM, kinds.Kind)"
    write(flowc, {"kinds.py": "class Kind: pass"}, "from kinds import Kind\nITEM = Kind()", late)
    assert limits(flowc) == [True, True, True]


@pytest.mark.parametrize("options", [[], ["--bundle"]])
def test_generated_folders(flowc, quick, monkeypatch, options):
    def generated(files, **where):
        write(flowc, files, **where)
        for name in "ab":
            quick("compile", f"{name}/flow.py", "-t", "langgraph", "-o", f"out_{name}", *options)
        return python(flowc, BOTH, "out_a", "out_b")

    assert generated({"policy.py": OWN}, top=POLICY) == [1, 2]
    monkeypatch.setenv("WARM", "1")
    first, refusal = generated({"policy.py": OWN}, late=POLICY)
    assert first == 1 and "module 'policy'" in refusal
    assert generated({"policy.py": "LIMIT = 33"}, late=POLICY) == [33, 33]


def test_stored_classes_and_the_executor_are_the_projects_own(flowc):
    write(flowc, {}, top="executor = object()")
    script = """
from flowc.loading import find_wiring, load_flow
from flowc.state.codec import Codec
for graph, origin in [load_flow(f"{name}/flow.py") for name in "ab"]:
    own = origin.namespace()
    writer, reader = Codec(), Codec()
    for codec in (writer, reader):
        codec.classes.learn(graph.state)
    assert own["State"] is graph.state and find_wiring(origin).executor is own["executor"]
    assert isinstance(reader.decode(writer.encode(own["Item"]())), own["Item"])
print("true")
"""
    assert python(flowc, script)
