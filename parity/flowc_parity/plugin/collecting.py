"""A scenario file as pytest's tests: one for each scenario and target."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from flowc.errors import FlowcError
from flowc.tools.loop import block_on
from flowc_parity.checking import Check
from flowc_parity.scenarios.files import load_scenarios
from flowc_parity.selection import Selection, select_targets
from flowc_parity.settings import Settings, load_settings


class Configured(NamedTuple):
    settings: Settings
    selection: Selection
    #: Whether the targets were asked for by name.
    named: bool


_CONFIGURED = pytest.StashKey[Configured]()


def configured(config: pytest.Config) -> Configured:
    if _CONFIGURED not in config.stash:
        option = config.option
        try:
            settings = load_settings(config.rootpath).given(
                targets=option.flowc_target,
                seed=option.flowc_seed,
                restart=option.flowc_restart,
                runner=option.flowc_runner,
            )
            selection = select_targets(settings.targets)
        except FlowcError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        config.stash[_CONFIGURED] = Configured(settings, selection, bool(settings.targets))
    return config.stash[_CONFIGURED]


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        settings, selection, named = configured(self.config)
        if selection.too_few and not named:
            raise self.CollectError(selection.too_few.replace("--target", "--flowc-target"))
        try:
            scenarios = load_scenarios(self.path)
        except FlowcError as error:
            raise self.CollectError(str(error)) from None
        for scenario in scenarios:
            check = Check(settings.applied_to(scenario), settings.stress, runner=settings.runner)
            for target in selection.names:
                name = f"{scenario.name}[{target}]"
                yield ScenarioTest.from_parent(self, name=name, check=check, target=target)


class ScenarioTest(pytest.Item):
    def __init__(self, *, check: Check, target: str, **node: Any) -> None:
        super().__init__(**node)
        self._check, self._target = check, target

    def runtest(self) -> None:
        try:
            result = block_on(self._check.on(self._target))
            lines = list(map(str, result.findings))
            if result.note:
                self.add_report_section("call", "flowc", result.note)
        except FlowcError as error:
            lines = [str(error)]
        if lines:
            seed = self._check.stress.shuffle
            lines += [] if seed is None else [f"To repeat the shuffle: --flowc-seed {seed}"]
            pytest.fail("\n\n".join(lines), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, (self._check.scenario.line or 1) - 1, self.name
