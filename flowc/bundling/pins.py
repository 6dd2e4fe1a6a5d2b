"""Pins what a flow imports, and all that this needs in turn, at the versions installed here."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property
from importlib.metadata import Distribution, PackageNotFoundError, distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from flowc.bundling.wheels import Wheel, direct_origin, git_url, repack
from flowc.errors import UsageError
from flowc.importing.places import loaded_file
from flowc.targets import Requirements

#: A bundle is often made on one system and deployed on another.
_PLATFORMS = {
    "linux": {"platform_system": "Linux", "os_name": "posix"},
    "darwin": {"platform_system": "Darwin", "os_name": "posix"},
    "win32": {"platform_system": "Windows", "os_name": "nt"},
}


class Pins:
    def __init__(self, packages: Mapping[str, Collection[str]]) -> None:
        """`packages` are the top-level ones of flowc and the target, by their distribution."""
        self.notes: list[str] = []
        self._packages = packages
        #: The extras of each distribution that is asked for.
        self._wanted: dict[str, set[str]] = {name: set() for name in packages}
        self._installed = cache(_installed)
        self._requires = cache(_requires)

    def require(self, text: str) -> None:
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            raise UsageError(
                f"--require {text} is not a package, such as psycopg[binary]."
            ) from None
        found = self._installed(name := canonicalize_name(wanted.name))
        if not (found and wanted.specifier.contains(found.version, prereleases=True)):
            raise UsageError(
                f"A bundle pins what is installed here, and {text} is not. Install it."
            )
        self._wanted.setdefault(name, set()).update(wanted.extras)

    def add_imported(self, files: Iterable[Path], loaded: Iterable[str]) -> None:
        """Also those of a package's optional parts that it has `loaded`, such as a driver."""
        in_use = {self._owners.get(file) for file in map(loaded_file, loaded) if file}
        for file in sorted(files):
            if (name := self._owners.get(str(file))) is None:
                self.notes.append(f"No installed package lists {file}, so it is not pinned.")
                continue
            self._wanted.setdefault(name, set())
            found = distribution(name)
            for extra in found.metadata.get_all("Provides-Extra") or ():
                added = {*self._needs(name, extra, "linux")} - {*self._needs(name, "", "linux")}
                if added and {canonicalize_name(each.name) for each in added} <= in_use:
                    self._wanted[name].add(extra)

    def requirements(self) -> Requirements:
        platforms: dict[str, list[str]] = defaultdict(list)
        for platform in _PLATFORMS:
            for name in self._closure(platform):
                platforms[name].append(platform)
        pins, wheels = [], []
        for name, where in sorted(platforms.items()):
            marker = " or ".join(f'sys_platform == "{platform}"' for platform in where)
            marker = "" if len(where) == len(_PLATFORMS) else f" ; {marker}"
            if not (found := self._installed(name)):
                if "linux" in where:
                    self.notes.append(f"{name} is not installed here, so it is not pinned.")
            elif isinstance(pin := self._pin(name, found), Wheel):
                wheels.append(pin)
            else:
                pins.append(f"{self._with_extras(name)}{pin}{marker}")
        return Requirements(
            pins,
            {wheel.file: wheel.content for wheel in wheels},
            {wheel.file: self._with_extras(wheel.name) for wheel in wheels},
        )

    def _with_extras(self, name: str) -> str:
        extras = ",".join(sorted(self._wanted.get(name, ())))
        return f"{name}[{extras}]" if extras else name

    def _pin(self, name: str, found: Distribution) -> str | Wheel:
        origin = direct_origin(found)
        if name != "flowc" and not origin:
            return f"=={found.version}"
        if name != "flowc" and (url := git_url(found)):
            return f" @ {url}"
        if origin.get("dir_info", {}).get("editable") and name not in self._packages:
            raise UsageError(
                f"The flow's packages need {name}, which is installed as editable, and so has no "
                "files to pin. Install it without -e."
            )
        return repack(found, self._packages.get(name, ()), unique=True)

    def _closure(self, platform: str) -> set[str]:
        waiting = [
            (name, extra) for name, extras in self._wanted.items() for extra in ("", *extras)
        ]
        seen = set(waiting)
        while waiting:
            for need in self._needs(*waiting.pop(), platform):
                more = {(str(canonicalize_name(need.name)), e) for e in ("", *need.extras)} - seen
                seen |= more
                waiting += more
        return {name for name, _ in seen}

    def _needs(self, name: str, extra: str, platform: str) -> Iterator[Requirement]:
        system = _PLATFORMS[platform] | {"sys_platform": platform, "extra": extra}
        for need in self._requires(self._installed(name)):
            if need.marker is None or need.marker.evaluate(system):
                yield need

    @cached_property
    def _owners(self) -> dict[str, str]:
        """The distribution of each installed module's file."""
        owners: dict[str, str] = {}
        for found in distributions():
            name = canonicalize_name(found.name or "")
            for file in found.files or ():
                if file.suffix in (".py", ".so", ".pyd"):
                    owners.setdefault(str(found.locate_file(file)), name)
        return owners


def _installed(name: str) -> Distribution | None:
    try:
        return distribution(name)
    except PackageNotFoundError:
        return None


def _requires(found: Distribution | None) -> list[Requirement]:
    return [Requirement(line) for line in (found and found.requires) or ()]
