"""`flowc validate` and `flowc draw`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from flowc.cli.options import FlowArgument
from flowc.cli.output import reserve_stdout
from flowc.loading import load_flow
from flowc.terminal import counted, one_line


def validate(flow: FlowArgument) -> None:
    """Report every mistake in a flow, each with its file, line and fix."""
    graph, _ = load_flow(flow)
    print(one_line(f"Flow {graph.name!r} is valid: {counted(len(graph.nodes), 'node')}."))


class Format(StrEnum):
    mermaid = "mermaid"
    svg = "svg"


def draw(
    flow: FlowArgument, format: Annotated[Format, Option(help="The language.")] = Format.mermaid
) -> None:
    """Print a flow as a diagram."""
    from flowc.drawing.mermaid import to_mermaid
    from flowc.drawing.svg import svg

    with reserve_stdout() as out:
        graph, _ = load_flow(flow)
        out.write(svg(graph) if format is Format.svg else to_mermaid(graph))
