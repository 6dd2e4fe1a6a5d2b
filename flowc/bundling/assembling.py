"""Puts a bundle together: the generated files, the user's own, and the requirements."""

from __future__ import annotations

import dataclasses
import os
import stat
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import entry_points
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from flowc.bundling.modules import Modules, is_installed
from flowc.bundling.needs import Needs
from flowc.bundling.pins import Pins
from flowc.bundling.sources import Sources
from flowc.bundling.watching import watching
from flowc.canvas.settings import SETTINGS_VARIABLE, default_settings
from flowc.codegen.bundled import LISTING, SOURCES, Listing
from flowc.codegen.definition import Definition
from flowc.codegen.source import checked_wiring, wiring_arguments
from flowc.errors import UsageError
from flowc.importing.places import OWN_PACKAGES
from flowc.loading import Origin, load_flow, locate, split_reference
from flowc.parsing import parse_python
from flowc.state.sealing import KEY_VARIABLE
from flowc.targets import Project, Source, Target, find_target


def assemble(
    reference: str,
    target_name: str,
    out: Path,
    deps: str | None = None,
    executor: str | None = None,
    include: Sequence[str] = (),
    require: Sequence[str] = (),
) -> Project:
    """The flow must not be loaded yet: what it reads as it is imported goes into the bundle."""
    target = find_target(target_name)
    target.require()
    packages = _provided_packages(target)
    with watching() as used:
        graph, origin = load_flow(reference)
        wiring = checked_wiring(origin, deps, executor)
        named = [origin, *(at for given in (deps, executor) if given and (at := locate(given)))]
        settings = _canvas_settings()

    modules = Modules({name for names in packages.values() for name in names})
    for each in [*named, *filter(None, [settings])]:
        if each.module:
            modules.add(each.module)
        elif each.file and not each.is_canvas:
            modules.add_file(each.file)
    own_file = origin.file or Path(origin.namespace()["__file__"])
    for name in sorted(used.modules):
        modules.add_loaded(name)
    sources = Sources(modules, Path.cwd() if is_installed(own_file) else own_file.parent, out)
    if origin.file:
        sources.require(origin.file)
    for given in include:
        sources.include(given)
    sources.add_named()
    sources.add_opened(used.files)

    base, entry = sources.base, PurePosixPath(target.entry(graph))
    _refuse_clashes(sources, modules, out, entry)
    named_wiring = wiring_arguments(base, deps, executor)
    named_wiring.pop("root", None)  # the listing has every folder that modules are in
    source = Source(graph, Definition(graph), origin.seen_from(base)[0], None, named_wiring, True)
    generated = target.generate(source)
    for name, text in generated.files.items():
        if isinstance(text, str) and name.endswith(".py"):
            modules.installed |= _installed_imports(text, packages)

    needs = Needs(graph, modules.own.values(), wiring)
    pins = Pins(packages)
    for text in [
        f"flowc[{','.join(needs.extras)}]",
        f"{[*packages][-1]}[{target.extra}]",
        *require,
    ]:
        pins.require(text)
    pins.add_imported(modules.installed, used.modules)
    project = target.bundle(graph, generated, pins.requirements())

    def inside(path: Path) -> str:
        return path.relative_to(base).as_posix()

    home = entry.parent
    copies = {file: str(home / SOURCES / inside(file)) for file in sources.files}
    files = {**project.files, **{copies[file]: data for file, data in sources.contents().items()}}
    listing = Listing(
        entry=entry.name,
        flow=inside(own_file) if own_file in sources.files else None,
        import_folders=[inside(folder) for folder in modules.import_folders],
        canvas_settings=settings.seen_from(base)[0] if settings else None,
        needs_secret_key=needs.holds_secrets,
        files=sorted(os.path.relpath(name, home).replace(os.sep, "/") for name in files),
    )
    notes = [*project.notes, *modules.notes, *sources.notes, *needs.notes, *pins.notes]
    if listing.needs_secret_key:
        notes.append(f"The flow holds secrets, so set {KEY_VARIABLE} where the bundle runs.")
    return dataclasses.replace(
        project,
        files=files | {str(home / LISTING): listing.text()},
        notes=list(dict.fromkeys(notes)),
        executable={name for file, name in copies.items() if file.stat().st_mode & stat.S_IXUSR},
    )


def _provided_packages(target: Target) -> dict[str, Collection[str]]:
    """The top-level packages of flowc, and then of a target that is not one of its own."""
    packages: dict[str, Collection[str]] = {"flowc": OWN_PACKAGES}
    for entry in entry_points(group="flowc.targets", name=target.name):
        if entry.dist:
            packages.setdefault(canonicalize_name(entry.dist.name), [entry.module.split(".")[0]])
    return packages


def _installed_imports(code: str, packages: Mapping[str, Collection[str]]) -> set[Path]:
    imports = Modules({name for names in packages.values() for name in names})
    imports.follow(parse_python(code), "", "")
    return imports.installed


def _canvas_settings() -> Origin | None:
    if not (reference := os.environ.get(SETTINGS_VARIABLE)):
        return None
    default_settings()
    where, name = split_reference(reference)
    if where.endswith(".py"):
        return Origin(name, file=Path(where).resolve())
    return Origin(name, module=where)


def _refuse_clashes(sources: Sources, modules: Modules, out: Path, entry: PurePosixPath) -> None:
    copies = (out / entry.parent / SOURCES).resolve()
    if any(file.resolve().is_relative_to(copies) for file in sources.files):
        raise UsageError(f"The flow's own files are in {copies}, where its copies go. Move them.")
    for module in modules.own.values():
        top = module.file.relative_to(module.root).parts[0].removesuffix(".py")
        if top == entry.parent.name:
            raise UsageError(
                f"The engine imports the bundle as {top}, which is also the name of your own "
                f"{module.root / top}. Rename that, or the flow."
            )
