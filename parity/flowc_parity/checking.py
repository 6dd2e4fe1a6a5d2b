"""Checks a scenario: once on the local target, and then by replay on every other."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from flowc.errors import UsageError
from flowc.hosting.native import Inexpressible
from flowc.state.secrets import Secrets
from flowc.targets import LOCAL
from flowc.tools.loop import block_on
from flowc_parity.clients import Way, fallback_note
from flowc_parity.compare.comparison import describe, first_difference
from flowc_parity.compare.expectations import unmet
from flowc_parity.compare.findings import Finding
from flowc_parity.compare.trace import Trace
from flowc_parity.replay.driver import ScenarioDriver, Stress
from flowc_parity.replay.interceptor import CallInterceptor
from flowc_parity.replay.recording import Recording, check_replaceable
from flowc_parity.scenarios.scenario import Scenario
from flowc_parity.scenarios.stubs import Stubs
from flowc_parity.selection import Selection, select_targets

#: How often each side of a difference runs again, to see whether it agrees with itself.
REPEATS = 5
_UNSTEADY = (
    "Get clocks, ids and random values with `await ctx.once(name, fn)`, reach the outside world "
    "through tools, or name a field that rightly varies under `ignore` (--ignore)."
)


@dataclass
class TargetResult:
    trace: Trace
    findings: list[Finding]
    #: True if it did not run, as the local run left nothing sound to replay.
    skipped: bool = False
    #: Why a runner stood in for the engine's own client, if one had to.
    fallback: str | None = None

    def __post_init__(self) -> None:
        self.findings = [finding.masked(self.trace.secrets) for finding in self.findings]

    @property
    def target(self) -> str:
        return self.trace.target

    @property
    def note(self) -> str | None:
        return self.fallback and fallback_note(self.target, self.fallback)

    @property
    def outcome(self) -> str:
        return "skipped" if self.skipped else "failed" if self.findings else "passed"


@dataclass(eq=False)
class Verdict:
    scenario: Scenario
    results: list[TargetResult]
    #: Whether the scenario's recording was written.
    recorded: bool = False

    @property
    def passed(self) -> bool:
        return not self.findings

    @property
    def findings(self) -> list[Finding]:
        return list(dict.fromkeys(found for result in self.results for found in result.findings))


class Check:
    """One scenario's first run, on the local target, to which any target can then be held."""

    def __init__(
        self, scenario: Scenario, stress: Stress | None = None, *, runner: bool = False
    ) -> None:
        self.scenario, self.stress, self._wants_runner = scenario, stress or Stress(), runner
        #: By target: what its engine's own client could not do.
        self._fallbacks: dict[str, str] = {}
        self._reference: TargetResult | None = None
        self._made = Recording(flow=scenario.flow.name)
        self._unsteady: Finding | None = None
        self._secrets = Secrets()

    async def reference(self, *, record: bool = False) -> TargetResult:
        """The run in which stubs answer, and any live call is made."""
        if self._reference is None:
            scenario, file = self.scenario, self.scenario.recording
            played = None
            if file and file.exists() and not record:
                played = Recording.read(file, scenario.flow.name)
            interceptor = await self._first_run(played, record=record)
            self._made = interceptor.made
            self._reference = TargetResult(interceptor.trace, self._judge(interceptor))
        return self._reference

    async def on(self, target: str) -> TargetResult:
        reference = await self.reference()
        if target == LOCAL and not self.stress:
            return reference
        if not _is_sound(reference.trace):
            skipped = TargetResult(self._trace(target), reference.findings, skipped=True)
            return reference if target == LOCAL else skipped
        trace = await self._replay(target, self.stress)
        found = await self._difference(reference.trace, trace)
        findings = [*filter(None, [found]), *reference.findings]
        return TargetResult(trace, findings, fallback=self._fallbacks.get(target))

    async def save(self) -> bool:
        """Writes the first run's recording, unless it would be empty or cannot be replayed."""
        if (file := self.scenario.recording) is None:
            raise UsageError(f"Scenario {self.scenario.name!r} has no `recording` file to write.")
        check_replaceable(file)
        if not _is_sound((await self.reference(record=True)).trace):
            return False
        whole = self._made.to_keep(self._secrets)
        is_empty = not any(run.calls or run.decisions for run in whole.turns)
        if is_empty and self.scenario.file and not file.exists():
            return False  # the scenario's own file says it all
        whole.write(file)  # first of all, as its calls may have been costly
        # A run's id can reach a call unseen, through a hash. Only a replay can tell.
        lean = whole.lean()
        if not self.scenario.live and _is_sound((await self._first_run(lean)).trace):
            lean.write(file)
        return True

    def _trace(self, target: str) -> Trace:
        return Trace(self.scenario, target, self._secrets)

    async def _first_run(
        self, played: Recording | None, *, record: bool = False
    ) -> CallInterceptor:
        scenario, trace = self.scenario, self._trace(LOCAL)
        stubs = Stubs(scenario.stubs, is_json=scenario.is_json)
        interceptor = CallInterceptor(trace, played, stubs, scenario.live, recording=record)
        await ScenarioDriver(scenario, interceptor, Stress(), runner=True).play()
        return interceptor

    def _judge(self, interceptor: CallInterceptor) -> list[Finding]:
        trace = interceptor.trace
        if not _is_sound(trace):
            return trace.findings[:1] or [_crash(trace)]
        turns = enumerate(self.scenario.runs, 1)
        wrong = [found for number, turn in turns for found in unmet(turn.expect, number, trace)]
        unused = trace.leftovers + interceptor.stubs.unused(self.scenario.inherited)
        return wrong or [Finding("unused", message) for message in unused]

    async def _replay(self, target: str, stress: Stress) -> Trace:
        async def play(runner: bool) -> Trace:
            interceptor = CallInterceptor(self._trace(target), self._made)
            stands_in = target in self._fallbacks
            driver = ScenarioDriver(
                self.scenario, interceptor, stress, runner=runner, stands_in=stands_in
            )
            reference = (await self.reference()).trace
            try:
                await driver.play(reference)
            except Inexpressible:
                # A runner must not stand in for a client that is stuck as a turn has gone wrong.
                ended = zip(interceptor.trace.results, reference.results, strict=False)
                if all(found.status == expected.status for found, expected in ended):
                    raise
            return interceptor.trace

        way = Way(self._wants_runner or target in self._fallbacks, self._fallbacks.__setitem__)
        trace, _ = await way.take(target, play)  # a replay makes no real call, so it can repeat
        return trace

    async def _difference(self, reference: Trace, trace: Trace) -> Finding | None:
        if trace.crash and not trace.facts:
            return _crash(trace)
        if (fact := first_difference(reference, trace)) is None:
            return _crash(trace) if trace.crash else None
        if self._unsteady is None:
            self._unsteady = await self._with_itself(reference, Stress())
        if self._unsteady is None and self.stress.shuffle is not None:
            self._unsteady = await self._with_itself(reference, Stress(self.stress.shuffle))
        if found := self._unsteady or await self._with_itself(trace, self.stress):
            return found
        names = (LOCAL, trace.target)
        advice = "Each agrees with itself, so the engines or their generated code differ."
        if self.stress.restart and trace.target == LOCAL:
            names = (LOCAL, f"{LOCAL} after restarts")
            advice = "Something that the run needs is kept in memory, and not in its state."
        advice += f"\n{_crash(trace)}" if trace.crash else ""
        return describe(fact, reference, trace, "engines", " and ".join(names), names, advice)

    async def _with_itself(self, trace: Trace, stress: Stress) -> Finding | None:
        """How a target disagrees with itself, if it does."""
        if isinstance(trace.crash, TimeoutError):
            return None
        for _ in range(REPEATS):
            again = await self._replay(trace.target, stress)
            if fact := first_difference(trace, again):
                differs = partial(describe, fact, trace, again)
                who, names = f"two runs on {trace.target}", ("one run", "another")
                if stress.shuffle is not None and trace is (await self.reference()).trace:
                    who = f"The flow depends on completion order: {who}"
                    advice = f"Repeat it with --seed {stress.shuffle}. Share nothing but the state."
                    return differs("order", who, ("in order", "shuffled"), advice)
                subject = "The flow" if trace.target == LOCAL else "The run"
                who = f"{subject} is not deterministic: {who}"
                return differs("nondeterministic", who, names, _UNSTEADY)
        return None


