"""`flowc run` and `flowc resume`."""

from typing import Annotated

from typer import Exit, Option

from flowc.cli.inputs import read_input
from flowc.cli.invocation import Invocation
from flowc.cli.options import (
    Deps,
    ExecutorOption,
    FlowArgument,
    JsonOption,
    RunArgument,
    StoreOption,
)
from flowc.cli.replies import parse_replies
from flowc.state.json_data import JsonData

MaxSteps = Annotated[int | None, Option(metavar="N", help="The most supersteps. [default: 10000]")]
Concurrency = Annotated[int | None, Option(metavar="N", help="The most nodes that run at once.")]
NoPrompt = Annotated[bool, Option("--no-prompt", help="Pause at requests, even on a terminal.")]
Stream = Annotated[
    bool | None,
    Option(help="Show tokens and progress on stderr. [default: on a terminal]", show_default=False),
]


def run(
    flow: FlowArgument,
    input: Annotated[
        str | None, Option("--input", "-i", metavar="I", help="JSON, a JSON file, or - for stdin.")
    ] = None,
    target: Annotated[str, Option("--target", "-t", metavar="T", help="The engine.")] = "local",
    store: StoreOption = None,
    run_id: Annotated[str | None, Option(metavar="ID", help="An id for the new run.")] = None,
    thread: Annotated[str | None, Option(metavar="ID", help="The thread to carry on.")] = None,
    force: Annotated[
        bool, Option("--force", help="Carry the thread on, though a field seems renamed.")
    ] = False,
    json: JsonOption = False,
    max_steps: MaxSteps = None,
    concurrency: Concurrency = None,
    deps: Deps = None,
    executor: ExecutorOption = None,
    no_prompt: NoPrompt = False,
    stream: Stream = None,
) -> None:
    """Run a flow, and print its final state."""
    invocation = Invocation(
        flow, run_id, target, store, max_steps, concurrency, deps, executor, json, no_prompt, stream
    )
    raise Exit(
        invocation.carry_out(lambda: invocation.run(JsonData(read_input(input)), thread, force))
    )


def resume(
    flow: FlowArgument,
    run_id: RunArgument,
    approve: Annotated[list[str] | None, Option(metavar="ID", help="Approve a request.")] = None,
    edit: Annotated[
        list[str] | None, Option(metavar="ID=JSON", help="Approve a request, with new values.")
    ] = None,
    deny: Annotated[list[str] | None, Option(metavar="ID", help="Deny a request.")] = None,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Why it is denied.")] = None,
    answer: Annotated[
        list[str] | None, Option(metavar="ID=JSON", help="Answer a question.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Go on under a changed flow, if the run still fits.")
    ] = False,
    rerun: Annotated[
        list[str] | None, Option(metavar="CALL_ID", help="Make a finished call again.")
    ] = None,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="T", help="[default: the run's own]")
    ] = None,
    store: StoreOption = None,
    json: JsonOption = False,
    max_steps: MaxSteps = None,
    concurrency: Concurrency = None,
    deps: Deps = None,
    executor: ExecutorOption = None,
    no_prompt: NoPrompt = False,
    stream: Stream = None,
) -> None:
    """Go on with a run that paused, failed, crashed or was canceled."""
    invocation = Invocation(
        flow, run_id, target, store, max_steps, concurrency, deps, executor, json, no_prompt, stream
    )
    given = (approve or [], edit or [], deny or [], reason, answer or [])
    raise Exit(
        invocation.carry_out(lambda: invocation.resume(parse_replies(*given), force, rerun or []))
    )
