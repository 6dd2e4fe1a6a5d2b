"""What generated code names or copies, what it reaches through the flow, and when it is stale."""

import subprocess
import sys

import pytest

FLOW = """\
import math
from pydantic import BaseModel
from flowc import *

class State(BaseModel):
    n: int = 4
    text: str = ""

{top}

flow = Flow("job", State)
flow.node("a", {work})
flow.edge("a", END)
"""
RUN = "import workflow, flowc; print(repr(flowc.FlowRunner(workflow.FLOW).run_sync().state.{}))"
PROMPT = "Answer in one short sentence, and do not repeat the question that was asked."


@pytest.fixture
def compiled(flowc, quick):
    def compiled(work, top=""):
        flowc.write("job.py", FLOW.format(work=work, top=top))
        quick("compile", "job.py:flow", "--target", "temporal", "--out", "out")
        return flowc.read("out/workflow.py")

    return compiled


def run(flowc, field="n"):
    command = [sys.executable, "-B", "-c", RUN.format(field)]
    ended = subprocess.run(command, cwd=flowc.folder / "out", capture_output=True, text=True)
    return (ended.stdout + ended.stderr).strip()


@pytest.mark.parametrize(
    ("work", "top", "n"),
    [
        ('lambda s: {"n": max(s.n, LEAST) + int(math.pi)}', "LEAST = 7", 10),
        (
            'lambda s, *, by=2: {"n": sum(half(i) * by for i in range(s.n))}',
            "half = (2).__rfloordiv__",
            4,
        ),
        ('lambda s: {"text": "é€", "n": (lambda t: t + 1)(s.n)}', "", 5),
        ('lambda s: {"n": len("""a\n      b""")}', "", 9),
    ],
)
def test_a_lambda_is_copied(flowc, compiled, work, top, n):
    code = compiled(work, top)
    assert work in code and "source." not in code
    assert run(flowc) == str(n)


def test_a_lambda_of_several_lines_keeps_its_layout(flowc, compiled):
    code = compiled('lambda s: {\n    "n": s.n + 1,  # one more\n}')
    assert 'lambda s: {\n                    "n": s.n + 1,  # one more\n                },' in code
    assert run(flowc) == "5"


def test_of_two_lambdas_on_a_line_the_right_one_is_copied(flowc, compiled):
    code = compiled('[lambda s: {"n": 1}, lambda s: {"n": 2}][1]')
    assert 'lambda s: {"n": 2}' in code and '{"n": 1}' not in code


@pytest.mark.parametrize(
    ("work", "top"),
    [
        ("adding(3)", 'def adding(by):\n    return lambda s: {"n": s.n + by}'),
        ('lambda s, *, by=BY: {"n": s.n + by}', "BY = 3"),
        ('lambda s: bump() or {"n": s.n + by}', "by = 0\ndef bump():\n    global by\n    by = 3"),
        ('lambda s: {"n": s.n + source}', "source = 3"),
        ('lambda s: {"n": s.n + Node}', "Node = 3"),
    ],
)
def test_one_whose_copy_could_differ_is_reached_through_the_flow(flowc, compiled, work, top):
    assert 'source.nodes["a"].action' in compiled(work, top)
    assert run(flowc) == "7"


def test_models_tools_and_long_prompts_go_by_their_names(flowc, compiled):
    top = f'SMALL = ScriptedModel(["hi"])\nroot = tool(lambda x: x, name="sqrt")\nRULE = "{PROMPT}"'
    code = compiled('Agent(SMALL, "Go", system=RULE, tools=[root], into="text")', top)
    assert 'Agent(SMALL, "Go", system=RULE, into="text", tools=[root])' in code
    assert run(flowc, "text") == "'hi'"


CHILD = 'child = Flow("child", State)\nchild.node("b", lambda s: {"n": 1})\nchild.edge("b", END)'


@pytest.mark.parametrize(("work", "top"), [('lambda s: {"n": 1}', ""), ("SubFlow(child)", CHILD)])
def test_an_edit_to_copied_text_makes_the_code_stale(flowc, compiled, work, top):
    compiled(work, top)
    assert run(flowc) == "1"
    flowc.write("job.py", flowc.read("job.py").replace('{"n": 1}', '{"n": 22}'))
    assert "has changed since workflow.py was generated" in run(flowc)


def test_other_line_endings_and_moved_lines_leave_it_fresh(flowc, compiled):
    compiled('lambda s: {\n    "n": 1,\n}')
    text = "\ufeff# A note.\n" + flowc.read("job.py")
    (flowc.folder / "job.py").write_bytes(text.replace("\n", "\r\n").encode())
    assert run(flowc) == "1"