def _is_sound(trace: Trace) -> bool:
    return not (trace.findings or trace.crash)


def _crash(trace: Trace) -> Finding:
    assert trace.crash is not None
    cause = trace.secrets.describe(trace.crash)
    return Finding("crash", f"Target {trace.target!r} broke down: {cause}")


async def check(
    scenario: Scenario,
    targets: Sequence[str] | Selection = (),
    *,
    shuffle: int | None = None,
    restart: bool = False,
    record: bool = False,
    runner: bool = False,
    on_target: Callable[[str], object] | None = None,
) -> Verdict:
    """Runs a scenario on each target, by default on local and every installed standalone one.

    Generated code is driven through its engine's own client or, with `runner`, through flowc's.
    """
    selection = targets if isinstance(targets, Selection) else select_targets(targets)
    checking = Check(scenario, Stress(shuffle, restart), runner=runner)
    verdict = Verdict(scenario, [])
    for target in selection.names:
        if on_target:
            on_target(target)
        if record and not verdict.results:
            verdict.recorded = await checking.save()
        verdict.results.append(await checking.on(target))
    if selection.too_few:
        alone = verdict.results[0]
        findings = [*alone.findings, Finding("alone", selection.too_few)]
        verdict.results[0] = dataclasses.replace(alone, findings=findings)
    return verdict


def assert_parity(
    scenario: Scenario,
    *targets: str,
    shuffle: int | None = None,
    restart: bool = False,
    runner: bool = False,
) -> None:
    """`check` for a test. Given `local` alone, it checks only what the scenario expects."""
    __tracebackhide__ = True
    if targets == (LOCAL,):
        findings = block_on(Check(scenario, Stress(shuffle, restart)).on(LOCAL)).findings
    else:
        checking = check(scenario, targets, shuffle=shuffle, restart=restart, runner=runner)
        findings = block_on(checking).findings
    if findings:
        raise AssertionError("\n\n".join([scenario.title, *map(str, findings)]))
