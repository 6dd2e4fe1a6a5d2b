"""Seeded random flows, checked on each target against a naive interpreter."""

from __future__ import annotations

import asyncio
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from flowc import MissingExtra
from flowc.targets import LOCAL, find_target
from flowc_parity.random_flows.program import program
from flowc_parity.random_flows.pruning import prune
from flowc_parity.random_flows.spec import FlowSpec, Trial

__all__ = ["RandomFailure", "check_random"]
_PATIENCE = 120
_HUNG = [f"It did not finish in {_PATIENCE} seconds."]


@dataclass(frozen=True)
class RandomFailure:
    target: str
    differences: list[str]
    #: A Python program that runs the flow on the target, and prints the differences.
    source: str

    def __str__(self) -> str:
        lines = [f"On {self.target}, this flow breaks the rules:", *self.differences]
        return "".join(f"# {part}\n" for line in lines for part in line.splitlines()) + self.source


class _Disagreement(Exception):
    pass


def check_random(
    count: int,
    seed: int,
    targets: Sequence[str],
    on_progress: Callable[[int], object] | None = None,
) -> RandomFailure | None:
    """Runs `count` flows on each target. The first that fails is shrunk, and returned.

    `on_progress` gets the number of flows that have passed. This runs an event loop of its own.
    """
    if importlib.util.find_spec("hypothesis") is None:
        raise MissingExtra("Checking random flows", "parity")
    import hypothesis

    from flowc_parity.random_flows.strategies import trials

    for name in targets:
        if name != LOCAL:
            find_target(name).require()
    failures: list[tuple[Trial, RandomFailure]] = []
    passed: set[FlowSpec] = set()

    def fails(trial: Trial) -> bool:
        if failures and failures[-1][1].differences is _HUNG:  # too slow to shrink
            return trial == failures[-1][0]
        for target in [failures[0][1].target] if failures else targets:
            source = program(trial, target)
            if found := loop.run(_run(source)):
                failures.append((trial, RandomFailure(target, found, source)))
                return True
        return False

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(trials())
    def check(trial: Trial) -> None:
        hypothesis.assume(failures or trial.flow not in passed)  # each flow counts once
        if fails(trial):
            raise _Disagreement
        passed.add(trial.flow)
        if on_progress and not failures:
            on_progress(len(passed))

    with asyncio.Runner() as loop:
        try:
            check()
        except (_Disagreement, hypothesis.errors.Flaky):  # one that depends on timing still counts
            if not failures:
                raise
            prune(failures[-1][0], fails)
    return failures[-1][1] if failures else None


async def _run(source: str) -> list[str]:
    """Runs the very text that is shown for a failure."""
    names: dict[str, Any] = {"__name__": "random_flow"}
    exec(source, names)
    try:
        async with asyncio.timeout(_PATIENCE) as deadline:
            found: list[str] = await names["check"]()
    except TimeoutError:
        if not deadline.expired():
            raise
        return _HUNG
    return found
