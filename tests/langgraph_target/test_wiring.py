"""The generated `graph` has the flow's `executor` and `deps`, as `flowc run` finds them."""

import asyncio
import sys

import pytest

from flowc.compiler import generate, load_compiled, write_project
from flowc.loading import load_flow

FLOW = """
from contextlib import asynccontextmanager
from pydantic import BaseModel
from flowc import END, Call, Executor, Flow

class Payment(BaseModel):
    result: str = ""
    env: str = ""

def pay() -> str:
    return "paid"

flow = Flow("bank", Payment)
flow.node("pay", Call(pay, into="result"))
flow.node("env", lambda state, ctx: {"env": ctx.deps})
flow.edge("pay", "env")
flow.edge("env", END)
history = []
"""
VALUES = """
executor = Executor(before_tool=lambda call: "blocked")
deps = "prod"
"""
FACTORIES = """
async def executor():
    return Executor(before_tool=lambda call: "blocked")

@asynccontextmanager
async def deps():
    history.append("opened")
    try:
        yield "prod"
    finally:
        history.append("closed")
"""
GUARDED = {"result": "blocked", "env": "prod"}


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    def compiled(wiring):
        monkeypatch.setattr(sys, "path", list(sys.path))
        (tmp_path / "bank.py").write_text(FLOW + wiring, encoding="utf-8")
        graph, origin = load_flow("bank.py", tmp_path)
        write_project(generate(graph, "langgraph", origin, out := tmp_path / "out"), out)
        return load_compiled(graph, "langgraph", out).module, origin.namespace()["history"]

    return compiled


@pytest.mark.parametrize("wiring", [VALUES, FACTORIES])
def test_the_export_has_the_guard_and_the_deps(call, compiled, wiring):
    module, _ = compiled(wiring)
    assert call(module.graph, {}) == call(module.graph, {}, context="other") == GUARDED
    assert call(module.build(deps="given"), {}) == GUARDED | {"env": "given"}


def test_a_factory_is_opened_once_for_a_loop_and_closed_with_it(compiled):
    module, history = compiled(FACTORIES)

    async def serve():
        await asyncio.gather(*(module.graph.ainvoke({}) for _ in range(5)))
        assert history == ["opened"]

    asyncio.run(serve())
    assert history == ["opened", "closed"]
    assert [module.graph.invoke({}) for _ in range(2)] == [GUARDED] * 2
    assert history == ["opened", "closed", "opened"]


async def test_a_factory_that_fails_runs_no_node_and_is_tried_again(compiled):
    module, _ = compiled(
        VALUES + "def deps():\n    history.append(1)\n    return ['prod'][len(history) - 3]"
    )
    with pytest.raises(IndexError):
        await module.graph.ainvoke({})
    assert await module.graph.ainvoke({}) == GUARDED
