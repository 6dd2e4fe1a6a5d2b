"""Reads FlowGram canvases into flowc's IR. See docs/canvases.md."""

from flowc.canvas.document import Canvas, CanvasNode
from flowc.canvas.executions import Execution, Executions, node_at
from flowc.canvas.importer import (
    canvas_input,
    canvas_of,
    canvas_outputs,
    input_problems,
    is_canvas,
    load_canvas,
    masked_inputs,
    parse_canvas,
    validate_canvas,
)
from flowc.canvas.retrieval import Passage, Query, Retriever, SqliteRetriever
from flowc.canvas.settings import Limits, NodeError, Settings, default_settings

__all__ = [
    "Canvas", "CanvasNode", "Execution", "Executions", "Limits",
    "NodeError", "Passage", "Query", "Retriever", "Settings", "SqliteRetriever", "canvas_input",
    "canvas_of", "canvas_outputs", "default_settings", "input_problems", "is_canvas", "load_canvas",
    "masked_inputs", "node_at", "parse_canvas", "validate_canvas",
]  # fmt: skip
