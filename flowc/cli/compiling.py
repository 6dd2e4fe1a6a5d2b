"""`flowc compile`."""

import difflib
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from flowc.cli.failures import FAILED
from flowc.cli.options import Deps, ExecutorOption, FlowArgument
from flowc.compiler import generate, write_project
from flowc.errors import UsageError
from flowc.loading import load_flow
from flowc.state.codec import digest
from flowc.targets import Project
from flowc.terminal import one_line, say

#: Lists each file that was generated into a folder, with the digest of what was written.
MANIFEST = ".flowc-generated.json"
_DIFF_LINES = 40


def compile_project(
    flow: FlowArgument,
    target: Annotated[str, Option("--target", "-t", metavar="T", help="Such as langgraph or adk.")],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The project's folder.")],
    check: Annotated[
        bool, Option("--check", help="Write nothing. Exit with 1 if the folder is out of date.")
    ] = False,
    deps: Deps = None,
    executor: ExecutorOption = None,
) -> None:
    """Write a flow as a project that the engine's own tools load."""
    out = out.expanduser()
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out {out} is a file. Give a folder.")
    graph, origin = load_flow(flow)
    project = generate(graph, target, origin, out, deps=deps, executor=executor)
    for note in project.notes:
        say(f"Note: {note}")
    found = {name: _read(out / name) for name in project.files}
    stale = {name: text for name, text in found.items() if text != project.files[name]}
    if check and stale:
        _show_stale(stale, project, out)
        raise Exit(FAILED)
    if not check:
        _write(stale, project, out)
    for name in project.files:
        print(one_line(f"{'Wrote' if name in stale else 'Up to date:'} {out / name}"))


def _read(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else None


def _show_stale(stale: Mapping[str, str | None], project: Project, out: Path) -> None:
    for name, text in stale.items():
        print(one_line(f"{out / name} is {'missing' if text is None else 'stale'}."), flush=True)
        if text is not None:
            old, new = text.splitlines(), project.files[name].splitlines()
            diff = difflib.unified_diff(old, new, "on disk", "from the flow", n=1, lineterm="")
            say("\n".join(itertools.islice(diff, _DIFF_LINES)))
    say("Run the same command without --check to bring it up to date.")


def _write(stale: Mapping[str, str | None], project: Project, out: Path) -> None:
    """Replaces only generated files, and keeps a copy of any that has been edited since."""
    known = _manifest(out)
    replaced = {name: text for name, text in stale.items() if text is not None}
    if foreign := [str(out / name) for name in replaced if name not in known]:
        raise UsageError(
            f"Nothing was written, as it would replace {', '.join(foreign)}, which {MANIFEST} "
            "does not list as generated. Give another --out, or move what is there."
        )
    for name, text in replaced.items():
        if digest(text) != known[name]:
            copies = (out / f"{name}.edited{number or ''}" for number in itertools.count())
            copy = (out / name).rename(next(path for path in copies if not path.exists()))
            say(f"Note: {out / name} had been edited. That version is now {copy}.")
    known |= {name: digest(text) for name, text in project.files.items()}
    listing = json.dumps(known, indent=2, sort_keys=True) + "\n"
    write_project(Project({MANIFEST: listing} | {n: project.files[n] for n in stale}), out)


def _manifest(out: Path) -> dict[str, str]:
    try:
        return dict(json.loads(_read(out / MANIFEST) or "{}"))
    except (ValueError, TypeError):
        raise UsageError(
            f"{out / MANIFEST} is damaged. Restore it, or delete it and the generated files."
        ) from None
