"""Turns a run's spans on."""

from __future__ import annotations

from collections.abc import Collection

from flowc.kernel.run import Run
from flowc.observing.propagation import is_tracing


def trace(run: Run, *, is_whole: bool = True, traced_by_engine: Collection[str] = ()) -> None:
    """Makes spans of the run's work, if a tracer provider is set. `open_run` has called this.

    Call it again to change the options. `is_whole` is false if other processes go on with the run,
    so that its own span cannot stay open. `traced_by_engine` has those of "run", "subflow" and
    "visit" for which the engine makes spans itself. The one that is current as the run starts, or
    during a visit, then gets flowc's attributes.
    """
    if is_tracing():
        from flowc.observing.spans import Spans

        others = [each for each in run.session.observers if not isinstance(each, Spans)]
        run.session.observers = [Spans(run, is_whole, traced_by_engine), *others]
