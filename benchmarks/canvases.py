"""What a canvas costs to read and to run, by its shape and size."""

import asyncio
import itertools
import json
import time

from benchmarks.timing import race, table
from flowc import compile_flow
from flowc.canvas import canvas_outputs, parse_canvas

TARGETS = ("local", "langgraph", "adk")
BLANKS = itertools.count(1)
SCRIPT = {"content": "function main({params}) { return {n: params.n + 1} }"}


def node(id, type, source=None, **data):
    values = {"n": {"type": "ref", "content": source.split(".")}} if source else {}
    return {"id": id, "type": type, "data": {"inputsValues": values, **data}}


def in_line(*middle):
    last = f"{middle[-1]['id']}.n" if middle else "start.n"
    nodes = [node("start", "start"), *middle, node("end", "end", last)]
    pairs = itertools.pairwise(each["id"] for each in nodes)
    return {"nodes": nodes, "edges": [{"sourceNodeID": a, "targetNodeID": b} for a, b in pairs]}


def chain(size, type="variable", **data):
    sources = ["start.n", *(f"n{i}.n" for i in range(size))]
    return in_line(*(node(f"n{i}", type, sources[i], **data) for i in range(size)))


def loop():
    over, each = ({"type": "ref", "content": path} for path in (["start", "n"], ["copy", "n"]))
    head = node("each", "loop", loopFor=over, loopOutputs={"n": each})
    return in_line(head | {"blocks": [node("copy", "variable", "each_locals.item")]})


#: Each canvas, with its input and its output.
CASES = {
    "Start and End": (chain(0), 1, 1),
    "20 nodes": (chain(18), 1, 1),
    "200 nodes": (chain(198), 1, 1),
    "Loop of 100": (loop(), [*range(100)], [*range(100)]),
    "Loop of 2,000": (loop(), [*range(2_000)], [*range(2_000)]),
    "20 scripts": (chain(20, "code", script=SCRIPT), 0, 20),
}


async def measure(document, given, expected):
    text = json.dumps(document)
    graph = parse_canvas(text)

    async def read(source):
        return list(parse_canvas(source).nodes)

    def run_on(target):
        runner = compile_flow(graph, target)

        async def run():
            return canvas_outputs(await runner.run({"n": given}))

        return run

    # Trailing blanks make the text new to the cache.
    reads = {"new": lambda: read(text + " " * next(BLANKS)), "again": lambda: read(text)}
    times = await race(reads, list(graph.nodes))
    # Elapsed time, as scripts run in other processes.
    runs = {target: run_on(target) for target in TARGETS}
    times |= await race(runs, {"n": expected}, rounds=3, clock=time.perf_counter)
    return [seconds * 1000 for seconds in times.values()]


def main():
    header = ["Canvas (ms)", "Read", "Read again", *(f"Run on {target}" for target in TARGETS)]
    table(header, ([name, *asyncio.run(measure(*case))] for name, case in CASES.items()))


if __name__ == "__main__":
    main()
