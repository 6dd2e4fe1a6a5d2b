"""A small flow to bundle, and ways to look into the bundle and to run it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FLOW = """
import os
from pathlib import Path
from pydantic import BaseModel, SecretStr
from flowc import END, Call, Flow, SubFlow, tool

HERE = Path(__file__).parent
{top}

class State(BaseModel):
    name: str = "a"
    text: str = ""

async def work(state, ctx):
    {body}

flow = Flow("job", State)
flow.node("work", work)
flow.edge("work", END)
{end}
"""
RUN = """
import asyncio, json, sys
import graph
print(json.dumps(asyncio.run(graph.graph.ainvoke(json.loads(sys.argv[1])))))
"""
BUNDLE = ["--target", "langgraph", "--out", "out", "--bundle"]


def tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def copied(flowc):
    return set(tree(flowc.folder / "out/flow_source"))


def deployed(flowc, input=(), **env):
    """Runs the bundle in another folder and process, once the project is deleted."""
    moved = flowc.folder.with_name("deployed")
    if flowc.folder.exists():
        (flowc.folder / "out").rename(moved)
        shutil.rmtree(flowc.folder)
    command = [sys.executable, "-c", RUN, json.dumps(dict(input))]
    return subprocess.run(command, cwd=moved, env=os.environ | env, capture_output=True, text=True)


def result(flowc, input=(), **env):
    done = deployed(flowc, input, **env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


SCENARIO = "flow: job.py\nscenarios:\n  - {name: one, live: [get], expect: {state: {text: A}}}\n"
