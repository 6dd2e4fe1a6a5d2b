"""`flowc validate` and `flowc draw`."""

from flowc.cli.options import FlowArgument
from flowc.cli.output import reserve_stdout
from flowc.drawing.mermaid import to_mermaid
from flowc.loading import load_flow
from flowc.terminal import counted, one_line


def validate(flow: FlowArgument) -> None:
    """Report every mistake in a flow, each with its file, line and fix."""
    graph, _ = load_flow(flow)
    print(one_line(f"Flow {graph.name!r} is valid: {counted(len(graph.nodes), 'node')}."))


def draw(flow: FlowArgument) -> None:
    """Print a flow as a Mermaid diagram."""
    with reserve_stdout() as out:
        out.write(to_mermaid(load_flow(flow)[0]))
