"""`flowc worker`."""

from __future__ import annotations

import asyncio
from contextlib import AsyncExitStack, suppress

from flowc.cli.options import Deps, ExecutorOption, FlowArgument
from flowc.compiler import compile_flow
from flowc.loading import find_wiring, load_flow
from flowc.terminal import say


def worker(flow: FlowArgument, deps: Deps = None, executor: ExecutorOption = None) -> None:
    """Run a Temporal worker for a flow, until Ctrl-C or SIGTERM.

    TEMPORAL_ADDRESS and the SDK's other settings name the server. Runs go to such workers when
    they are started with FLOWC_TEMPORAL_WORKERS=outside.
    """
    graph, origin = load_flow(flow)
    module = compile_flow(graph, "temporal").module
    from flowc_temporal.runtime import connect, serve  # once the extra is known to be there

    async def work() -> None:
        client = await connect()
        async with AsyncExitStack() as cleanup:
            given, tools = await find_wiring(origin, deps, executor).open(cleanup)
            activities = module.Activities(executor=tools, deps=given)
            say(f"Working on the task queue {module.TASK_QUEUE}. Stop with Ctrl-C.")
            await serve(module.TASK_QUEUE, module.Workflow, activities, client)

    with suppress(KeyboardInterrupt):
        asyncio.run(work())
