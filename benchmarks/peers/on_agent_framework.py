"""It has no `map`: a fan-out is over a fixed set of executors."""

import logging

from agent_framework import FunctionExecutor, WorkflowBuilder, WorkflowContext

from benchmarks.peers import message

logging.getLogger("agent_framework").setLevel(logging.ERROR)  # it warns of each self-loop


def starting_at(executor):
    return WorkflowBuilder(start_executor=executor, max_iterations=10**6, output_from="all")


def job(builder):
    workflow = builder.build()

    async def run():
        return (await workflow.run(0)).get_outputs()[-1]

    return run


def counter(name, size):
    async def count(n: int, ctx: WorkflowContext[int, int]) -> None:
        await (ctx.send_message if n + 1 < size else ctx.yield_output)(n + 1)

    return FunctionExecutor(count, id=name)


def chain(size):
    steps = [counter(f"s{i}", size) for i in range(size)]
    return job(starting_at(steps[0]).add_chain(steps))


def loop(size):
    step = counter("step", size)
    return job(starting_at(step).add_edge(step, step))


def grow(size):
    async def append(n: int, ctx: WorkflowContext[int, list]) -> None:
        items = [*(ctx.get_state("items") if n else ()), message(n)]
        ctx.set_state("items", items)
        await (ctx.send_message(n + 1) if n + 1 < size else ctx.yield_output(items))

    step = FunctionExecutor(append, id="step")
    return job(starting_at(step).add_edge(step, step))


def wide(size):
    def constant(name, value):
        async def send(_: int, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(value)

        return FunctionExecutor(send, id=name)

    async def collect(values: list[int], ctx: WorkflowContext[int, list]) -> None:
        await ctx.yield_output(sorted(values))

    start, branches = constant("start", 0), [constant(f"b{i}", i) for i in range(size)]
    builder = starting_at(start).add_fan_out_edges(start, branches)
    return job(builder.add_fan_in_edges(branches, FunctionExecutor(collect, id="meet")))
