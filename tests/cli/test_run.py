import json
import re
import shlex
import signal
import stat
import subprocess
import sys

import pytest
from support import accounts
from support.postgres import PASSWORD, postgres_url  # noqa: F401

GATE = "gated:send:1:gate"


def printed_command(text):
    (line,) = [line for line in text.splitlines() if line.startswith("  flowc resume")]
    return shlex.split(line)[1:]


def test_json_is_one_object_whatever_the_flow_prints(flowc):
    flowc.write("flows.py", flowc.read("flows.py") + "print('on import')")
    done = flowc(
        "run", "flows.py:noisy", "--input", "-", "--json", "--run-id", "r", stdin='{"n": 2}'
    )
    assert done.json == {
        "run_id": "r",
        "status": "done",
        "state": {"n": 2, "log": [], "key": "**********", "paid": []},
        "visits": {"shout": 1},
        "steps": 1,
        "pending": [],
        "error": None,
    }
    assert done.err == "on import\nfrom print\nfrom the descriptor\nfrom a child\n"


def test_json_is_one_object_when_the_input_is_refused(flowc):
    refused = flowc("run", "flows.py:simple", "--input", '{"m": 1}', "--json", code=2)
    assert refused.json["status"] == "error"
    assert "no field 'm'" in refused.json["error"]["message"]


def test_the_default_store_is_private_and_ignored_by_git(flowc, quick):
    subprocess.run(["git", "init", "-q"], check=True)
    quick("run", "flows.py:gated", code=3)
    for path in [flowc.folder / ".flowc", *flowc.folder.glob(".flowc/**/*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
    assert ".flowc" not in subprocess.check_output(["git", "status", "--short"], text=True)


@pytest.mark.parametrize("run_id", ["it's $(mine); ok", "-r"])
def test_a_paused_run_prints_the_command_that_continues_it(quick, run_id):
    options = [f"--run-id={run_id}", "--store", "my runs/a.db", "--max-steps", "7"]
    command = printed_command(quick("run", "flows.py:gated", *options, code=3).out)
    assert "--max-steps" in command
    assert quick(*command).json["n"] == 2


@pytest.mark.parametrize("target", ["langgraph", "adk"])
def test_resume_uses_the_target_that_began_the_run_and_prune_empties_it(flowc, quick, target):
    quick("run", "flows.py:gated", "-t", target, "--run-id", "r", "-i", '{"log": ["MARK"]}', code=3)
    wrong = quick("resume", "flows.py:gated", "r", "--target", "local", code=2)
    assert f"began on target {target!r}" in wrong.err
    assert quick("resume", "flows.py:gated", "r", "--approve", GATE).json["n"] == 2
    timeline = quick("runs", "show", "r", "--json").json["timeline"]
    events = ["started", "step 1", "paused", "resumed", "step 2", "done"]
    assert [moment["event"] for moment in timeline] == events
    assert "Deleted 1 run" in quick("runs", "prune").out
    for file in flowc.folder.glob(".flowc/**/*"):
        assert file.is_dir() or b"MARK" not in file.read_bytes(), file


def test_edits_and_reasons(quick):
    for run_id in "ab":
        quick("run", "flows.py:gated", "--run-id", run_id, code=3)
    assert quick("resume", "flows.py:gated", "a", "--edit", GATE + '={"n": 40}').json["n"] == 41
    denied = quick("resume", "flows.py:gated", "b", "--deny", GATE, "--reason", "Too much", code=1)
    assert "denied: Too much" in denied.err


def test_a_question_and_then_a_tool(flowc, quick):
    paused = quick("run", "flows.py:refunds", "--input", '{"n": 5}', code=3)
    assert "Who is it for?" in paused.out
    command = [word.replace("=JSON", '="a=b"') for word in printed_command(paused.out)]
    assert quick(*printed_command(quick(*command, code=3).out)).json["log"] == ["a=b got 5"]
    assert flowc.read("payments") == "5\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--approve", "gated:send:1:gat"], f"Did you mean {GATE!r}"),
        (["--approve", GATE, "--deny", GATE], "two replies"),
        (["--edit", GATE + '={"n": "x"}'], "Invalid edit"),
        (["--edit", GATE + "=[1]"], "takes a JSON object"),
        (["--answer", GATE], "has no '='"),
        (["--answer", GATE + "=hello"], "shell's quotes"),
        (["--answer", GATE + "=1"], "asks for approval"),
        (["--reason", "why"], "goes with --deny"),
        (["--concurrency", "0"], "1 or more"),
    ],
)
def test_a_bad_reply_leaves_the_run_paused(quick, options, message):
    quick("run", "flows.py:gated", "--run-id", "r", code=3)
    refused = quick("resume", "flows.py:gated", "r", *options, code=2)
    assert message in refused.err and "Traceback" not in refused.err
    assert quick("resume", "flows.py:gated", "r", "--approve", GATE).json["n"] == 2


