"""Spans as a deployment's exporter would get them. A process can set its tracer provider once."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).parents[1]


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str | None
    attributes: dict
    status: dict
    links: list


def export_to(file):
    """Sets a tracer provider that adds each span to the file, as a line of JSON."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    lines = Path(file).open("a")  # noqa: SIM115 - for as long as the process lives
    exporter = ConsoleSpanExporter(out=lines, formatter=lambda s: s.to_json(indent=None) + "\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter))


def tracing_env(file, **more):
    """The environment of a process in which `support.traced_flows` exports to this file."""
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return {"SPANS": str(file), "OTEL_SDK_DISABLED": "false", "PYTHONPATH": path, **more}


def spans_of(file, *arguments, **env):
    """Runs `support.traced_flows` as a script."""
    command = [sys.executable, "-m", "support.traced_flows", *arguments]
    subprocess.run(command, env=os.environ | tracing_env(file, **env), check=True)
    return [
        Span(
            span["name"],
            span["context"]["trace_id"],
            span["context"]["span_id"],
            span["parent_id"],
            span["attributes"],
            span["status"],
            span["links"],
        )
        for span in map(json.loads, Path(file).read_text().splitlines())
    ]


def lineage(span, spans):
    """The names from the trace's root down to the span."""
    parent = next((other for other in spans if other.id == span.parent), None)
    assert parent or span.parent is None, f"The parent of {span.name} was never exported."
    return [*(lineage(parent, spans) if parent else ()), span.name]
