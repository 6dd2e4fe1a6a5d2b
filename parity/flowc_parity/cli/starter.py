"""`flowc init`."""

from __future__ import annotations

import shlex
import tempfile
from contextlib import redirect_stdout
from importlib.resources import files
from io import StringIO
from pathlib import Path
from typing import Annotated

from typer import Argument

from flowc.bundling.wheels import flowc_requirement
from flowc.cli.compiling import compile_project
from flowc.errors import UsageError

_FLOW, _TARGETS = "triage.py", ["adk", "langgraph"]
_TEMPLATES = {
    _FLOW: "triage.py.txt",
    "scenarios/triage.scenarios.yaml": "triage.scenarios.yaml",
    ".github/workflows/parity.yml": "parity.yml",
}
#: A project may well have these already, and the rest works without them.
_OPTIONAL = {
    "pyproject.toml": '[tool.flowc]\nscenarios = ["scenarios"]\nfail-under = 100\n',
    ".gitignore": "__pycache__/\n.flowc/\nreports/\n",
}


def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
) -> None:
    """Start a project: a flow, its scenarios, its generated code and a GitHub Actions workflow.

    It never overwrites a file.
    """
    wanted = _project()
    new = {name: data for name, data in wanted.items() if not _is_taken(folder, name)}
    differing = [
        name
        for name in sorted(wanted.keys() - new.keys())
        if not (folder / name).is_file() or (folder / name).read_bytes() != wanted[name]
    ]
    if clashes := [name for name in differing if name not in _OPTIONAL]:
        raise UsageError(
            f"Nothing was written, as other files are in the way of {', '.join(clashes)}. "
            "Move them, or give another folder: flowc init DIR"
        )
    for name, data in new.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("xb") as file:
            file.write(data)
        print(f"Wrote {folder / name}")
    for name in differing:
        print(f"\nKept your {name}. You may want to add:\n\n{_OPTIONAL[name]}", end="")
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    print(f"\nNext: {enter}flowc parity scenarios")


def _is_taken(folder: Path, name: str) -> bool:
    path = folder / name
    return path.is_symlink() or path.exists() or any(map(Path.is_file, path.parents))


def _project() -> dict[str, bytes]:
    templates = files("flowc_parity") / "templates" / "starter"
    texts = {name: (templates / file).read_text("utf-8") for name, file in _TEMPLATES.items()}
    with tempfile.TemporaryDirectory(prefix="flowc-init-") as scratch, redirect_stdout(StringIO()):
        (flow := Path(scratch, _FLOW)).write_text(texts[_FLOW], encoding="utf-8")
        for target in _TARGETS:
            compile_project(str(flow), target, Path(scratch, "generated", target))
        for file in sorted(filter(Path.is_file, Path(scratch, "generated").rglob("*"))):
            texts[file.relative_to(scratch).as_posix()] = file.read_text(encoding="utf-8")
    line, vendored = flowc_requirement(_TARGETS)
    texts |= _OPTIONAL | {"requirements-flowc.txt": f"{line}\n"}
    return {name: text.encode() for name, text in texts.items()} | vendored
