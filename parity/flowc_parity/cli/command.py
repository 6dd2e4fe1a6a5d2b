"""One `flowc parity`: works out what is to be checked, checks it, and reports."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flowc.cli.failures import BAD_USAGE, FAILED, report
from flowc.cli.inputs import read_input
from flowc.cli.invocation import run_to_end
from flowc.cli.output import reserve_stdout
from flowc.cli.replies import parse_replies
from flowc.errors import FlowError, UsageError, did_you_mean
from flowc.kernel.raised import masked_error
from flowc.loading import load_flow
from flowc.requests import Answer
from flowc.terminal import one_line
from flowc_parity.checking import check
from flowc_parity.cli import conformance
from flowc_parity.replay.recording import Recording
from flowc_parity.reports import text
from flowc_parity.reports.report import Report, json_report
from flowc_parity.scenarios.addresses import Address
from flowc_parity.scenarios.answers import ANY_APPROVAL
from flowc_parity.scenarios.files import find_files, for_origin, load_scenarios
from flowc_parity.scenarios.naming import SUFFIXES
from flowc_parity.scenarios.scenario import Expect, Scenario
from flowc_parity.selection import Selection, select_targets
from flowc_parity.settings import Settings, load_settings, new_seed

_FOR_A_FLOW = ("input", "approve_all", "answer", "deps", "executor", "recording")
_FOR_OWN_FLOWS = (
    *("what", "record", "match", "ignore", "allow", "shuffle", "restart", "compiled"),
    *("fail_under", "junit", "html", "json_report", "json", *_FOR_A_FLOW),
)


@dataclass
class Command:
    what: list[str] | None
    target: list[str] | None
    input: str | None
    approve_all: bool
    answer: list[str] | None
    deps: str | None
    executor: str | None
    record: bool
    recording: Path | None
    match: str | None
    ignore: list[str] | None
    allow: list[str] | None
    shuffle: bool | None
    seed: int | None
    restart: bool | None
    runner: bool | None
    compiled: list[str] | None
    fail_under: float | None
    junit: Path | None
    html: Path | None
    json_report: Path | None
    json: bool
    canonical: bool
    random: int | None

    def carry_out(self) -> int:
        """Returns the exit code."""
        project = load_settings(Path.cwd())
        selection = select_targets(self.target or project.targets)
        if self.random or self.canonical or not (self.what or project.scenarios):
            return self._check_targets(selection, project.given(runner=self.runner).runner)
        out = reserve_stdout() if self.json else None
        is_flow = len(self.what or ()) == 1 and not _names_scenarios((self.what or [])[0])
        if is_flow or self.match:  # the project's bar is for all its scenarios together
            project.fail_under = 0
        self._check_addresses()
        names = Settings.model_fields.keys() - {"scenarios", "targets"}
        settings = project.given(**{name: getattr(self, name) for name in names})
        scenarios = [self._of_flow()] if is_flow else self._of_files(settings)
        folders = self._folders(selection)
        for scenario in scenarios:
            scenario.compiled = scenario.compiled | folders

        found = Report(selection, settings.stress, settings.fail_under, settings.runner)
        text.show_heading(selection, found.stress)
        if not is_flow:
            text.show_row(selection.names, "scenario", selection)
        with _status() as status, _logging_only(_is_news):
            run_to_end(self._check(list(map(settings.applied_to, scenarios)), found, status))
        if is_flow:
            _show_flow(found)
        else:
            text.show_scenarios_summary(found)
        _write_reports(found, settings)
        if out:
            print(json_report(found), end="", file=out, flush=True)
        kinds = {finding.kind for verdict in found.verdicts for finding in verdict.findings}
        return 0 if found.passed else BAD_USAGE if kinds == {"scenario"} else FAILED

    async def _check(
        self, scenarios: list[Scenario], found: Report, status: conformance.Status
    ) -> None:
        for scenario in scenarios:
            verdict = await check(
                scenario,
                found.selection,
                shuffle=found.stress.shuffle,
                restart=found.stress.restart,
                record=self.record,
                runner=found.runner,
                on_target=lambda target, title=scenario.title: status(f"{title}, on {target}"),  # type: ignore[misc]
            )
            found.add(verdict)
            if scenario.file:
                text.show_scenario(verdict, found.selection)

    def _check_targets(self, selection: Selection, runner: bool) -> int:
        self._refuse(_FOR_OWN_FLOWS, "is for a FLOW or scenario files, and not for flowc's cases")
        text.show_heading(selection, Settings().stress)
        # These runs fail and are cancelled on purpose, so what engines log of them is no news.
        with _status() as status, _logging_only(logging.Filter("flowc").filter):
            if self.random:
                seed = new_seed() if self.seed is None else self.seed
                passed = conformance.check_random_flows(
                    self.random, seed, selection, status, runner
                )
            else:
                passed = run_to_end(conformance.check_canonical(selection, status, runner))
        return 0 if passed else FAILED

    def _of_flow(self) -> Scenario:
        self._refuse(["match"], "is for scenario files")
        graph, origin = load_flow((self.what or [])[0])
        file, answers = self.recording, {}
        if self.record:
            file = file or Path(f"{graph.name}.recording.json")
        elif file and not file.is_file():
            raise UsageError(f"There is no recording {str(file)!r}. Make it with --record.")
        elif file:
            turns = Recording.read(file, graph.name).turns
            answers = {id: answer for turn in turns[:1] for id, answer in turn.answers.items()}
        replies = parse_replies((), (), (), None, self.answer or ())
        given = {name: [r.value] for name, r in replies.items() if isinstance(r, Answer)}
        scenario = Scenario(
            flow=graph,
            name="input",
            input=read_input(self.input),
            answers=(given or answers) | ({ANY_APPROVAL: "approve"} if self.approve_all else {}),
            expect=Expect(status=["done", "paused", "denied"]),
            recording=file,
            live=[] if file else ["*"],
        )
        return for_origin(scenario, origin, self.deps, self.executor, Path.cwd())

    def _of_files(self, settings: Settings) -> list[Scenario]:
        self._refuse(_FOR_A_FLOW, "goes with one FLOW. A scenario says it in its file")
        for name in self.what or ():
            if not _names_scenarios(name):
                raise UsageError(f"Give one FLOW, or scenario files. {name!r} is not one of those.")
        files = find_files([Path(name) for name in self.what or ()] or settings.scenarios)
        scenarios = [scenario for file in files for scenario in load_scenarios(file)]
        if chosen := [s for s in scenarios if (self.match or "").casefold() in s.title.casefold()]:
            return chosen
        hint = did_you_mean(self.match, [scenario.name for scenario in scenarios])
        raise UsageError(f"No scenario has {self.match!r} in its name. {hint}")

    def _check_addresses(self) -> None:
        try:
            for address in self.allow or ():
                Address.parse(address)
        except ValueError as error:
            raise UsageError(f"--allow {error}.") from None

    def _folders(self, selection: Selection) -> dict[str, Path]:
        folders = {}
        for given in self.compiled or ():
            target, _, folder = given.partition("=")
            if not folder or target not in selection.names:
                example = f"as in {selection.names[-1]}=build/{selection.names[-1]}"
                raise UsageError(f"--compiled takes a checked target and its folder, {example}.")
            folders[target] = Path(folder)
        return folders

    def _refuse(self, names: tuple[str, ...] | list[str], why: str) -> None:
        for name in names:
            if getattr(self, name):
                spelt = {"what": "An argument", "match": "-k"}.get(name, f"--{name}")
                raise UsageError(f"{spelt.replace('_', '-')} {why}.")


@contextmanager
def _logging_only(wanted: Callable[[logging.LogRecord], Any]) -> Iterator[None]:
    """Filters what Python prints for a program that has not set up logging."""
    handler: Any = logging.lastResort
    handler.addFilter(wanted)
    try:
        yield
    finally:
        handler.removeFilter(wanted)


def _is_news(record: logging.LogRecord) -> bool:
    """An engine may log each failed run with its traceback, even one that a scenario expects."""
    return not (record.exc_info and isinstance(record.exc_info[1], FlowError))


def _names_scenarios(argument: str) -> bool:
    return argument.lower().endswith((*SUFFIXES, ".yaml", ".yml")) or Path(argument).is_dir()


def _show_flow(found: Report) -> None:
    first = found.verdicts[0].results[0]
    for finding in first.findings:
        if finding.kind == "scenario":
            raise UsageError(finding.message)
    if (error := first.trace.crash or first.trace.error) and not first.trace.findings:
        report(masked_error(error, first.trace.secrets))  # with the user's own traceback
    text.show_flow(found)


def _write_reports(found: Report, settings: Settings) -> None:
    from flowc_parity.reports.html import html_report
    from flowc_parity.reports.junit import junit_report

    writers = [(settings.junit, junit_report), (settings.json_report, json_report)]
    for file, write in [*writers, (settings.html, html_report)]:
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(write(found), encoding="utf-8", newline="\n")
            text.show(f"Wrote {file}")


@contextmanager
def _status() -> Iterator[conformance.Status]:
    """Shows what is running, on a terminal."""
    if not (sys.stderr.isatty() and sys.stdout.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(highlight=False, soft_wrap=True).status("") as status:
        yield lambda doing: status.update(Text(one_line(doing), style="dim"))
