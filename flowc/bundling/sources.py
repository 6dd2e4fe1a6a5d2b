"""Picks the user's files that go into a bundle: modules, and the data that they read."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path

from flowc.bundling.barred import Bar, Barred
from flowc.bundling.modules import Modules, is_installed
from flowc.bundling.paths import Paths
from flowc.codegen.bundled import SOURCES
from flowc.errors import UsageError

MOST_BYTES, MOST_FILES = 100_000_000, 10_000
_FROM_FILE = "Build its path from `__file__`, as in `Path(__file__).parent / name`."


class Sources:
    def __init__(self, modules: Modules, project: Path, out: Path) -> None:
        """`project` is the folder of the flow's own file, and `out` is where the bundle goes."""
        self.files: set[Path] = set()
        self.notes: list[str] = []
        self._modules, self._project, self._out = modules, project, out.resolve()
        self._barred = Barred(project)
        #: Besides the files' own folders, those that a path climbs to.
        self._passed: set[Path] = set()
        self._bytes = self._modules_read = 0

    @property
    def base(self) -> Path:
        """The folder that the copies' own folder stands for."""
        roots = [module.root for module in self._modules.own.values()]
        folders = [*roots, *self._passed, *(file.parent for file in self.files)]
        return Path(os.path.commonpath(folders or [self._project]))

    def contents(self) -> dict[Path, bytes]:
        found = {file: file.read_bytes() for file in sorted(self.files)}
        for file, content in found.items():
            if self._barred.holds_key(content):
                raise _refusal("The flow uses", file, Bar.KEY)
        return found

    def require(self, file: Path, who: str = "The flow needs") -> None:
        if bar := self._barred.why(file):
            raise _refusal(who, file, bar)
        self._take(file)

    def include(self, given: str) -> None:
        """What `--include` names: a file, a folder, a glob pattern or a module."""
        path = os.path.abspath(os.path.expanduser(given))
        found = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True))
        if not found and not (given.replace(".", "_").isidentifier() and self._modules.add(given)):
            raise UsageError(f"--include {given} names no file, folder or module.")
        before = set(self.files)
        for each in map(Path, found):
            if each.is_dir() and self._is_too_wide(each):
                raise UsageError(
                    f"--include {given} is a whole home folder or repository. Name the files or "
                    "folders in it that the flow needs."
                )
            if found == [path] and (bar := self._barred.why(each)):
                raise _refusal("--include names", each, bar)
            self._offer(each, f"--include {given} matches")
        self._follow_scripts(self.files - before)

    def add_opened(self, opened: Iterable[Path]) -> None:
        """The files that were read at import. Those of the system and the user's home stay out."""
        checkout = next((up for up in self._project.parents if (up / ".git").exists()), None)
        folders = {self.base, checkout or self._project} - {Path.home(), *Path.home().parents}
        for spelled in sorted(opened):
            file = Path(os.path.abspath(spelled))
            if file in self._modules.own or not file.is_file() or is_installed(file):
                continue
            is_near = not spelled.is_absolute() or any(map(file.is_relative_to, folders))
            if not is_near or file.suffix == ".pyc" or self._modules.is_provided(file):
                continue
            if (bar := self._barred.why(file)) in (Bar.ENV, Bar.STORE, Bar.CACHE):
                self._left_out("The flow reads", file, bar)
            elif not spelled.is_absolute():
                raise UsageError(
                    f"The flow reads {spelled} from the working directory, which a deployment "
                    f"does not share. {_FROM_FILE}"
                )
            else:
                self.require(file, "As it is imported, the flow reads")

    def add_named(self) -> None:
        """The modules, and the files that their source names."""
        while self._modules_read < len(self._modules.own):  # a named file may be a script
            self._modules_read, before = len(self._modules.own), set(self.files)
            for file in sorted(self._modules.own.keys() - self.files):
                self.require(file, "The flow imports")
            paths = Paths(list(self._modules.own.values()))
            for pattern, module in sorted(paths.patterns().items()):
                self._add_pattern(pattern, module.file.name, paths.texts)
            self._follow_scripts(self.files - before)
            for module, text in paths.from_working_directory():
                if os.path.isfile(module.file.parent / text) or os.path.isfile(text):
                    self.notes.append(
                        f"{module.file.name} opens {text} from the working directory, which a "
                        f"deployment does not share. {_FROM_FILE}"
                    )

    def _follow_scripts(self, files: Iterable[Path]) -> None:
        for file in sorted(files):
            if file.suffix == ".py":
                self._modules.add_script(file)

    def _add_pattern(self, pattern: str, user: str, texts: set[str]) -> None:
        whole = Path(os.path.normpath(pattern))
        fixed = next(up for up in (whole, *whole.parents) if "*" not in str(up))
        folder, rest = _unescaped(fixed), whole.relative_to(fixed).parts
        if is_installed(folder) or self._modules.is_provided(folder):
            return
        if self._holds_code(folder) and (_is_around_home(folder) or not _picks_a_kind(rest)):
            wanted = "/".join(part for part in rest if part != "**") or "*"
            # A bare word such as "token", or any text in a home folder, may match by chance.
            may_guess = folder == self._project or not _is_around_home(folder)
            names = [text for text in texts if may_guess and {".", "/"} & {*text}]
            named = [folder / name for name in names if fnmatchcase(name, wanted)]
            found = [path for path in named if os.path.isfile(path) and _is_below(path, folder)]
            self.notes.append(
                f"{user} may read any file in {folder}. The bundle has only those that "
                "the source names. Add others with --include."
            )
        else:
            matches = map(Path, glob.glob(str(whole), recursive=True))
            found = [path for path in matches if not self._holds_code(path)]
        before = len(self.files)
        for path in sorted(found):
            self._offer(path, f"{user} names")
        if len(self.files) > before or self.files.intersection(found):
            steps = accumulate(Path(pattern).parts, os.path.join)
            climbs = [step for step in steps if step.endswith("..") and "*" not in step]
            self._passed |= {_unescaped(Path(os.path.normpath(step))) for step in climbs}

    def _offer(self, path: Path, who: str, within: tuple[Path, ...] = ()) -> None:
        """Takes a file or all of a folder, and says what it leaves out. `within` are real paths."""
        if path in self.files:
            return
        real = path.resolve()
        if real in within or not (path.is_file() or path.is_dir()) or self._is_output(real):
            return
        if bar := self._barred.why(path):
            if not (within and bar is Bar.CACHE):
                self._left_out(who, path, bar)
        elif within and not any(map(real.is_relative_to, (within[0], self._project.resolve()))):
            self.notes.append(
                f"{_shown(path)} is a link out of the project, and is left out. If the flow "
                "needs it, name it with --include."
            )
        elif path.is_file():
            self._take(path)
        elif not (within and self._is_too_wide(real)):
            for inner in sorted(path.iterdir()):
                self._offer(inner, who, (*within, real))

    def _take(self, file: Path) -> None:
        if file in self.files:
            return
        self.files.add(file)
        self._bytes += file.stat().st_size
        if self._bytes > MOST_BYTES or len(self.files) > MOST_FILES:
            raise UsageError(
                f"With {_shown(file)}, the bundle would have over {MOST_BYTES // 10**6} MB or "
                f"{MOST_FILES:,} files of yours. Let the deployment supply large data, and have "
                "git ignore it."
            )

    def _left_out(self, who: str, path: Path, bar: Bar) -> None:
        self.notes.append(f"{who} {_shown(path)}, which {bar.reason}, and is left out. {bar.fix}")

    def _holds_code(self, folder: Path) -> bool:
        """Whether it is the flow's folder, one around that, or as wide as such a one may be."""
        if not os.path.isdir(folder):
            return False
        real, roots = folder.resolve(), [self._project, *self._modules.import_folders]
        return self._is_too_wide(real) or any(root.resolve().is_relative_to(real) for root in roots)

    def _is_too_wide(self, folder: Path) -> bool:
        return _is_around_home(folder) or (folder / ".git").is_dir()

    def _is_output(self, real: Path) -> bool:
        is_apart = not self._project.resolve().is_relative_to(self._out)
        return (is_apart and real.is_relative_to(self._out)) or (
            real.name == SOURCES and not self._project.resolve().is_relative_to(real)
        )


def _refusal(who: str, path: Path, bar: Bar) -> UsageError:
    return UsageError(
        f"{who} {_shown(path)}, which {bar.reason}. A bundle never takes such a file. {bar.fix}"
    )


def _is_around_home(folder: Path) -> bool:
    return Path.home().resolve().is_relative_to(folder.resolve())


def _picks_a_kind(pattern: tuple[str, ...]) -> bool:
    """True for `*.txt` and `*/prompt.md`, and false for one that would sweep a project in."""
    return bool(pattern) and "**" not in pattern and bool(Path(pattern[-1]).suffix.strip(".*"))


def _is_below(path: Path, folder: Path) -> bool:
    return ".." not in path.parts and path.is_relative_to(folder)


def _unescaped(pattern: Path) -> Path:
    return Path(str(pattern).replace("[?]", "?").replace("[[]", "["))


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
