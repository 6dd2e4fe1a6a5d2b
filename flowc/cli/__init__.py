"""The `flowc` command. Only the sub-command that was asked for is imported."""

from __future__ import annotations

import io
import os
import pkgutil
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

#: Each command's typer function or group, and its line in `flowc --help`.
COMMANDS = {
    "validate": ("flowc.cli.inspecting:validate", "Report every mistake in a flow."),
    "draw": ("flowc.cli.inspecting:draw", "Print a flow as a Mermaid or SVG diagram."),
    "run": ("flowc.cli.running:run", "Run a flow."),
    "resume": ("flowc.cli.running:resume", "Go on with a paused, failed or crashed run."),
    "runs": ("flowc.cli.runs:runs", "List, show, cancel and prune stored runs."),
    "compile": ("flowc.cli.compiling:compile_project", "Write a flow as an engine's project."),
    "parity": ("flowc_parity.cli.options:parity", "Check that every target gives the same result."),
    "init": ("flowc_parity.cli.starter:init", "Start a project, with a flow and its checks."),
    "serve": ("flowc.serve.cli:serve", "Serve flows over HTTP."),
    "worker": ("flowc.cli.worker:worker", "Run a Temporal worker."),
}
#: How long the process waits at its end for what a timeout left running, in seconds: for tools,
#: whose results are stored, and then for any other function.
_TOOLS_GRACE, _GRACE = 30, 0.5


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Runs the command line in `sys.argv`, or `args`, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    code = execute(sys.argv[1:] if args is None else args)
    if args is None:
        if late := sys.modules.get("flowc.kernel.late"):  # which is loaded if a flow has run
            with suppress(KeyboardInterrupt):
                late.wait_before_exit(_TOOLS_GRACE, _announce_wait)
        watchdog = threading.Timer(_GRACE, _leave_threads_behind, [code])
        watchdog.daemon = True
        watchdog.start()
    sys.exit(code)


def execute(args: Sequence[str]) -> int:
    """Runs a command line, and returns its exit code. Any error becomes a message here."""
    try:
        command = typer.main.get_command(_app(args[0] if args else None))
        command.main(list(args), "flowc")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        from flowc.cli.failures import report

        return report(error)
    return 0


def _app(asked: str | None) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
    app.callback()(_root)
    for name, (reference, summary) in COMMANDS.items():
        if name == asked:
            command = pkgutil.resolve_name(reference)
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name)
            else:
                app.command(name)(command)
        elif asked not in COMMANDS:  # it is only listed
            app.command(name, help=summary)(lambda: None)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"flowc {version('flowc')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Write an agent workflow once; run it locally, on LangGraph, Google ADK or Temporal.

    Exit codes: 0 success, 1 failed or denied, 2 bad usage, definition, input or answer, 3 paused.
    """


def _announce_wait(calls: list[str]) -> None:
    print(
        f"Waiting up to {_TOOLS_GRACE} s for {', '.join(calls[:3])} to return, to store the "
        "result. Ctrl-C gives up.",
        file=sys.stderr,
        flush=True,
    )


def _leave_threads_behind(code: int) -> None:
    """Python joins its pools' threads before it exits. By now the idle ones have ended."""
    if any(thread.name.startswith("flowc_") for thread in threading.enumerate()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
