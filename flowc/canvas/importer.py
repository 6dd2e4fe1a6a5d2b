"""Loads and validates canvases, and maps their inputs and outputs."""

from __future__ import annotations

import difflib
import json
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from cachetools import LRUCache, cached
from pydantic import ValidationError

from flowc.canvas.binding import bind
from flowc.canvas.document import Canvas
from flowc.canvas.lowering import lower
from flowc.canvas.masking import Vault
from flowc.canvas.nodes.plain import Start
from flowc.canvas.schemas import MAX_DEPTH, is_too_deep
from flowc.canvas.settings import MIB, Settings, default_settings
from flowc.canvas.state import identifiers, input_fields
from flowc.errors import FlowDefinitionError, InputError, Problem, UsageError, did_you_mean
from flowc.ir.graph import FlowGraph
from flowc.kernel.result import FlowResult
from flowc.parsing import parse_json
from flowc.state.codec import plain
from flowc.state.json_data import JsonData, with_floats

#: How much canvas text the cache of graphs may stand for.
_CACHE_BYTES = 16 * MIB


def load_canvas(
    source: str | os.PathLike[str] | Mapping[str, Any],
    settings: Settings | None = None,
    *,
    name: str | None = None,
) -> FlowGraph:
    """A canvas from a file, JSON text or data. Raises `FlowDefinitionError` with every problem.

    A file is the user's own, so by default it may reach private addresses. For what others
    submit use `parse_canvas`, which never reads a file.
    """
    if isinstance(source, Mapping) or (isinstance(source, str) and not _is_path(source)):
        return parse_canvas(source, settings, name=name or "canvas")
    path, settings = Path(source).expanduser(), settings or default_settings()
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(settings.limits.canvas_bytes + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return _load(text, name or path.stem, str(path), _for_own_files(settings))[0]


def parse_canvas(
    source: Any, settings: Settings | None = None, *, name: str = "canvas"
) -> FlowGraph:
    """A submitted canvas, as JSON text or data. The same canvas gives the same, cached graph."""
    return _load(canvas_text(source, name), name, None, settings or default_settings())[0]


def canvas_text(source: Any, name: str = "canvas") -> str:
    try:
        text = source if isinstance(source, str) else json.dumps(source)
    except (TypeError, ValueError, RecursionError) as error:
        problem = Problem("bad-json", f"The canvas is not JSON data: {error}.", "Correct it.")
        raise FlowDefinitionError(name, [problem]) from None
    return text.removeprefix("\ufeff")


def validate_canvas(
    source: Any, inputs: Any = None, settings: Settings | None = None
) -> list[Problem]:
    """Every problem of a submitted canvas or, if it has none, of any `inputs`. Nothing runs."""
    try:
        graph = parse_canvas(source, settings)
    except FlowDefinitionError as error:
        return list(error.problems)
    return [] if inputs is None else input_problems(graph, inputs)


def input_problems(graph: FlowGraph, inputs: Any) -> list[Problem]:
    """What is wrong with these inputs, under the start node's id."""
    try:
        graph.state.model_validate(canvas_input(graph, inputs))
        return []
    except InputError as error:
        faults = [str(error)]
    except ValidationError as error:
        faults = [
            f"Invalid input: {found['loc'][0]} is required."
            if found["type"] == "missing"
            else f"Invalid input: {found['ctx']['faults']}."
            for found in error.errors()
        ]
    start = canvas_of(graph).by_name[graph.start].id
    return [Problem("bad-input", fault, "", node=start) for fault in faults]


def canvas_input(graph: FlowGraph, data: Any) -> dict[str, Any]:
    """The inputs as they are, less any that the canvas neither declares nor reads.

    Raises `InputError` if such an input looks like a misspelling of one that was not given.
    """
    data = with_floats(data) if isinstance(data, JsonData) else {} if data is None else data
    if not isinstance(data, Mapping):
        raise InputError(f"Invalid input: give an object, not a {type(data).__name__}.")
    known = input_fields(graph.state)
    absent = [name for name in known if name not in data]
    for name in [name for name in data if name not in known][:20]:
        if close := difflib.get_close_matches(str(name)[:100], absent, n=1, cutoff=0.8):
            fix = did_you_mean(close[0], close)
            raise InputError(f"Invalid input: the canvas has no input {name!r}. {fix}")
    return {name: value for name, value in data.items() if name in known}


def masked_inputs(graph: FlowGraph, data: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs for a report: without keys, nor anything that the canvas uses as one."""
    secret = canvas_of(graph).by_name[graph.start].secret_outputs
    return plain(Vault().conceal_named(data, secret))  # type: ignore[no-any-return]


def canvas_outputs(result: FlowResult[Any], *, masked: bool = False) -> dict[str, Any]:
    """What the run's End nodes gave so far. With `masked`, any keys among them are hidden."""
    outputs = result.state.canvas_outputs
    return plain(outputs) if masked else Vault().reveal(outputs)  # type: ignore[no-any-return]


def is_canvas(graph: FlowGraph) -> bool:
    return isinstance(graph.nodes[graph.start].action, Start)


def canvas_of(graph: FlowGraph) -> Canvas:
    """The canvas that the graph was read from."""
    start = graph.nodes[graph.start].action
    if not isinstance(start, Start):
        raise UsageError(f"Flow {graph.name!r} is not a canvas.")
    return start.node.canvas


def _is_path(text: str) -> bool:
    return "\n" not in text and text.lstrip("\ufeff \t")[:1] not in ("", "{", "[", '"')


@lru_cache(maxsize=64)
def _for_own_files(settings: Settings) -> Settings:
    return replace(settings, allow_private=True) if settings.allow_private is None else settings


@cached(LRUCache(_CACHE_BYTES, getsizeof=lambda entry: entry[1]), lock=threading.Lock())
def _load(text: str, name: str, file: str | None, settings: Settings) -> tuple[FlowGraph, int]:
    """The graph, and its weight in the cache."""
    canvas, limit = Canvas(identifiers([name])[name], file, settings), settings.limits.canvas_bytes
    if len(text) > limit:
        fix = "Split it, or raise Limits.canvas_bytes."
        raise canvas.refusal("too-large", f"The canvas is over {limit:,} bytes.", fix)
    try:
        raw = parse_json(text, "The canvas")
    except InputError as error:
        raise canvas.refusal("bad-json", str(error), "") from None
    if is_too_deep(raw):
        raise canvas.refusal(
            "bad-json", f"The canvas is nested over {MAX_DEPTH} deep.", "Flatten it."
        )
    try:
        json.dumps(raw, allow_nan=False)
    except ValueError:
        raise canvas.refusal(
            "bad-json", "The canvas has NaN or Infinity.", "Give a number."
        ) from None
    canvas.read(raw)
    bind(canvas)
    if canvas.problems:
        raise FlowDefinitionError(canvas.name, canvas.problems)
    return lower(canvas), len(text) + 16_384
