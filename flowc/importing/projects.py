"""Lets several projects load in one process, where Python has one module for each name.

A project's modules take the place of their namesakes, which are set aside. The earlier project
keeps what it has imported. But an import inside a function gets whichever module has the name by
then, so a project is refused if that would give one of them another's code.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

from flowc.errors import UsageError
from flowc.importing.places import (
    LIBRARIES,
    OWN_PACKAGES,
    is_library,
    loaded_file,
    module_file,
    names_in,
    top_of,
    would_hide_a_library,
)
from flowc.importing.reach import Reach
from flowc.state.classes import SET_ASIDE, root_of

#: Two copies of such a module may read different data.
_KNOWS_ITS_PLACE = re.compile(rb"\b(__file__|__path__|__spec__|resources|pkgutil)\b")


@dataclass(eq=False)
class _Project:
    start: Path
    #: Where it would find its modules if it were alone, and the folders that others added.
    folders: list[Path]
    borrowed: list[Path]

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.start, self.folders, self.borrowed)


_projects: dict[Path, _Project] = {}
#: The folders that are on `sys.path` only because a project was loaded.
_added: set[Path] = set()


@contextmanager
def importing_from(roots: Sequence[Path], start: Path | None) -> Iterator[None]:
    """Makes the roots' modules the ones that import, for the file `start` to be loaded.

    Raises `UsageError` if the projects cannot share the process, and leaves the others whole.
    """
    roots = [root for root in roots if root not in LIBRARIES]
    if not roots:
        yield
        return
    path, modules, before = list(sys.path), dict(sys.modules), _users_folders(sys.path)
    for gone in [file for file, each in _projects.items() if each.folders[0] not in before]:
        del _projects[gone]
    earlier = list(_projects.values())
    is_alone = all(each.folders[0] == roots[0] for each in earlier)
    new = _project(start, roots, before) if start and start not in _projects else None
    # Asked for first, as another project may be running, and import while this one loads.
    in_use = set() if is_alone else {top_of(name) for each in earlier for name in each.reach.late}
    leaving = {top for root in roots for top in _namesakes(root)} - in_use
    arranged = _arranged(roots)
    if not is_alone:
        _check(earlier, new, _users_folders(arranged), leaving)
    sys.path[:] = arranged
    _swap(leaving, roots)
    if new:
        _projects[new.start] = new
    try:
        yield
        now = _users_folders(sys.path)
        own = [folder for folder in now if folder in roots or folder not in before]
        _added.update(set(own) - set(before))
        if new and set(own) - set(roots):  # its code has added to `sys.path`
            _projects[new.start] = new = _project(new.start, own or roots, before)
        if not is_alone:
            _check(earlier, new, now, ())
    except BaseException:
        if new:
            _projects.pop(new.start, None)
        if not is_alone:
            _undo(path, modules, roots)
        raise


def set_aside(name: str) -> None:
    """Frees a module's name. It stays loaded, so that its classes are found and it can return."""
    top = top_of(name)
    tree = [key for key in list(sys.modules) if top_of(key) == top and SET_ASIDE not in key]
    homes = [root_of(key, file) for key in tree if (file := loaded_file(key))]
    for key in tree if homes else ():
        sys.modules[f"{key}{SET_ASIDE}{homes[0]}"] = sys.modules.pop(key)


def _project(start: Path, own: Sequence[Path], on_path: Sequence[Path]) -> _Project:
    others = [folder for folder in on_path if folder not in own]
    common = [folder for folder in others if folder not in _added]
    return _Project(start, [*own, *common], [folder for folder in others if folder in _added])


def _users_folders(path: Sequence[str]) -> list[Path]:
    folders = dict.fromkeys(Path(entry).resolve() for entry in path)
    return [at for at in folders if not any(map(at.is_relative_to, LIBRARIES))]


