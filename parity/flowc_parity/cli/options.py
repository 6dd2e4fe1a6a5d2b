"""The options of `flowc parity`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


def parity(
    what: Annotated[
        list[str] | None,
        Argument(metavar="[FLOW | SCENARIOS...]", help="A flow, or scenario files and folders."),
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="T", help="A target to check. Repeat it. [default: all installed]"),
    ] = None,
    input: Annotated[
        str | None, Option(metavar="I", help="FLOW's input: JSON, a JSON file, or -.")
    ] = None,
    approve_all: Annotated[
        bool, Option("--approve-all", help="Approve FLOW's gates and calls, to compare to the end.")
    ] = False,
    answer: Annotated[
        list[str] | None,
        Option(metavar="NAME=JSON", help="Answer what a node, tool or request id of FLOW asks."),
    ] = None,
    deps: Annotated[str | None, Option(metavar="NAME", help="As for `flowc run`.")] = None,
    executor: Annotated[str | None, Option(metavar="NAME", help="As for `flowc run`.")] = None,
    record: Annotated[
        bool, Option("--record", help="Make the calls that have no stub, once, and save them.")
    ] = False,
    recording: Annotated[
        Path | None,
        Option(metavar="FILE", help="FLOW's recording, to replay or, with --record, to write."),
    ] = None,
    match: Annotated[
        str | None, Option("-k", metavar="TEXT", help="Only scenarios with this in their name.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="FIELD", help="A field that rightly varies. Repeat it.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        Option(metavar="ADDRESS", help="Let nodes connect to this HOST[:PORT], on every target."),
    ] = None,
    shuffle: Annotated[
        bool | None, Option("--shuffle/--no-shuffle", help="Shuffle completion order.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="S", help="The seed of the shuffle, or of --random.")
    ] = None,
    restart: Annotated[
        bool | None, Option("--restart/--no-restart", help="Restart from the store at each pause.")
    ] = None,
    runner: Annotated[
        bool | None,
        Option("--runner/--native", help="Use flowc's runners, and not the engines' own clients."),
    ] = None,
    compiled: Annotated[
        list[str] | None,
        Option(metavar="T=DIR", help="Check the folder that `flowc compile` wrote for a target."),
    ] = None,
    fail_under: Annotated[
        float | None, Option(metavar="PERCENT", min=0, max=100, help="The least coverage.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    json_report: Annotated[Path | None, Option(metavar="FILE", help="Write a JSON report.")] = None,
    json: Annotated[
        bool, Option("--json", help="Print the JSON report, and nothing else, on stdout.")
    ] = False,
    canonical: Annotated[
        bool, Option("--canonical", help="Run the canonical cases, even in a project.")
    ] = False,
    random: Annotated[
        int | None, Option(metavar="N", min=1, help="Check N random flows, and shrink a failure.")
    ] = None,
) -> None:
    """Check that every target gives the same result.

    It checks a FLOW with one input, or scenario files. With neither, it checks the scenarios that
    [tool.flowc] names, or else flowc's canonical cases. Each tool and model call is made at most
    once, on the local target, and replayed on the others.
    """
    options = dict(locals())
    from flowc_parity.cli.command import Command

    raise Exit(Command(**options).carry_out())
