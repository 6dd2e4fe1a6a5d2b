import sys

import pytest

APPROVE = "[l]ater: "


def test_only_a_clear_yes_approves(flowc):
    terminal = flowc.terminal("run", "flows.py:gated")
    terminal.expect('"n": 1')
    for keys in ("\n", "yep\n", "y\n"):
        terminal.type(keys, after=APPROVE)
    assert terminal.wait() == 0
    assert '"n": 2' in terminal.text


def test_an_invalid_edit_is_asked_for_again(flowc):
    terminal = flowc.terminal("run", "flows.py:gated")
    for edit in ("oops", '{"n": "x"}', '{"n": 40}'):
        terminal.type("e\n", after=APPROVE)
        terminal.type(f"{edit}\n", after="JSON object: ")
    assert terminal.wait() == 0
    assert "Invalid edit" in terminal.text and '"n": 41' in terminal.text


def test_a_denial_takes_a_reason(flowc):
    terminal = flowc.terminal("run", "flows.py:gated")
    terminal.type("n\n", after=APPROVE)
    terminal.type("Not today\n", after="Reason (optional): ")
    assert terminal.wait() == 1
    assert "denied: Not today" in terminal.text


@pytest.mark.parametrize("keys", ["l\n", "\x04", "\x03"])
def test_leaving_a_prompt_leaves_the_run_paused(flowc, quick, keys):
    terminal = flowc.terminal("run", "flows.py:gated", "--run-id", "r")
    terminal.type(keys, after=APPROVE)
    assert terminal.wait() == 3, terminal.text
    assert "flowc resume flows.py:gated r --approve gated:send:1:gate" in terminal.text
    assert quick("runs", "show", "r", "--json").json["status"] == "paused"


@pytest.mark.parametrize("option", ["--json", "--no-prompt"])
def test_scripts_are_not_prompted(flowc, option):
    assert flowc.terminal("run", "flows.py:gated", option).wait() == 3


def test_questions_are_typed_and_a_secret_is_not_echoed(flowc):
    terminal = flowc.terminal("run", "flows.py:questions")
    for keys in ("old\n", "42\n", "n\n", "hunter22\n"):
        terminal.type(keys, after="for later): ")
    assert terminal.wait() == 0, terminal.text
    assert '"n": 42' in terminal.text and '"False"' in terminal.text
    assert "hunter22" not in terminal.text


def test_tokens_show_before_their_node_ends_and_ctrl_c_cancels(flowc):
    terminal = flowc.terminal("run", "flows.py:speaker", "--input", '{"key": "wait for go"}')
    terminal.expect("[speak] Hello from 0")
    terminal.type("\x03", after="speak (0 nodes")
    assert terminal.wait() == 130, terminal.text
    assert "canceled" in terminal.text and "Traceback" not in terminal.text
    assert "\x1b[2J" not in terminal.text


SCRIPT = """
from flowc import Executor, FlowRunner, terminal_approval
from flows import payouts
result = FlowRunner(payouts, executor=Executor(approval=terminal_approval)).run_sync()
print(result.status, len(result.pending))
"""


def test_the_port_asks_about_parallel_calls_one_at_a_time(flowc):
    terminal = flowc.terminal("-c", SCRIPT, command=[sys.executable])
    terminal.expect('"amount": 1')
    terminal.type("y\n", after=APPROVE)
    terminal.expect('"amount": 2')
    terminal.type("l\n", after=APPROVE)
    assert terminal.wait() == 0
    assert "paused 1" in terminal.text and flowc.read("payments") == "1\n"


async def test_without_a_terminal_the_port_approves_nothing():
    from flowc import ApprovalPending, Request, terminal_approval

    with pytest.raises(ApprovalPending):
        await terminal_approval(Request("id", "tool", None, {}, "pay"))
