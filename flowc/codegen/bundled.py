"""How the generated code of a bundle finds its copies of the user's files."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from flowc.errors import MissingKey, UsageError
from flowc.importing.places import is_library, module_file
from flowc.importing.projects import importing_from
from flowc.loading import loaded_files
from flowc.state.sealing import KEY_VARIABLE, given_keys

#: Beside a bundle's entry file: what the bundle has, and the folder of the user's files.
LISTING, SOURCES = "flowc-bundle.json", "flow_source"
#: True while flowc itself imports generated code, for a runner or a parity check.
being_checked = ContextVar("being_checked", default=False)
_AGAIN = "Run `flowc compile --bundle` again."


@dataclasses.dataclass(frozen=True)
class Listing:
    entry: str
    #: These three are within `SOURCES`. The flow has no file there if it is an installed package's.
    flow: str | None
    import_folders: list[str]
    canvas_settings: str | None
    needs_secret_key: bool
    #: Every other file, from the listing's own folder.
    files: list[str]

    @classmethod
    def read(cls, folder: Path) -> Listing:
        try:
            return cls(**json.loads((folder / LISTING).read_bytes()))
        except (OSError, ValueError, TypeError):
            raise UsageError(f"{folder / LISTING} is missing or damaged. {_AGAIN}") from None

    def text(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2) + "\n"


@contextmanager
def open_bundle(home: Path) -> Iterator[Path]:
    """Makes the bundle's modules importable, and gives the folder that its references start at."""
    listing, base = Listing.read(home), home / SOURCES
    copies = [
        name.removeprefix(f"{SOURCES}/") for name in listing.files if name.startswith(f"{SOURCES}/")
    ]
    if lost := [name for name in copies if not (base / name).is_file()]:
        raise UsageError(
            f"This bundle lacks {base / lost[0]}. An ignore file may have kept it from being "
            f"copied. {_AGAIN}"
        )
    if being_checked.get():
        base = _loaded_originals(listing, base, copies) or base
    elif listing.needs_secret_key and not given_keys():
        raise MissingKey(
            f"This flow holds secrets, and {KEY_VARIABLE} is not set. Set it to a long random "
            "text, the same for each server, and keep it. A key that flowc made would be lost "
            "with the container, and with it each paused run."
        )
    folders = [(base / folder).resolve() for folder in listing.import_folders]
    settings = (listing.canvas_settings or "").partition(":")[0]
    starts = [name for name in (listing.flow, settings) if name and name.endswith(".py")]
    start = (base / starts[0]).resolve() if starts else module_file(settings, folders)
    with importing_from(folders, start), _canvas_settings(listing.canvas_settings, base):
        yield base


def _loaded_originals(listing: Listing, base: Path, copies: list[str]) -> Path | None:
    """The folder that the copies were made from, if this process has the flow from there.

    One process cannot hold two modules of one name, and each would have its own classes. So the
    originals stand in for the copies, once they are known to be the same.
    """
    if listing.flow is None:
        return None
    parts = Path(listing.flow).parts
    spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    files = [*reversed(loaded_files), *(Path(str(space.get("__file__"))) for space in spaces)]
    alike = [file for file in files if file.parts[-len(parts) :] == parts]
    folders = [file.parents[len(parts) - 1] for file in alike if not is_library(str(file))]
    changed = []
    for folder in dict.fromkeys(each for each in folders if each.name != SOURCES and each.is_dir()):
        if not (names := [name for name in copies if _differ(base / name, folder / name)]):
            return folder
        changed.append((base / names[0], folder / names[0]))
    if changed:
        raise UsageError(f"{changed[0][0]} is not the same as {changed[0][1]}. {_AGAIN}")
    return None


def _differ(copy: Path, original: Path) -> bool:
    with suppress(OSError):
        return copy.read_bytes() != original.read_bytes()
    return True


@contextmanager
def _canvas_settings(reference: str | None, base: Path) -> Iterator[None]:
    """A canvas takes its settings as it loads. The deployment's own variable comes first."""
    variable = "FLOWC_CANVAS_SETTINGS"
    if reference is None or os.environ.get(variable):
        yield
        return
    is_file = reference.partition(":")[0].endswith(".py")
    os.environ[variable] = str(base / reference) if is_file else reference
    try:
        yield
    finally:
        del os.environ[variable]
