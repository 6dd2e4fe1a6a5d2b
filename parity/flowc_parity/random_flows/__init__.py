"""Seeded random flows, checked on each target against a naive interpreter or by their effects."""

from __future__ import annotations

import asyncio
import importlib.util
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from flowc import MissingExtra
from flowc.targets import LOCAL, find_target
from flowc_parity.clients import Way
from flowc_parity.random_flows.effects import first_fault
from flowc_parity.random_flows.program import program
from flowc_parity.random_flows.pruning import prune
from flowc_parity.random_flows.spec import FlowSpec, Trial

__all__ = ["RandomFailure", "check_random"]
_PATIENCE, _BATCH = 120, 50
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


class _WrongEffects(BaseException):
    """Gets past Hypothesis, which has nothing to shrink."""


@dataclass
class _Effects:
    """Plays the flows whose effects are counted, a batch at a time."""

    loop: asyncio.Runner
    seed: int
    targets: Sequence[str]
    way: Way
    on_progress: Callable[[int], object] | None
    passed: int = 0
    failure: RandomFailure | None = None

    def keep_up(self, count: int) -> bool:
        """Plays them until `count` have passed. False if one fails."""
        numbers = range(self.passed, count)
        for target in self.targets:
            if fault := self.loop.run(first_fault(numbers, self.seed, target, self.way)):
                self.failure = RandomFailure(target, *fault)
                return False
        self.passed = count
        for number in numbers:
            if self.on_progress:
                self.on_progress(number + 1)
        return True


def check_random(
    count: int,
    seed: int,
    targets: Sequence[str],
    on_progress: Callable[[int], object] | None = None,
    *,
    runner: bool = False,
    on_fallback: Callable[[str, str], object] = lambda target, reason: None,
) -> RandomFailure | None:
    """Runs `count` flows of each kind on each target. The first that fails is shrunk, and returned.

    One kind is held to the interpreter, and the other's effects are counted. `on_progress` gets
    the number of each that have passed. This runs an event loop of its own.

    `runner` and `on_fallback` are those of `Way`.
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
    way = Way(runner, on_fallback)

    def fails(trial: Trial) -> bool:
        if failures and failures[-1][1].differences is _HUNG:  # too slow to shrink
            return trial == failures[-1][0]
        for target in [failures[0][1].target] if failures else targets:
            found, by_runner = loop.run(way.take(target, partial(_run, trial, target)))
            if found:
                source = program(trial, target, by_runner)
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
        if len(passed) % _BATCH == 0 and not (failures or effects.keep_up(len(passed))):
            raise _WrongEffects

    with asyncio.Runner() as loop:
        effects = _Effects(loop, seed, targets, way, on_progress)
        try:
            with suppress(_WrongEffects):
                check()
                effects.keep_up(len(passed))
        except (_Disagreement, hypothesis.errors.Flaky):  # one that depends on timing still counts
            if not failures:
                raise
            prune(failures[-1][0], fails)
    return failures[-1][1] if failures else effects.failure


async def _run(trial: Trial, target: str, *, runner: bool) -> list[str]:
    """Runs the very text that is shown for a failure."""
    names: dict[str, Any] = {"__name__": "random_flow"}
    exec(program(trial, target, runner), names)
    try:
        async with asyncio.timeout(_PATIENCE) as deadline:
            found: list[str] = await names["check"]()
    except TimeoutError:
        if not deadline.expired():
            raise
        return _HUNG
    return found
