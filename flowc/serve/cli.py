"""`flowc serve`."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from flowc.canvas.settings import MIB, default_settings
from flowc.cli.invocation import run_to_end
from flowc.cli.options import Deps, ExecutorOption, StoreOption
from flowc.cli.running import Concurrency, MaxSteps
from flowc.loading import find_wiring, load_flow
from flowc.serve.access import TOKEN_VARIABLE, Access
from flowc.serve.bounds import Bounds
from flowc.serve.service import TaskService
from flowc.terminal import say

Several = list[str] | None


def serve(
    flows: Annotated[
        Several, Argument(metavar="[FLOW]...", help="Flows to serve, besides submitted canvases.")
    ] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 4000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        Option(envvar=TOKEN_VARIABLE, metavar="TEXT", help="What every request must carry."),
    ] = None,
    target: Annotated[str, Option("--target", "-t", metavar="T", help="The engine.")] = "local",
    store: StoreOption = None,
    allow_host: Annotated[
        Several, Option(metavar="HOST", help="A private host that submitted canvases may reach.")
    ] = None,
    allow_origin: Annotated[
        Several, Option(metavar="URL", help="A site whose pages may call, besides local ones.")
    ] = None,
    server_name: Annotated[
        Several, Option(metavar="NAME", help="A name that clients know this server by.")
    ] = None,
    max_running: Annotated[int, Option(metavar="N", help="Tasks at once.")] = Bounds.running,
    max_queued: Annotated[int, Option(metavar="N", help="Tasks that wait.")] = Bounds.queued,
    max_body: Annotated[int, Option(metavar="MIB", help="A request.")] = Bounds.body_bytes // MIB,
    max_task: Annotated[
        int, Option(metavar="MIB", help="What one task's nodes take and give.")
    ] = Bounds.task_bytes // MIB,
    keep_days: Annotated[
        float, Option(metavar="N", help="How long ended tasks are kept.")
    ] = Bounds.keep_days,
    keep_tasks: Annotated[
        int, Option(metavar="N", help="How many ended tasks are kept.")
    ] = Bounds.keep_tasks,
    max_steps: MaxSteps = None,
    concurrency: Concurrency = None,
    deps: Deps = None,
    executor: ExecutorOption = None,
) -> None:
    """Serve flows and FlowGram canvases as durable tasks, with a live page."""
    from flowc.serve.http.server import Server

    access = Access(token=token, names=server_name or (), origins=allow_origin or ())
    access.check_address(host)
    bounds = Bounds(
        running=max_running,
        queued=max_queued,
        body_bytes=max_body * MIB,
        task_bytes=max_task * MIB,
        keep_days=keep_days,
        keep_tasks=keep_tasks,
    )
    settings = default_settings()
    settings = replace(settings, allowed_hosts=[*settings.allowed_hosts, *(allow_host or ())])
    loaded = [load_flow(reference) for reference in flows or ()]

    async def main() -> None:
        async with AsyncExitStack() as cleanup:
            service = TaskService(
                store=store,
                target=target,
                settings=settings,
                bounds=bounds,
                max_steps=max_steps,
                concurrency=concurrency,
            )
            for graph, origin in loaded:
                its_deps, its_executor = await find_wiring(origin, deps, executor).open(cleanup)
                service.add(graph, deps=its_deps, executor=its_executor)
            server = Server(service, access, host, port)
            await cleanup.enter_async_context(service)
            server.stop_on_signals()
            say(f"Serving on {server.url} (API docs at /docs). Stop with Ctrl-C.")
            await server.serve()

    run_to_end(main())
