"""Generated ADK code beside hand-written, on ADK's own `Runner` and the same session service."""

import asyncio
import gc
import os
import tempfile
import time
from pathlib import Path

from google.adk import Event, Runner, Workflow
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from google.adk.workflow import START, JoinNode, node
from google.genai import types
from pydantic import BaseModel

from benchmarks.peers import message, on_flowc
from benchmarks.timing import race, table
from flowc import END, LLM, Agent, Flow, Map, ScriptedModel, SubFlow, ToolRequest, compile_flow

MESSAGE = types.Content(role="user", parts=[types.Part(text="{}")])


def job(workflow, field, file=None):
    """Runs the workflow in a new session, and gives one field of its output."""

    async def run():
        service = SqliteSessionService(file) if file else InMemorySessionService()
        session = await service.create_session(app_name="bench", user_id="u")
        runner, output = Runner(app_name="bench", node=workflow, session_service=service), None
        async for event in runner.run_async(
            user_id="u", session_id=session.id, new_message=MESSAGE
        ):
            output = event.output or output
        return output[field]

    return run


def generated(flow):
    return compile_flow(flow, "adk").module.root_agent


def hand_chain(size):
    async def count(n: int = 0):
        return Event(state={"n": n + 1}, output={"n": n + 1})

    steps = [node(count, name=f"s{i}") for i in range(size)]
    return Workflow(name="chain", edges=[(START, *steps)])


def hand_loop(size, grow=False):
    async def step(ctx, n: int = 0):
        update = {"n": n + 1}
        if grow:
            update["items"] = [*ctx.state.get("items", ()), message(n)]
        return Event(state=update, route="again" if n + 1 < size else "stop")

    async def stop(ctx):
        return ctx.state.to_dict()

    return Workflow(name="loop", edges=[(START, step), (step, {"again": step, "stop": stop})])


def hand_wide(size):
    def branch(i):
        async def body():
            return [i]

        return node(body, name=f"b{i:04}")

    async def start():
        return Event(state={"n": 1})

    async def meet(node_input: dict):
        items = [item for name in sorted(node_input) for item in node_input[name]]
        return Event(state={"items": items}, output={"items": items})

    branches = tuple(map(branch, range(size)))
    return Workflow(name="wide", edges=[(START, start, branches, JoinNode(name="join"), meet)])


def hand_map(size):
    async def split():
        return list(range(size))

    @node(parallel_worker=True)
    async def each(node_input: int):
        return node_input

    async def gather(node_input: list):
        return {"items": node_input}

    return Workflow(name="map", edges=[(START, split, each, gather)])


class Work(BaseModel):
    n: int = 0
    items: list[int] = []
    found: str = ""
    text: str = ""


def chained(name, **actions):
    flow = Flow(name, Work)
    for (step, action), following in zip(actions.items(), [*list(actions)[1:], END], strict=True):
        flow.node(step, action)
        flow.edge(step, following)
    return flow


async def add_one(state):
    return {"n": state.n + 1}


async def hand_add_one(node_input: int):
    return node_input + 1


def sub_flows(size):
    """A chain of sub-flows with three nodes each, which keep a count in the state."""
    children = [hand_chain(3).model_copy(update={"name": f"s{i}"}) for i in range(size)]
    hand = Workflow(name="outer", edges=[(START, *children)])
    child = SubFlow(chained("child", a=add_one, b=add_one, c=add_one))
    return hand, chained("outer", **{f"s{i}": child for i in range(size)}), "n", 3 * size


def mapped(size, hand_worker, child, output):
    async def split():
        return list(range(size))

    async def gather(node_input: list):
        return {"items": [int(item) for item in node_input]}

    each = node(hand_worker, parallel_worker=True, max_parallel_workers=8)
    worker = SubFlow(child, input=lambda n: {"n": n}, output=output)
    flow = chained("outer", each=Map(lambda state: range(size), worker, into="items"))
    return Workflow(name="outer", edges=[(START, split, each, gather)]), flow, "items"


def mapped_sub_flows(size):
    child = chained("child", a=add_one, b=add_one, c=add_one)
    steps = [node(hand_add_one, name=step) for step in "abc"]
    hand = Workflow(name="child", edges=[(START, *steps)])
    return *mapped(size, hand, child, lambda s: s.n), list(range(3, size + 3))


async def look_up(n: int) -> str:
    """Finds a number."""
    return str(n)


class HandModel(BaseLlm):
    """Calls `look_up` so many times, and then repeats the first message."""

    model: str = "scripted"
    calls: int = 0

    async def generate_content_async(self, llm_request, stream=False):
        contents = llm_request.contents
        call = types.Part.from_function_call(name="look_up", args={"n": len(contents)})
        part = call if len(contents) < 2 * self.calls else contents[0].parts[0]
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=1, candidates_token_count=1
        )
        yield LlmResponse(content=types.ModelContent([part]), usage_metadata=usage)


