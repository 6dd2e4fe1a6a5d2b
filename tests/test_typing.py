"""Code written as the docs and the examples show passes mypy and pyright, and keeps its types."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from test_docs import PAGES, examples

ROOT = Path(__file__).parent.parent
#: Reading these would take minutes, and their types are not flowc's to check.
ENGINES = ["google", "langchain_core", "langgraph", "mcp", "openai", "temporalio"]
USES_AN_ENGINE = re.compile(r"^(from|import) (google|langgraph|temporalio)\b", re.MULTILINE)

PROMISES = """
from typing import assert_type

from pydantic import BaseModel

from flowc import Context, Flow, FlowRunner, compile_flow, tool
from flowc_parity import Expect, Scenario, Turn


class Order(BaseModel):
    item: str


class Other(BaseModel):
    n: int


@tool(retries=1)
async def price(item: str) -> int:
    return 1


flow = Flow("order", Order)


@flow.node
async def work(state: Order, ctx: Context) -> None:
    assert_type(await ctx.call(price, item=state.item), int)
    assert_type(await ctx.ask("How many?", int), int)


def misplaced(state: Other) -> None: ...


async def main() -> None:
    assert_type(FlowRunner(flow).run_sync().state, Order)
    assert_type((await FlowRunner(flow).resume("id")).state, Order)
    assert_type((await compile_flow(flow, "adk").run()).state, Order)
    Scenario(flow=flow, turns=[Turn(expect={"steps": 1}), Turn(expect=Expect(status="paused"))])

    # Both checkers are set to report an ignore that is not needed.
    flow.node("misplaced", misplaced)  # type: ignore
    flow.add_node("work", work)  # type: ignore
    print(FlowRunner(flow).run_sync().state.itme)  # type: ignore
"""


@pytest.fixture
def code(tmp_path):
    for number, page in enumerate(PAGES):
        source = "\n".join(example.strip() for example in examples(page))
        if source and not USES_AN_ENGINE.search(source):
            name = f"page{number}_{page.stem.replace('-', '_')}.py"
            body = textwrap.indent(source, "    ")  # a page may await at its top level
            (tmp_path / name).write_text(f"async def page() -> None:\n{body}\n", encoding="utf-8")
    for example in (ROOT / "examples").glob("*.py"):
        shutil.copy(example, tmp_path)
    (tmp_path / "promises.py").write_text(PROMISES, encoding="utf-8")
    return tmp_path


def passes(checker, *arguments, cwd):
    offline = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # no look for a newer version
    command = [sys.executable, "-m", checker, *arguments]
    done = subprocess.run(command, cwd=cwd, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_mypy(code):
    skipped = ",".join(f"{name}.*" for name in ENGINES)
    (code / "mypy.ini").write_text(f"[mypy]\n[mypy-{skipped}]\nfollow_imports = skip\n")
    # A page gives the name `flow` to one flow after another.
    options = ["--check-untyped-defs", "--allow-redefinition", "--warn-unused-ignores"]
    passes("mypy", *options, ".", cwd=code)


def test_pyright(code):
    settings = {"reportUnnecessaryTypeIgnoreComment": "error"}
    (code / "pyrightconfig.json").write_text(json.dumps(settings))
    passes("pyright", "--pythonpath", sys.executable, cwd=code)
