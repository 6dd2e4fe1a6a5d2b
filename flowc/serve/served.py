"""A flow that is being served, and what differs between a canvas and a Python flow."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from flowc import canvas
from flowc.canvas.executions import Executions
from flowc.canvas.schemas import MAX_DEPTH, is_too_deep
from flowc.errors import InputError, Unstorable
from flowc.ir.graph import FlowGraph
from flowc.kernel.result import FlowResult
from flowc.runners.base import Runner
from flowc.serve.task import masked
from flowc.state.codec import plain
from flowc.state.json_data import JsonData, with_floats
from flowc.state.shown import shown_fields
from flowc.state.state import State

#: What FlowGram leaves out of a snapshot's `data`.
_REPORTED_APART = ("title", "inputs", "outputs", "inputsValues")


class Served:
    """A Python flow."""

    #: Whether its calls' arguments, results and tokens may be shown.
    shows_calls = True

    def __init__(self, runner: Runner[Any]) -> None:
        self.runner, self.graph = runner, runner.graph
        #: The tasks that need this very runner.
        self.users: set[str] = set()

    def accept(self, inputs: Any) -> tuple[Any, dict[str, Any]]:
        """The inputs to store, and to show. Raises `InputError`."""
        data = inputs.data if isinstance(inputs, JsonData) else inputs
        if is_too_deep(data):
            raise InputError(f"Invalid input: it is nested over {MAX_DEPTH} deep. Flatten it.")
        given, shown = self._checked({} if data is None else inputs)
        try:
            return self.graph.schema.codec.encode(given), shown
        except Unstorable as error:
            raise InputError(f"Invalid input: {error}") from None

    def outputs(self, result: FlowResult[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The outputs to report, and to give as the result."""
        state = result.shown_output()
        return masked(state), state

    def executions(self) -> Executions:
        return _Visits(self.graph)

    @cached_property
    def nodes(self) -> dict[str, dict[str, Any]]:
        """The masked settings of each node, by the id that it is reported under."""
        return {name: {} for name in self.graph.nodes}

    @cached_property
    def drawing(self) -> dict[str, Any]:
        """Its pictures, with their style apart for the sake of the page's security policy."""
        from flowc.drawing.svg import svg

        graphs, ids = self._drawn()
        parts = {title: re.split("</?style>", svg(graph)) for title, graph in graphs.items()}
        pictures = [
            {"title": title, "svg": head + rest} for title, (head, _, rest) in parts.items()
        ]
        return {"pictures": pictures, "style": parts[""][1], "ids": ids}

    def _drawn(self) -> tuple[dict[str, FlowGraph], dict[str, str]]:
        return {"": self.graph}, {}

    def _checked(self, inputs: Any) -> tuple[Any, dict[str, Any]]:
        schema = self.graph.schema
        whole = values = State.begin(schema, inputs, None).values
        data = inputs.data if isinstance(inputs, JsonData) else inputs
        if isinstance(data, Mapping):  # the defaults are the run's to make
            named = {schema.input_names[key] for key in data}
            values = {name: value for name, value in whole.items() if name in named}
        return inputs, masked(shown_fields(schema, whole, values))


class ServedCanvas(Served):
    # A prompt may have a key in it. The node's execution shows the same values, masked.
    shows_calls = False

    def outputs(self, result: FlowResult[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        return canvas.canvas_outputs(result, masked=True), plain(canvas.canvas_outputs(result))

    def executions(self) -> Executions:
        return Executions(self.graph)

    @cached_property
    def nodes(self) -> dict[str, dict[str, Any]]:
        return {
            id: {k: v for k, v in node.masked_data().items() if k not in _REPORTED_APART}
            for id, node in canvas.canvas_of(self.graph).nodes.items()
        }

    def _drawn(self) -> tuple[dict[str, FlowGraph], dict[str, str]]:
        nodes = canvas.canvas_of(self.graph).nodes.values()
        bodies = {f"Inside {node.id}": node.body_graph for node in nodes if node.body_graph}
        return {"": self.graph, **bodies}, {node.name: node.id for node in nodes}

    def _checked(self, inputs: Any) -> tuple[Any, dict[str, Any]]:
        inputs = with_floats(inputs) if isinstance(inputs, JsonData) else inputs
        for problem in canvas.input_problems(self.graph, inputs):
            raise InputError(problem.message)
        return canvas.canvas_input(self.graph, inputs), canvas.masked_inputs(self.graph, inputs)


class _Visits(Executions):
    """A Python node goes by its path. Its outputs are its writes, and its branch is its route's."""

    def node_id(self, path: str) -> str:
        return re.sub(r"\[\d+\]", "", path)

    def outcome(self, finished: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        writes = masked(finished["writes"])
        branch = ", ".join(map(str, plain(finished["labels"])))
        return writes[0] if len(writes) == 1 else {"writes": writes}, branch or None
