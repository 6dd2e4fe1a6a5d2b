"""Generated LangGraph code against hand-written code with the same storage."""

import asyncio
import itertools
import tempfile
import time
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks import langgraph_twins as twins
from benchmarks.peers import message, on_flowc, on_langgraph
from benchmarks.timing import race, table
from flowc import compile_flow

COLUMNS = ["Workload", "Storage", "Hand-written, CPU ms", "Generated, CPU ms", "Time ratio"]
GROWTH = 2000
MESSAGES = [message(n) for n in range(GROWTH)]


def growing_flow(size):
    return on_flowc.loop_flow(size, on_flowc.append)


#: The hand-written workload, its size, the flow that does the same, the field and its last value.
WORKLOADS = [
    ("chain", 100, on_flowc.chain_flow, "n", 100),
    ("loop", 1000, on_flowc.loop_flow, "n", 1000),
    ("wide", 100, on_flowc.wide_flow, "items", list(range(100))),
    ("grow", GROWTH, growing_flow, "items", MESSAGES),
    ("map", 1000, on_flowc.map_flow, "items", list(range(1000))),
    ("chain", 3, on_flowc.chain_flow, "n", 3),
]


def generated(flow, field, saver=None):
    """Plain `ainvoke` on the generated graph."""
    graph = compile_flow(flow, "langgraph").module.build(saver)

    async def run():
        return (await graph.ainvoke({}, {"configurable": {"thread_id": uuid.uuid4().hex}}))[field]

    return run


def through_runner(flow, field, store=None):
    runner = compile_flow(flow, "langgraph", store=store)

    async def run():
        result = await runner.run()
        await runner.close()
        return getattr(result.state, field)

    return run


async def in_memory():
    rows = []
    for name, size, make_flow, field, expected in WORKLOADS:
        flow, by_hand = make_flow(size), getattr(on_langgraph, name)
        jobs = {"hand": by_hand(size), "generated": generated(flow, field)}
        best = await race(jobs, expected, rounds=9, batch=max(1, 300 // size))
        rows.append((f"{name}, {size}", "none", *in_ms(best["hand"], best["generated"])))
    flow = on_flowc.loop_flow(1000)
    jobs = {
        "hand": on_langgraph.loop(1000, InMemorySaver()),
        "generated": generated(flow, "n", InMemorySaver()),
        "runner": through_runner(flow, "n"),
    }
    best = await race(jobs, 1000)
    rows.append(("loop, 1000", "memory", *in_ms(best["hand"], best["generated"])))
    rows.append(("loop, 1000, by the runner", "memory", *in_ms(best["hand"], best["runner"])))
    table(COLUMNS, rows)


def in_ms(by_hand, ours):
    return by_hand * 1000, ours * 1000, ours / by_hand


ASKED = {"messages": [{"role": "user", "content": "Go"}]}
#: The workload, its size, its input, the field that it gives, and that field's value or length.
COMPOSED = [
    ("nested", 20, {"n": 0}, "n", 60),
    ("mapped", 100, {"n": 0}, "items", 100),
    ("agent", 1, ASKED, "messages", 4),
    ("agent", 20, ASKED, "messages", 42),
]
#: The last is what a chat client asks LangGraph's server for.
WAYS = {
    "none": (None, ["values"], False),
    "memory": (InMemorySaver, ["values"], False),
    "memory, streamed": (InMemorySaver, ["values", "updates", "messages"], True),
}


def streamed(graph, input, field, modes, subgraphs):
    async def run():
        config = {"recursion_limit": 10**6, "configurable": {"thread_id": uuid.uuid4().hex}}
        options = {"subgraphs": subgraphs, "durability": "sync" if graph.checkpointer else None}
        async for *_, mode, data in graph.astream(input, config, stream_mode=modes, **options):
            if mode == "values":
                last = data.get(field)
        return len(last) if isinstance(last, list) else last

    return run


async def composed():
    rows = []
    for (name, size, input, field, expected), way in itertools.product(COMPOSED, WAYS):
        saver, *how = WAYS[way]
        module = compile_flow(getattr(twins, f"{name}_flow")(size), "langgraph").module
        graphs = {
            "hand": getattr(twins, f"{name}_graph")(size).compile(saver and saver()),
            "generated": module.build(saver and saver()),
        }
        jobs = {kind: streamed(graph, input, field, *how) for kind, graph in graphs.items()}
        best = await race(jobs, expected, rounds=9, batch=max(1, 40 // size))
        rows.append((f"{name}, {size}", way, *in_ms(best["hand"], best["generated"])))
    table(COLUMNS, rows)


async def on_sqlite(folder, name, size, flow, field, expected):
    files = {kind: folder / f"{name}-{kind}.db" for kind in ("hand", "generated", "runner")}
    async with AsyncExitStack() as stack:
        hand, ours = [
            await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(str(files[kind])))
            for kind in ("hand", "generated")
        ]
        jobs = {
            "hand": getattr(on_langgraph, name)(size, hand),
            "generated": generated(flow, field, ours),
            "runner": through_runner(flow, field, files["runner"]),
        }
        best = await race(jobs, expected, rounds=1, clock=time.perf_counter)
    sizes = {kind: file.stat().st_size / 1e6 for kind, file in files.items()}
    return [
        (label, *in_ms(best["hand"], best[kind]), sizes["hand"], sizes[kind])
        for kind, label in [("generated", f"{name}, {size}"), ("runner", "by the runner")]
    ]


async def durable():
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            row
            for name, size, make_flow, field, expected in WORKLOADS
            if name in ("loop", "grow")
            for row in await on_sqlite(Path(folder), name, size, make_flow(size), field, expected)
        ]
    times = ["Hand-written, ms", "Generated, ms", "Time ratio"]
    table(["On SQLite", *times, "Hand-written, MB", "Generated, MB"], rows)


def main():
    asyncio.run(in_memory())
    print()
    asyncio.run(composed())
    print()
    asyncio.run(durable())


if __name__ == "__main__":
    main()
