"""The pytest plugin. It imports the rest of flowc only for a run that has a use for it."""

from __future__ import annotations

from pathlib import Path

import pytest

from flowc_parity.scenarios.naming import SUFFIXES

_FIXTURE = "flowc_target"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("flowc").addoption
    add("--flowc-target", action="append", metavar="T", help="A target to test on. Repeat it.")
    add("--flowc-seed", type=int, metavar="S", help="Shuffle completion order with this seed.")
    add("--flowc-restart", action="store_true", default=None, help="Restart at each pause.")
    add("--flowc-runner", action="store_true", default=None, help="Use runners, not own clients.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix == ".py" and parent.session.isinitpath(file_path):
        return None  # pytest takes it for a module, and so asks the next hook
    return pytest_pycollect_makemodule(file_path, parent)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(
    module_path: Path, parent: pytest.Collector
) -> pytest.Collector | None:
    if not module_path.name.endswith(SUFFIXES):
        return None
    from flowc_parity.plugin.collecting import ScenarioFile

    return ScenarioFile.from_parent(parent, path=module_path)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _FIXTURE in metafunc.fixturenames:
        from flowc_parity.plugin.collecting import configured

        metafunc.parametrize(_FIXTURE, configured(metafunc.config).selection.names, indirect=True)


@pytest.fixture
def flowc_target(request: pytest.FixtureRequest) -> str:
    """Runs the test once for each target, whose name this is."""
    return str(request.param)