def test_resuming_an_unknown_run_creates_nothing(flowc, quick):
    assert "no run 'r'" in quick("resume", "flows.py:gated", "r", code=2).err
    assert not (flowc.folder / ".flowc").exists()


def test_a_changed_flow_needs_force(flowc, quick):
    quick("run", "flows.py:gated", "--run-id", "r", code=3)
    flowc.write("flows.py", flowc.read("flows.py").replace("send=add,", "send=add, more=add,"))
    resume = ["resume", "flows.py:gated", "r", "--approve", GATE]
    assert "'more'" in quick(*resume, code=2).err
    assert quick(*resume, "--force").json["n"] == 3


def test_the_step_limit_can_be_raised_on_resume(quick):
    failed = quick("run", "flows.py:gated", "--run-id", "r", "--max-steps", "1", code=1)
    assert "step_limit" in failed.err and "Traceback" not in failed.err
    quick(*printed_command(failed.err), code=3)


def test_a_failure_shows_the_users_traceback_and_nothing_harmful(flowc):
    failed = flowc("run", "flows.py:failing", "-i", '{"key": "hunter22"}', "--json", code=1)
    assert [line.split('"')[1] for line in failed.err.splitlines() if "  File " in line] == [
        str(flowc.folder / "flows.py")
    ]
    assert "ValueError: bad key ********** \\u001b[2J" in failed.err
    assert "hunter22" not in failed.out + failed.err and "\x1b" not in failed.out + failed.err
    assert (failed.json["error"]["kind"], failed.json["error"]["node"]) == ("node", "leak")
    flowc.write("fixed", "")
    assert flowc(*printed_command(failed.err)).json["n"] == 1


def test_exit_in_a_node_is_not_a_success(flowc):
    failed = flowc("run", "flows.py:exiting", "--json", code=1)
    assert "exit" in failed.json["error"]["message"].lower()


@pytest.mark.parametrize("flow", ["stuck", "stuck_too"])
def test_a_timed_out_thread_does_not_hold_the_command(flowc, flow):
    assert flowc("run", f"flows.py:{flow}", "--json", code=1).json["error"]["kind"] == "timeout"


@pytest.mark.parametrize(
    ("how", "code", "status"),
    [(signal.SIGINT, 130, "canceled"), (signal.SIGKILL, -9, "crashed"), (None, 1, "canceled")],
)
def test_a_stopped_run_keeps_what_had_finished(flowc, quick, how, code, status):
    process = flowc.start("run", "flows.py:slow", "--run-id", "r", "--json")
    flowc.wait_for("waiting")
    assert quick("runs", "--json").json["runs"][0]["status"] == "running"
    assert "Deleted 0 runs" in quick("runs", "prune", "--all").out
    process.send_signal(how) if how else quick("runs", "cancel", "r")
    out, err = process.communicate()
    assert process.returncode == code, err
    assert how == signal.SIGKILL or json.loads(out)["status"] == "canceled"
    assert len(quick("runs", "list", "--status", status, "--json").json["runs"]) == 1
    flowc.write("go", "")
    assert quick("resume", "flows.py:slow", "r").json["log"] == ["first", "second"]
    assert flowc.read("firsts") == "x"


def test_of_two_processes_that_answer_at_once_one_wins(flowc, quick):
    command = printed_command(quick("run", "flows.py:payouts", code=3).out)
    racers = [flowc.start(*command) for _ in range(2)]
    assert sorted(racer.wait() for racer in racers) == [0, 2]
    assert sorted(flowc.read("payments").split()) == ["1", "2"]