def scripted(calls):
    def script(request):
        messages = request.messages
        call = ToolRequest("look_up", {"n": len(messages)})
        return call if len(messages) < 2 * calls else messages[0]["content"]

    return ScriptedModel(script)


def research(size):
    """A Map of sub-flows, each of which calls a tool and then a model."""

    async def ask(node_input: int):
        return {"n": node_input}

    async def find(state, ctx):
        return {"found": await ctx.call(look_up, n=state.n)}

    async def arguments(state):
        return None

    steps = ask, node(FunctionTool(look_up)), LlmAgent(name="say", model=HandModel())
    say = LLM(scripted(0), "{found}", into="text")
    child = chained("child", ask=arguments, find=find, say=say)
    hand = Workflow(name="child", edges=[(START, *steps)])
    return *mapped(size, hand, child, lambda s: int(s.text)), list(range(size))


def agent(calls):
    async def prompt():
        return "Go"

    async def result(node_input: str):
        return {"text": node_input}

    hand = LlmAgent(name="agent", model=HandModel(calls=calls), tools=[look_up])
    ours = Agent(scripted(calls), "Go", tools=[look_up], into="text", max_turns=calls + 1)
    edges = [(START, prompt, hand, result)]
    return Workflow(name="outer", edges=edges), chained("outer", agent=ours), "text", "Go"


def growing(size):
    flow = on_flowc.loop_flow(size, on_flowc.append)
    return hand_loop(size, grow=True), flow, "items", [message(i) for i in range(size)]


async def in_memory():
    workloads = [  # title, rounds, by hand, flow, field, result
        ("Chain of 100", 25, hand_chain(100), on_flowc.chain_flow(100), "n", 100),
        ("Loop of 1,000", 5, hand_loop(1000), on_flowc.loop_flow(1000), "n", 1000),
        ("100 wide", 25, hand_wide(100), on_flowc.wide_flow(100), "items", list(range(100))),
        ("List growing to 1,000", 1, *growing(1000)),
        ("Map of 1,000", 3, hand_map(1000), on_flowc.map_flow(1000), "items", list(range(1000))),
        ("30 sub-flows of 3 nodes", 25, *sub_flows(30)),
        ("Map of 100 sub-flows of 3 nodes", 5, *mapped_sub_flows(100)),
        ("Map of 50 sub-flows with a tool and a model", 5, *research(50)),
        ("Agent that calls 20 tools", 25, *agent(20)),
    ]
    for title, rounds, hand, flow, field, expected in workloads:
        jobs = {"hand": job(hand, field), "generated": job(generated(flow), field)}
        best = await race(jobs, expected, rounds=rounds)
        yield f"{title}: CPU ms", best["hand"] * 1e3, best["generated"] * 1e3


async def on_sqlite():
    hand, flow, field, expected = growing(2000)
    with tempfile.TemporaryDirectory() as folder:
        workflows = {"hand": hand, "generated": generated(flow)}
        jobs = {name: job(each, field, f"{folder}/{name}") for name, each in workflows.items()}
        best = await race(jobs, expected, rounds=1, clock=time.perf_counter)
        yield "2,000 appends on SQLite: seconds", *best.values()
        sizes = (sum(f.stat().st_size for f in Path(folder).glob(f"{name}*")) for name in jobs)
        yield "2,000 appends on SQLite: MB", *(size / 1e6 for size in sizes)


async def calls_on_sqlite():
    workloads = [
        ("Map of 20 sub-flows of 3 nodes", *mapped_sub_flows(20)),
        ("Map of 20 sub-flows with a tool and a model", *research(20)),
        ("Agent that calls 20 tools", *agent(20)),
    ]
    for title, hand, flow, field, expected in workloads:
        with tempfile.TemporaryDirectory() as folder:
            workflows = {"hand": hand, "generated": generated(flow)}
            jobs = {name: job(each, field, f"{folder}/{name}") for name, each in workflows.items()}
            best = await race(jobs, expected, clock=time.perf_counter)
        yield f"{title} on SQLite: ms", best["hand"] * 1e3, best["generated"] * 1e3


async def measure():
    gc.freeze()  # or each collection would scan all of ADK's modules
    rows = [row for part in (in_memory, calls_on_sqlite, on_sqlite) async for row in part()]
    header = ["Google ADK", "Hand-written", "Generated", "Generated / hand-written"]
    table(header, ([title, hand, ours, ours / hand] for title, hand, ours in rows))


def main():
    os.environ["OTEL_SDK_DISABLED"] = "true"
    asyncio.run(measure())


if __name__ == "__main__":
    main()
