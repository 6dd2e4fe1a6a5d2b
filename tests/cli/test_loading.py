import pytest

FLOW = """from pydantic import BaseModel
from flowc import END, Flow, SubFlow
class State(BaseModel):
    n: int = 0
def add(state): return {"n": state.n + STEP}
flow = Flow("counting", State)
flow.node("add", add)
flow.edge("add", END)
STEP = 1
"""


@pytest.mark.parametrize("name", ["my flows/my flow.py", "v1.2.py", "json.py", "flowc.py"])
def test_awkward_file_names(flowc, quick, name):
    flowc.write(name, FLOW)
    assert quick("run", name).json == {"n": 1}


@pytest.mark.parametrize("name", ["filelock.py", "sqlite3.py", "jinja2.py"])
def test_a_file_named_like_a_module_that_flowc_has_yet_to_import(flowc, name):
    flowc.write(name, FLOW)
    command = (
        ["compile", name, "-t", "langgraph", "-o", "out"] if "jinja" in name else ["run", name]
    )
    flowc(*command)


@pytest.mark.parametrize(
    "reference", ["app/jobs/count.py", "app.jobs.count:flow", "app/jobs/my-job.py"]
)
def test_a_flow_in_a_package_with_relative_imports(flowc, quick, reference):
    flowc.write("app/__init__.py", "STEP = 7")
    flowc.write("app/jobs/__init__.py", "")
    for name in ("count", "my-job"):
        flowc.write(f"app/jobs/{name}.py", FLOW + "from .. import STEP")
    assert quick("run", reference).json == {"n": 7}
    assert quick("run", reference, "--target", "langgraph").json == {"n": 7}


def test_a_relative_import_in_a_folder_that_is_no_package(flowc, quick):
    flowc.write("loose/steps.py", "STEP = 7")
    flowc.write("loose/count.py", FLOW + "from .steps import STEP")
    refusal = quick("run", "loose/count.py", code=2).err
    assert "count.py:10" in refusal and "__init__.py" in refusal
    assert quick("run", "loose.count:flow").json == {"n": 7}


def test_a_file_of_another_kind_is_not_taken_for_a_module(flowc, quick):
    flowc.write("flow.ipynb", "{}")
    assert "does not name a flow" in quick("validate", "flow.ipynb", code=2).err


def test_several_flows_need_a_name_unless_one_holds_the_others(flowc, quick):
    assert "several flows" in quick("validate", "flows.py", code=2).err
    assert "Did you mean 'simple'" in quick("validate", "flows.py:simpel", code=2).err
    outer = "outer = Flow('outer', State); outer.edge('inner', END)\n"
    outer += "outer.node('inner', SubFlow(flow, input=lambda s: {}, output=lambda s: {}))"
    flowc.write("two.py", FLOW + outer)
    assert "'outer' is valid" in quick("validate", "two.py").out


def test_a_factory(flowc, quick):
    flowc.write("made.py", FLOW + "def make(): return flow")
    assert quick("run", "made.py:make").json == {"n": 1}


def test_an_edit_within_the_same_second_is_seen(flowc, quick):
    for step in (1, 2, 3):
        flowc.write("edited.py", FLOW.replace("STEP = 1", f"STEP = {step}"))
        assert quick("run", "edited.py").json == {"n": step}


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("flow.py", "Did you mean 'flows.py'"),
        ("canvas.json", "There is no file"),
        ("nowhere:flow", "There is no module 'nowhere'"),
        ("notes/a.txt", "does not name a flow"),
        ("flows.py:State", "neither a Flow"),
    ],
)
def test_bad_references(quick, reference, message):
    refused = quick("validate", reference, code=2)
    assert message in refused.err and "Traceback" not in refused.err


@pytest.mark.parametrize(
    ("line", "message", "traceback"),
    [
        ("flow.edge('add', 'ad')", "bad.py:10: [unknown-node]", False),
        (
            "from flowc import FlowRunner; FlowRunner(flow, x=1)",
            "bad.py:10: A runner has no",
            False,
        ),
        ("raise SystemExit(0)", "exits when it is imported", False),
        ("def broken(:", 'bad.py", line 10', False),
        ("import not_installed", 'bad.py", line 10', True),
        ("open('missing.txt')", 'bad.py", line 10', True),
    ],
)
def test_mistakes_name_the_users_line_and_not_flowcs(flowc, quick, line, message, traceback):
    flowc.write("bad.py", FLOW + line)
    refused = quick("validate", "bad.py", code=2)
    assert message in refused.err and ("Traceback" in refused.err) == traceback
    assert refused.err.count('File "') <= 1
