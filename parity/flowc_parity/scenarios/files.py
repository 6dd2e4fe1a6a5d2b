"""Finds and reads scenario files: `NAME.scenarios.yaml`, `.yml`, `.json` or `.py`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from flowc.errors import UsageError, did_you_mean
from flowc.ir.graph import FlowGraph
from flowc.loading import Origin, find_wiring, load_flow
from flowc.state.json_data import JsonData
from flowc_parity.scenarios.document import Document, Location
from flowc_parity.scenarios.naming import SUFFIXES
from flowc_parity.scenarios.scenario import (
    Expect,
    ExpectedError,
    Scenario,
    Shared,
    Stub,
    Turn,
    Turns,
)


class _Defaults(Shared):
    deps: str | None = None
    executor: str | None = None


class _Entry(_Defaults, Turns):
    name: str = Field(min_length=1)
    recording: Path | None = None


class _File(_Defaults):
    flow: str
    scenarios: list[_Entry] = Field(min_length=1)


def find_files(paths: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"There is no file or folder {str(path)!r}.")
        inside = (file for file in path.rglob("*.scenarios.*") if file.name.endswith(SUFFIXES))
        if not (files := sorted(inside) if path.is_dir() else [path]):
            raise UsageError(f"{path} has no scenario file. Name one NAME{SUFFIXES[0]}.")
        found += files
    return list(dict.fromkeys(found))


def load_scenarios(file: str | os.PathLike[str]) -> list[Scenario]:
    """A file's scenarios. Paths in it start from its folder. Raises `UsageError`."""
    file = Path(file)
    scenarios = _from_python(file) if file.suffix == ".py" else _from_document(Document(file))
    taken: dict[Path, Scenario] = {}
    for scenario in scenarios:
        scenario.file = file
        slug = re.sub(r"[\W_]+", "-", scenario.name.casefold()).strip("-")[:60]
        default = file.parent / "recordings" / file.name.partition(".")[0] / f"{slug}.json"
        if (other := taken.setdefault(default, scenario)) is not scenario:
            raise UsageError(f"{scenario.place}: its name is too like {other.name!r}. Change it.")
        scenario.recording = scenario.recording or default
    return scenarios


def for_origin(
    scenario: Scenario, origin: Origin, deps: str | None, executor: str | None, folder: Path
) -> Scenario:
    """Gives a scenario what `flowc run` would: its module's wiring, and a canvas's inputs.

    A path in `deps` or `executor` starts from `folder`.
    """
    scenario.wiring = find_wiring(origin, deps, executor, folder, os.getcwd())
    references = {"deps": deps, "executor": executor}
    scenario.left_to_module = frozenset(name for name in references if not references[name])
    scenario.is_json = True
    if origin.is_canvas:
        from flowc.canvas import canvas_input

        for turn in scenario.runs:
            turn.input = canvas_input(scenario.flow, JsonData(turn.input))
    return scenario


def _from_python(file: Path) -> list[Scenario]:
    values = Origin(file=file.resolve()).namespace().values()
    listed = (item for value in values for item in (value if isinstance(value, list) else [value]))
    if found := {id(item): item for item in listed if isinstance(item, Scenario)}:
        return [scenario.model_copy() for scenario in found.values()]
    raise UsageError(f"{file} has no Scenario, nor a list of them, at its top level.")


def _from_document(document: Document) -> list[Scenario]:
    if not isinstance(document.data, dict):
        raise document.error([], "a scenario file is a mapping, with `flow` and `scenarios`.")
    try:
        content = _File.model_validate(document.data)
    except ValidationError as error:
        # A misspelt key also leaves one missing, and is the better clue.
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise document.error(problem["loc"], _mistake(problem)) from None
    place: Location = ["flow"]
    try:
        graph, origin = load_flow(content.flow, document.file.parent, os.getcwd())
        scenarios = []
        for index, entry in enumerate(content.scenarios):
            place = ["scenarios", index]
            scenario = _scenario(graph, content, entry, document.file.parent)
            scenario.line = document.line(place)
            deps, executor = entry.deps or content.deps, entry.executor or content.executor
            scenarios.append(for_origin(scenario, origin, deps, executor, document.file.parent))
    except UsageError as error:
        raise document.error(place, str(error)) from None
    return scenarios


def _scenario(graph: FlowGraph, shared: _File, entry: _Entry, folder: Path) -> Scenario:
    fields = {name: getattr(shared, name) for name in Shared.model_fields}
    for name in entry.model_fields_set - {"deps", "executor"}:
        own, inherited = getattr(entry, name), fields.get(name)
        if isinstance(inherited, dict):
            own = inherited | own
        fields[name] = inherited + own if isinstance(inherited, list) else own
    fields["compiled"] = {target: folder / out for target, out in fields["compiled"].items()}
    fields["recording"] = entry.recording and folder / entry.recording
    return Scenario(flow=graph, inherited=frozenset(shared.stubs.keys() - entry.stubs), **fields)


def _mistake(problem: Mapping[str, Any]) -> str:
    names = [key for key in problem["loc"] if isinstance(key, str) and key != "[key]"]
    if problem["type"] == "missing":
        return f"`{names[-1]}` is missing."
    if problem["type"] != "extra_forbidden":
        cause = problem["msg"].removeprefix("Value error, ").partition(" or instance of")[0]
        return f"{'.'.join(names)}: {cause}" + "." * (cause[-1] not in ".?")
    if names[-3:-2] == ["stubs"]:
        hint = did_you_mean(names[-1], Stub.model_fields)
        return f"a stub has no key {names[-1]!r}. {hint} A value goes under `returns`."
    models: dict[str, type[BaseModel]] = {"scenarios": _Entry, "turns": Turn, "expect": Expect}
    model = (models | {"error": ExpectedError})[names[-2]] if names[1:] else _File
    return f"there is no key {names[-1]!r} here. {did_you_mean(names[-1], model.model_fields)}"