def _arranged(roots: Sequence[Path]) -> list[str]:
    """`sys.path` with the roots first. One that would hide a library goes after the libraries."""
    path = list(sys.path)
    for root in reversed(roots):
        path, names = [entry for entry in path if entry != str(root)], names_in(root)
        if any(would_hide_a_library(name, root) for name in names):
            rivals = [at for at in path if Path(at) in _added and names & names_in(Path(at))]
            path = [*(entry for entry in path if entry not in rivals), str(root), *rivals]
        else:
            path.insert(0, str(root))
    return path


def _namesakes(root: Path) -> Iterator[str]:
    """The top-level names under which other modules of the user's are loaded than the root's."""
    tops = {entry.stem for entry in root.glob("*")} - {*OWN_PACKAGES, "__main__", "__init__"}
    for name in list(sys.modules):
        if top_of(name) in tops and SET_ASIDE not in name and (file := loaded_file(name)):
            own = module_file(name, [root])
            if own and own.resolve() != Path(file).resolve() and not is_library(file):
                yield top_of(name)


def _swap(leaving: Collection[str], roots: Sequence[Path]) -> None:
    importlib.invalidate_caches()
    for top in leaving:
        set_aside(top)
    taken, homes = {top_of(key) for key in list(sys.modules) if SET_ASIDE not in key}, set(roots)
    for key in list(sys.modules):
        name, aside, home = key.partition(SET_ASIDE)
        if aside and Path(home) in homes and top_of(name) not in taken:
            sys.modules[name] = sys.modules.pop(key)


def _undo(path: list[str], modules: dict[str, ModuleType], roots: Sequence[Path]) -> None:
    folders = {*roots, *_users_folders(sys.path)} - (set(_users_folders(path)) - set(roots))
    sys.path[:] = path
    for name in sys.modules.keys() - modules.keys():
        file = loaded_file(name)
        is_its_own = file and not is_library(file) and not folders.isdisjoint(Path(file).parents)
        if SET_ASIDE in name or (is_its_own and top_of(name) not in OWN_PACKAGES):
            del sys.modules[name]
    sys.modules.update(modules)


def _check(
    earlier: Sequence[_Project], new: _Project | None, path: list[Path], leaving: Collection[str]
) -> None:
    needs = [(each, name) for each in earlier for name in sorted(each.reach.late)]
    needs += [(new, name) for name in sorted(new.reach.files)] if new else []
    for project, name in needs:
        if given := _would_import(name, path, leaving):
            _compare(project, name, given)
        elif project.reach.files[name] and (top := _would_import(top_of(name), path, leaving)):
            _compare(project, name, top)  # another's package, which lacks the module
    if new:
        for other in earlier:
            _check_common_files(new, other)


def _check_common_files(new: _Project, other: _Project) -> None:
    """A file that two projects have in common is run once, with the first one's imports."""
    for file in sorted(new.reach.imported_by.keys() & other.reach.imported_by.keys()):
        for name in sorted(new.reach.imported_by[file] & other.reach.imported_by[file]):
            if given := other.reach.files[name]:
                _compare(new, name, given)


def _would_import(name: str, path: list[Path], leaving: Collection[str]) -> Path | None:
    if top_of(name) not in leaving:
        if file := loaded_file(name):
            return None if is_library(file) else Path(file)
        if package := loaded_file(top_of(name)):
            return module_file(name, [root_of(top_of(name), package)])
    return module_file(name, path)


def _compare(project: _Project, name: str, given: Path) -> None:
    own = project.reach.files[name]
    if own and (own.resolve() == given.resolve() or _are_copies(own, given)):
        return
    raise UsageError(
        f"Two projects in this process disagree on the module {name!r}: {project.start} would "
        f"get {given}, and {f'needs {own}' if own else 'has no such module of its own'}. Give "
        f"{top_of(name)!r} another name in one project, or give each project its own process. If "
        "a function imports it, moving that import to the top of the file also works."
    )


def _are_copies(one: Path, other: Path) -> bool:
    if not (os.path.isfile(one) and os.path.isfile(other)):
        return False
    source = one.read_bytes()
    return source.splitlines() == other.read_bytes().splitlines() and not (
        _KNOWS_ITS_PLACE.search(source)
    )
