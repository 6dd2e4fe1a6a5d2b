"""`flowc parity` and `flowc init`."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest
from ruamel.yaml import YAML
from support import program
from support.canvases import canvas, const, end, http, ref, remote, start, template

import flowc_parity.canonical
from flowc.targets import Target

CHEAP = """
    - name: cheap
      stubs: {quote: 3, email: sent}
      answers: {send: approve}
"""
DEAR = """\
    - name: dear
      stubs: {quote: 300}
      expect: {pending: send}
"""


@pytest.fixture
def no_engines(monkeypatch):
    monkeypatch.setattr(Target, "is_installed", lambda self: False)


def test_a_flow_is_compared_at_its_pause_and_nothing_is_approved(project):
    ran = project.flowc("parity", "shop.py", "--input", '{"item": "mate"}')
    assert ran.code == 0
    assert "Left out temporal: it needs a server" in ran.out
    assert ran.out.count("paused at send after 3 steps and 1 call") == 3
    assert "local, adk and langgraph agree up to the pause." in ran.out
    assert project.outbox == []


def test_a_side_effect_happens_once_for_three_targets(project):
    ran = project.flowc("parity", "shop.py", "--approve-all", "--shuffle", "--restart")
    assert ran.code == 0
    assert "To repeat it: --seed " in ran.out
    assert "local, adk and langgraph agree at every step." in ran.out
    assert project.outbox == ["tea for 3"]


def test_a_recording_replays_calls_and_answers(project):
    assert project.parity("shop.py", "--approve-all", "--record").code == 0
    replay = ("shop.py", "--recording", "shop.recording.json")
    assert "done after 4 steps" in project.parity(*replay).out
    missed = project.parity(*replay, "--input", '{"item": "mate"}')
    assert (missed.code, '+     "item": "mate"' in missed.out) == (1, True)
    assert project.outbox == ["tea for 3"]


def test_a_flow_that_fails_everywhere_is_no_success(project):
    project.edit("shop.py", '{"notes": "tax"}', "1 / 0")
    ran = project.parity("shop.py")
    assert ran.code == 1
    assert "return 1 / 0" in ran.err
    assert "At step 2, node 'tax': The run failed (node): ZeroDivisionError" in ran.out


@pytest.mark.usefixtures("no_engines")
def test_one_target_alone_is_no_success(project):
    ran = project.flowc("parity", "shop.py")
    assert ran.code == 1
    assert "Left out adk: it needs 'flowc[adk]'." in ran.out
    assert "proves no parity" in ran.out


@pytest.mark.usefixtures("no_engines")
def test_a_target_that_is_not_installed_names_its_extra(project):
    ran = project.parity("shop.py")
    assert (ran.code, "'flowc[langgraph]'" in ran.err) == (1, True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["shop.py", "--input", '{"itme": 1}'], "Did you mean 'item'?"),
        (["shop.py", "--target", "langraph"], "Did you mean 'langgraph'?"),
        (["shop.py", "--recording", "gone.json"], "Make it with --record"),
        (["shop.py", "--recording", "shop.py"], "shop.py:1:1: not valid JSON"),
        (["shop.py", "--compiled", "out"], "--compiled takes"),
        (["shop.py", "--answer", "send=3"], "asks for approval"),
        (["shop.py", "--canonical"], "is for a FLOW or scenario files"),
        (["--input", "{}"], "--input is for a FLOW"),
        (["."], "has no scenario file"),
        (["a.yaml"], "There is no file or folder"),
        (["a.yaml", "--approve-all"], "--approve-all goes with one FLOW"),
    ],
)
def test_bad_usage(project, args, message):
    ran = project.parity(*args)
    assert (ran.code, message in ran.err) == (2, True), ran


def test_coverage_names_what_was_missed(project):
    ran = project.parity(project.scenarios(CHEAP), "--fail-under", "80")
    assert ran.code == 1
    assert (
        "Coverage of shop: 75%\n    missed label 'again' of shop.haggle\n"
        "    missed the loop limit of shop.haggle\nCoverage is 75%, which is under 80%."
    ) in ran.out
    assert project.parity(project.scenarios(CHEAP + DEAR), "--fail-under", "100").code == 0


def test_a_project_checks_its_own_scenarios_by_its_settings(project, monkeypatch):
    project.scenarios(CHEAP + DEAR)
    project.write(
        "pyproject.toml",
        """
        [tool.flowc]
        scenarios = ["shop.scenarios.yaml"]
        targets = ["langgraph"]
        fail-under = 100
        seed = 5
        json-report = "reports/parity.json"
        """,
    )
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    assert "2 scenarios passed on local and langgraph." in project.flowc("parity").out
    report = json.loads(Path("../reports/parity.json").read_text())
    assert (report["passed"], report["seed"], report["coverage"]["percent"]) == (True, 5, 100)
    assert project.flowc("parity", "-k", "CHEAP").code == 0
    project.edit("../pyproject.toml", "fail-under", "fail_under")
    assert "Did you mean 'fail-under'?" in project.flowc("parity").err


def test_the_canonical_cases_are_a_table(project, monkeypatch):
    first, second = flowc_parity.canonical.CASES[:2]
    monkeypatch.setattr(flowc_parity.canonical, "CASES", [first, second])
    ran = project.parity()
    assert (ran.code, ran.out.splitlines()[:2]) == (
        0,
        ["local   langgraph  case", f"ok      ok         {first.group}: {first.name}"],
    )
    wrong = dataclasses.replace(first, turns=second.turns)
    monkeypatch.setattr(flowc_parity.canonical, "CASES", [wrong])
    ran = project.parity()
    assert (ran.code, "FAILED  FAILED" in ran.out) == (1, True)


def test_random_flows(project):
    ran = project.parity("--random", "3", "--seed", "1")
    assert (ran.code, "3 random flows matched" in ran.out) == (0, True)


def test_json_is_alone_on_standard_output(project):
    project.edit("shop.py", "def tax(order):", "def tax(order):\n    print('noise')")
    command = [sys.executable, "-m", "flowc", "parity", "shop.py", "--target", "local", "--json"]
    done = subprocess.run(command, capture_output=True, check=False)
    (scenario,) = json.loads(done.stdout)["scenarios"]
    assert scenario["targets"]["local"]["turns"][0]["status"] == "paused"
    assert done.returncode == 1


def workflow_commands():
    steps = YAML().load(Path(".github/workflows/parity.yml"))["jobs"]["parity"]["steps"]
    return [shlex.split(step["run"]) for step in steps if "run" in step]


def test_a_new_project_passes_its_own_workflow(project, monkeypatch):
    assert project.flowc("init", "new").code == 0
    monkeypatch.chdir("new")
    install, *commands = workflow_commands()
    assert [words[1] for words in commands] == ["compile", "compile", "parity"]
    for words in [*commands, ["flowc", "parity"]]:
        assert project.flowc(*words[1:]).code == 0, words
    wheel = Path(install[-1]).read_text().partition("[")[0]
    assert {"flowc/builder.py", "flowc_parity/checking.py"} <= set(ZipFile(wheel).namelist())

    project.edit(
        "triage.py", 'flow.node("refund", refund)', 'flow.node("refund", refund, retries=1)'
    )
    del sys.modules["triage"]
    assert [project.flowc(*words[1:]).code for words in commands] == [1, 1, 1]


def test_the_workflow_passes_actionlint(project):
    actionlint = program("actionlint")
    project.flowc("init")
    subprocess.run([actionlint, ".github/workflows/parity.yml"], check=True)


def test_init_never_overwrites(project):
    project.write("pyproject.toml", "# mine")
    project.write("triage.py", "# mine")
    refused = project.flowc("init")
    assert (refused.code, "triage.py" in refused.err) == (2, True)
    assert sorted(os.listdir()) == ["pyproject.toml", "shop.py", "triage.py"]
    Path("triage.py").unlink()
    assert "Kept your pyproject.toml" in project.flowc("init").out
    assert Path("pyproject.toml").read_text() == "# mine"
    again = project.flowc("init")
    assert (again.code, "Wrote" in again.out) == (0, False)


def test_a_canvas_is_recorded_and_reported_without_its_keys(project):
    headers = {"Authorization": template("Bearer {{s.key}}"), "X-Api-Key": const("fixed-5678")}
    with remote(lambda request: (200, {}, request.headers["authorization"])) as server:
        fetch = http(server.url, headersValues=headers)
        document = canvas(start(key="string"), fetch, end(body=ref("h.body")))
        project.write("echo.json", json.dumps(document))
        given = ("echo.json", "--input", '{"key": "sk-1234"}', "--recording", "out/calls.json")
        assert project.parity(*given, "--record").code == 0
    reports = ("--html", "out/r.html", "--json-report", "out/r.json")
    assert project.parity(*given, *reports).code == 0
    assert len(server.requests) == 1
    written = "".join(file.read_text(encoding="utf-8") for file in Path("out").iterdir())
    assert ("sk-1234" in written, "fixed-5678" in written) == (False, False)


def test_a_node_that_exits_is_no_success(project):
    project.edit("shop.py", 'return {"notes": "tax"}', "raise SystemExit(0)")
    assert project.parity("shop.py").code == 1
