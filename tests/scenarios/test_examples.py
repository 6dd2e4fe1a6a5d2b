"""The examples' scenarios. The plugin runs each on the standalone targets; here is the rest."""

import socket
from pathlib import Path

import pytest

from flowc.cli import execute
from flowc_parity import load_scenarios

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def scripted_models(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


def test_every_example_has_scenarios():
    examples = [*EXAMPLES.glob("*.py"), *EXAMPLES.glob("canvases/*.json")]
    files = EXAMPLES.glob("scenarios/*.scenarios.yaml")
    assert {load_scenarios(file)[0].flow.name for file in files} == {e.stem for e in examples}


def test_they_cover_every_route_under_stress_with_no_network(monkeypatch, capsys):
    attempts = []

    def refuse(_, address):
        attempts.append(address)
        raise OSError("There is no network.")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    stress = ["--seed", "1", "--restart"]
    code = execute(["parity", str(EXAMPLES / "scenarios"), "--fail-under", "100", *stress])
    assert (code, attempts) == (0, []), capsys.readouterr().out


@pytest.mark.usefixtures("temporal")
def test_on_temporal(capsys):
    file = EXAMPLES / "scenarios" / "support_agent.scenarios.yaml"
    code = execute(["parity", str(file), "--target", "temporal", "--restart", "-k", "approved"])
    assert code == 0, capsys.readouterr().out
