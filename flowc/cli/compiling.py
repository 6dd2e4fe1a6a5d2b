"""`flowc compile`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from flowc.cli.failures import FAILED
from flowc.cli.options import Deps, ExecutorOption, FlowArgument
from flowc.cli.output_folder import OutputFolder
from flowc.compiler import generate
from flowc.errors import UsageError
from flowc.loading import load_flow
from flowc.terminal import one_line, say


def compile_project(
    flow: FlowArgument,
    target: Annotated[str, Option("--target", "-t", metavar="T", help="Such as langgraph or adk.")],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The project's folder.")],
    check: Annotated[
        bool, Option("--check", help="Write nothing. Exit with 1 if the folder is out of date.")
    ] = False,
    deps: Deps = None,
    executor: ExecutorOption = None,
    bundle: Annotated[
        bool, Option("--bundle", help="Add the flow's own files, and pinned requirements.")
    ] = False,
    include: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Also bundle this file, folder, glob pattern or module."),
    ] = None,
    require: Annotated[
        list[str] | None, Option(metavar="PACKAGE", help="Also pin this installed package.")
    ] = None,
) -> None:
    """Write a flow as a project that the engine's own tools load."""
    out = out.expanduser()
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file. Give a folder.")
    if bundle:
        from flowc.bundling.assembling import assemble

        project = assemble(flow, target, out, deps, executor, include or (), require or ())
    elif include or require:
        raise UsageError("--include and --require add to a bundle. Give --bundle too.")
    else:
        graph, origin = load_flow(flow)
        project = generate(graph, target, origin, out, deps=deps, executor=executor)
    for note in project.notes:
        say(f"Note: {note}")
    folder = OutputFolder(out, project)
    if check and (folder.stale or folder.unneeded):
        folder.show_differences()
        say("Run the same command without --check to bring it up to date.")
        raise Exit(FAILED)
    if not check:
        folder.write()
    for name in project.files:
        print(one_line(f"{'Wrote' if name in folder.stale else 'Up to date:'} {out / name}"))
    for name in folder.unneeded:
        print(one_line(f"Removed {out / name}"))
