"""The folder that `flowc compile` writes to, where only generated files are ever replaced."""

from __future__ import annotations

import difflib
import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from flowc.codegen.bundled import LISTING, Listing
from flowc.compiler import write_project
from flowc.errors import UsageError
from flowc.state.codec import digest
from flowc.targets import Project
from flowc.terminal import one_line, say

#: Lists each file that was generated into a folder, with the digest of what was written.
#: For a JSON file that the user may add to, it has the generated data instead.
MANIFEST = ".flowc-generated.json"
_DIFF_LINES = 40


class OutputFolder:
    def __init__(self, out: Path, project: Project) -> None:
        self._out, self._project = out, project
        self._known = self._manifest()
        self._wanted = {name: self._with_users_keys(name) for name in project.files}
        #: The files that are missing or differ.
        self.stale = [name for name in project.files if not self._is_current(name)]
        #: The files of an earlier bundle that this project does not have.
        self.unneeded = [name for name in self._bundled_before() if name not in project.files]

    def show_differences(self) -> None:
        for name in self.stale:
            path, new = self._out / name, self._wanted[name]
            print(one_line(f"{path} is {'stale' if path.exists() else 'missing'}."), flush=True)
            if path.exists() and isinstance(new, str):
                lines = _text(path.read_bytes()).splitlines(), new.splitlines()
                diff = difflib.unified_diff(*lines, "on disk", "from the flow", n=1, lineterm="")
                say("\n".join(itertools.islice(diff, _DIFF_LINES)))
        for name in self.unneeded:
            print(one_line(f"{self._out / name} is no longer needed."), flush=True)

    def write(self) -> None:
        """Keeps a copy of any generated file that has been edited since."""
        replaced = [name for name in self.stale if os.path.lexists(self._out / name)]
        if foreign := [str(self._out / name) for name in replaced if name not in self._known]:
            raise UsageError(
                f"Nothing was written, as it would replace {', '.join(foreign)}, which {MANIFEST} "
                "does not list as generated. Give another --out, or move what is there."
            )
        files, shared = self._project.files, self._project.shared
        for name in [*replaced, *self.unneeded]:
            if name not in shared:
                self._remove(name)
        known = {name: each for name, each in self._known.items() if name not in self.unneeded}
        for name, content in files.items():
            known[name] = json.loads(content) if name in shared else _digest(content)
        listing = json.dumps(known, indent=2, sort_keys=True) + "\n"
        changed = {name: self._wanted[name] for name in self.stale}
        executable = self._project.executable
        write_project(Project({MANIFEST: listing} | changed, executable=executable), self._out)

    def _remove(self, name: str) -> None:
        path = self._out / name
        if _digest(path.read_bytes()) != self._known[name]:
            copies = (self._out / f"{name}.edited{number or ''}" for number in itertools.count())
            copy = path.rename(next(each for each in copies if not each.exists()))
            say(f"Note: {path} had been edited. That version is now {copy}.")
            return
        path.unlink()
        for folder in (self._out / up for up in PurePath(name).parents[:-1]):
            if os.listdir(folder) == ["__pycache__"]:
                shutil.rmtree(folder / "__pycache__")
            with suppress(OSError):  # it has other files
                folder.rmdir()

    def _is_current(self, name: str) -> bool:
        if not (path := self._out / name).exists():
            return False
        found, wanted = path.read_bytes(), self._wanted[name]
        return found == wanted if isinstance(wanted, bytes) else _text(found) == wanted

    def _with_users_keys(self, name: str) -> str | bytes:
        generated, path = self._project.files[name], self._out / name
        merge = self._project.shared.get(name)
        if not (merge and name in self._known and path.exists()):
            return generated
        earlier = self._known[name] if isinstance(self._known[name], dict) else {}
        try:
            if not isinstance(found := json.loads(path.read_bytes()), dict):
                raise ValueError("it is not a JSON object")
            merged = merge(json.loads(generated), found, earlier)
        except ValueError as error:
            raise UsageError(
                f"{path} cannot be kept up to date: {error}. Correct it, or delete it."
            ) from None
        if merged == found:
            return path.read_bytes()
        return json.dumps(merged, indent=2, ensure_ascii=False) + "\n"

    def _bundled_before(self) -> list[str]:
        """Other flows and targets may share the folder, so only this entry's bundle counts."""
        names = []
        for home in sorted({PurePath(name).parent for name in self._project.files}):
            if (listed := (home / LISTING).as_posix()) not in self._known:
                continue
            try:
                listing = Listing.read(self._out / home)
            except UsageError:  # it is stale, and will be written again
                continue
            if (home / listing.entry).as_posix() in self._project.files:
                names += [listed, *((home / name).as_posix() for name in listing.files)]
            elif listed in self._project.files:
                raise UsageError(
                    f"{self._out / home} has the bundle of {listing.entry}. Give another --out."
                )
        inside = (name for name in names if name in self._known and (self._out / name).is_file())
        return [n for n in inside if (self._out / n).resolve().is_relative_to(self._out.resolve())]

    def _manifest(self) -> dict[str, Any]:
        path = self._out / MANIFEST
        try:
            return dict(json.loads(path.read_bytes() or "{}")) if path.exists() else {}
        except (ValueError, TypeError):
            raise UsageError(
                f"{path} is damaged. Restore it, or delete it and the generated files."
            ) from None


def _text(content: bytes) -> str:
    """Whatever line endings a checkout has given it."""
    return content.decode("utf-8-sig", "backslashreplace").replace("\r\n", "\n")


def _digest(content: str | bytes) -> str:
    return digest(content if isinstance(content, str) else _text(content))
