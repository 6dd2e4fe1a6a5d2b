"""Ten times the size beside a tenth of it: the ratio of CPU time, and of peak memory.

Each job runs in a fresh process, after a tiny run of itself has loaded what it imports.
"""

import asyncio
import multiprocessing
import tempfile
import time
import tracemalloc
from pathlib import Path

from benchmarks.peers import on_flowc
from benchmarks.timing import table
from flowc import END, Approve, Flow, FlowRunner, Map
from flowc.compiler import generate
from flowc.loading import Origin


def diamonds(size):
    """Forks, joins and loops, so that every analysis has work to do."""
    flow, count = Flow("large", on_flowc.State), size // 4
    for i in range(count):
        fork, left, right, meet = (f"{part}{i}" for part in ("fork", "left", "right", "meet"))
        for name in (fork, left, right):
            flow.node(name, on_flowc.count)
        (flow.join if i % 2 else flow.node)(meet, on_flowc.count)
        flow.edge(fork, [left, right])
        flow.edge([left, right], meet)
        after = f"fork{i + 1}" if i + 1 < count else END
        flow.route(meet, on_flowc.same, [fork, after], max_loops=2)
    return flow


def validate(size):
    assert len(diamonds(size).validate().nodes) == size


def compile_for(target, size):
    origin = Origin("flow", Path("large.py").resolve())
    assert generate(diamonds(size).validate(), target, origin, Path("out")).files


def compile_langgraph(size):
    compile_for("langgraph", size)


def compile_adk(size):
    compile_for("adk", size)


def pause_and_resume(flow, size):
    with tempfile.TemporaryDirectory() as folder:
        options = {"store": f"{folder}/runs.db", "max_steps": size + 5}
        paused = FlowRunner(flow, **options).run_sync()
        replies = {paused.pending[0].id: Approve()}
        assert (
            len(FlowRunner(flow, **options).resume_sync(paused.run_id, replies).state.items) == size
        )


def gated(first):
    flow = Flow("gated", on_flowc.State)
    flow.node("work", first)
    flow.node("last", on_flowc.count, pause=True)
    flow.edge("last", END)
    return flow


def steps(size):
    assert len(asyncio.run(on_flowc.grow(size)())) == size


def stored_steps(size):
    flow = gated(on_flowc.append)
    flow.route("work", lambda s: "work" if s.n < size else "last", ["work", "last"], max_loops=size)
    pause_and_resume(flow, size)


def stored_items(size):
    flow = gated(Map(lambda state: range(size), on_flowc.same, into="items"))
    flow.edge("work", "last")
    pause_and_resume(flow, size)


JOBS = [
    ("Validating 10,000 nodes", validate, 10_000),
    ("Compiling 10,000 nodes for LangGraph", compile_langgraph, 10_000),
    ("Compiling 10,000 nodes for ADK", compile_adk, 10_000),
    ("Running 100,000 steps, with a growing list", steps, 100_000),
    ("Running, storing and resuming those", stored_steps, 100_000),
    ("Running, storing and resuming 100,000 Map items", stored_items, 100_000),
]


def seconds(job, size):
    job(8)
    started = time.process_time()
    job(size)
    return time.process_time() - started


def megabytes(job, size):
    job(8)
    tracemalloc.start()
    job(size)
    return tracemalloc.get_traced_memory()[1] / 1e6


def main():
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for title, job, size in JOBS:
            row = [title]
            for measure in (seconds, megabytes):
                tenth, whole = (pool.apply(measure, (job, n)) for n in (size // 10, size))
                row += [whole, f"{whole / tenth:.1f}x"]
            rows.append(row)
    table(["Job", "CPU s", "Against a tenth", "Peak MB", "Against a tenth"], rows)


if __name__ == "__main__":
    main()