def test_output_is_utf8_in_any_locale(flowc, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert flowc("run", "flows.py:simple", "-i", '{"log": ["café"]}').json["log"] == ["café"]


def test_a_canvas_takes_inputs_and_gives_outputs(flowc):
    inputs = {"type": "object", "properties": {"name": {"type": "string"}}}
    greeting = {"type": "template", "content": "Hello, {{start_0.name}}"}
    nodes = [
        {"id": "start_0", "type": "start", "data": {"outputs": inputs}},
        {"id": "end_0", "type": "end", "data": {"inputsValues": {"greeting": greeting}}},
    ]
    edges = [{"sourceNodeID": "start_0", "targetNodeID": "end_0"}]
    flowc.write("my canvas.json", json.dumps({"nodes": nodes, "edges": edges}))
    done = flowc("run", "my canvas.json", "--input", '{"name": "Ada"}', "--json")
    assert done.json["outputs"] == {"greeting": "Hello, Ada"}


def test_threads(quick):
    quick("run", "flows.py:chat", "--thread", "t")
    assert quick("run", "flows.py:chat", "--thread", "t").json["log"] == ["hi", "hi"]


@pytest.mark.parametrize("target", ["local", "langgraph"])
def test_a_resume_does_not_fall_back_to_the_modules_deps(flowc, quick, target):
    flowc.write(
        "gated.py",
        "from flows import END, Flow, needy\n"
        "deps, staging = 'production', 'staging'\n"
        "flow = Flow('gated', needy.state)\n"
        "flow.node('use', lambda s, ctx: {'log': ctx.deps}, pause=True)\n"
        "flow.edge('use', END)\n",
    )
    quick("run", "gated.py:flow", "--run-id", "r", "--deps", "staging", "-t", target, code=3)
    resume = ["resume", "gated.py:flow", "r", "--approve", "gated:use:1:gate"]
    assert "began with --deps staging" in quick(*resume, code=2).err
    assert quick(*resume, "--deps", "staging").json["log"] == ["staging"]


def test_deps_and_executor(flowc, quick):
    assert quick("run", "flows.py:needy").json["log"] == ["the module's"]
    assert quick("run", "flows.py:needy", "--deps", "connection").json["log"] == ["connected"]
    assert (flowc.folder / "closed").exists()
    flowc.write("wiring.py", "async def make(): return 'made'")
    assert quick("run", "flows.py:needy", "--deps", "wiring.py:make").json["log"] == ["made"]
    assert quick("run", "flows.py:payouts", "--executor", "flows:trusting").json["paid"] == [-1, -1]
    assert "gives a str" in quick("run", "flows.py:needy", "--executor", "deps", code=2).err
    assert "Did you mean 'deps'" in quick("run", "flows.py:needy", "--deps", "dep", code=2).err


def test_streams_from_any_depth_are_labelled_and_kept_apart(quick):
    lines = quick("run", "flows.py:choir", "--stream").err.splitlines()
    assert "[sing[0]/speak] Hello from 1" in lines and "[sing[1]/speak] Hello from 2" in lines
    assert "[sing[0]/speak] warming \\u001b[2J[bold]up" in lines
    assert "Hello" not in quick("run", "flows.py:choir").err


def test_postgres_and_its_password(quick, postgres_url, monkeypatch):  # noqa: F811
    paused = quick("run", "flows.py:gated", "--store", postgres_url, code=3)
    assert PASSWORD not in paused.out + paused.err
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert quick(*printed_command(paused.out)).json["n"] == 2
    monkeypatch.setenv("FLOWC_STORE", postgres_url)
    assert "Deleted 1 run" in quick("runs", "prune").out


def test_a_local_run_imports_nothing_heavy(flowc):
    script = "from flowc.cli import *; execute(['run', 'flows.py:simple']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=flowc.folder, text=True)
    assert "flowc.runners.local" in loaded.split()
    assert not {"rich", "jinja2", "langgraph", "google.adk", "psycopg"} & set(loaded.split())


def test_only_rerun_repeats_a_call_whose_result_is_unusable(flowc):
    run_id = flowc("run", "flows.py:unusable", "--json", code=1).json["run_id"]
    again = flowc("resume", "flows.py:unusable", run_id, code=1)
    call = re.search(r"--rerun ([\w:-]+)", again.err)[1]
    assert flowc("resume", "flows.py:unusable", run_id, "--rerun", call).json["n"] == 5


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_no_output_shows_what_a_model_hides(flowc, options):
    ran = flowc("run", "support.accounts:flow", *options, code=3)
    accounts.check_hidden(ran.out + ran.err)


@pytest.mark.parametrize("gives_up", [False, True])
def test_the_command_stays_for_a_tool_that_has_outlived_its_timeout(flowc, gives_up):
    process = flowc.start("run", "flows.py:late", "--run-id", "r")
    assert any(line.startswith("Waiting up to 30 s for late:pay:1:") for line in process.stderr)
    if gives_up:
        process.send_signal(signal.SIGINT)
        process.wait()
    flowc.write("go", "")
    assert process.wait() == 1
    resumed = flowc("resume", "flows.py:late", "r", code=int(gives_up))
    assert "still running" in resumed.err if gives_up else resumed.json["n"] == 7
    assert flowc.read("payments") == "paid\n"
