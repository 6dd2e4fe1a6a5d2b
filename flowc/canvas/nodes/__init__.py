"""The action for each type of node."""

from flowc.canvas.nodes.base import Step
from flowc.canvas.nodes.code import Code
from flowc.canvas.nodes.condition import Condition
from flowc.canvas.nodes.http import Http
from flowc.canvas.nodes.knowledge import Knowledge
from flowc.canvas.nodes.llm import Llm
from flowc.canvas.nodes.loop import Loop
from flowc.canvas.nodes.plain import End, Marker, Start, Variable
from flowc.canvas.nodes.tool import CallTool

#: These decide what runs, so no custom type can replace them.
STRUCTURAL: dict[str, type[Step]] = {
    "start": Start,
    "end": End,
    "condition": Condition,
    "multi-condition": Condition,
    "loop": Loop,
    **dict.fromkeys(("block-start", "block-end", "break", "continue"), Marker),
}
BUSINESS: dict[str, type[Step]] = {
    "llm": Llm,
    "http": Http,
    "code": Code,
    "variable": Variable,
    "tool": CallTool,
    "knowledge": Knowledge,
}
