"""Finds out whether a process traces, without importing OpenTelemetry in one that does not."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_HEADER = "traceparent"


def is_tracing() -> bool:
    """Whether a tracer provider is set. Nobody can set one without importing the module."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return False
    idle = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    return not isinstance(trace.get_tracer_provider(), idle)


def current_span() -> str:
    """The current span as a W3C `traceparent`, for another process. Empty if there is none."""
    carrier: dict[str, str] = {}
    if is_tracing():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(carrier)
    return carrier.get(_HEADER, "")


@contextmanager
def within_span(traceparent: str) -> Iterator[None]:
    """Makes what `current_span` gave the current span."""
    if not (traceparent and is_tracing()):
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    given = TraceContextTextMapPropagator().extract({_HEADER: traceparent}, context.get_current())
    outside = context.attach(given)
    try:
        yield
    finally:
        context.detach(outside)
