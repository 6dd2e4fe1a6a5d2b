"""Generated source, for every target and shape. `FLOWC_UPDATE_GOLDEN=1 pytest` refreshes it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import missing, shapes
from support.shapes import SHAPES

from flowc import Approve
from flowc.compiler import generate, load_compiled, write_project
from flowc.loading import Origin
from flowc.targets import find_target, target_names

TESTS = Path(__file__).parent
GOLDEN = TESTS / "golden"
TARGETS = target_names()[1:]

every_target = pytest.mark.parametrize("target", TARGETS)
every_shape = pytest.mark.parametrize("shape", SHAPES)


def generated(target, shape):
    origin = Origin(shape, Path(shapes.__file__).resolve())
    return generate(SHAPES[shape].flow.validate(), target, origin, GOLDEN / target / shape)


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8")
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def python(*arguments, cwd, **env):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def need_to_run(target):
    found = find_target(target)
    if not found.standalone:
        pytest.skip(f"{target} needs a server, so its own tests run its generated code")
    if not found.is_installed():
        missing(f"the {found.extra} extra is not installed")


@pytest.fixture(scope="module")
def golden():
    """The folder of a target's golden files, which is refreshed first if that was asked for."""
    refreshed = set()

    def folder(target):
        if os.environ.get("FLOWC_UPDATE_GOLDEN") == "1" and target not in refreshed:
            refreshed.add(target)
            shutil.rmtree(GOLDEN / target, ignore_errors=True)
            for shape in SHAPES:
                write_project(generated(target, shape), GOLDEN / target / shape)
        return GOLDEN / target

    return folder


@every_target
@every_shape
def test_output_equals_the_golden_files(golden, target, shape):
    files = generated(target, shape).files
    assert files == files_in(golden(target) / shape)
    assert not any(str(TESTS.parent) in text or sys.prefix in text for text in files.values())


@every_target
@pytest.mark.parametrize("check", [["check"], ["format", "--check"]], ids=["check", "format"])
def test_output_passes_ruff(golden, target, check):
    done = python("-m", "ruff", *check, "--isolated", "--no-cache", ".", cwd=golden(target))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "No Python files" not in done.stderr


GENERATE_ALL = """
import json, sys
from test_golden import SHAPES, find_target, generated

target = sys.argv[1]
files = {f"{s}/{name}": text for s in SHAPES for name, text in generated(target, s).files.items()}
print(json.dumps({"files": files, "imported": find_target(target).engine in sys.modules}))
"""


@every_target
@pytest.mark.parametrize("seed", ["1", "2"])
def test_output_is_the_same_in_every_process_and_needs_no_engine(golden, target, seed):
    done = python("-c", GENERATE_ALL, target, cwd=TESTS, PYTHONHASHSEED=seed)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"files": files_in(golden(target)), "imported": False}


@every_target
@every_shape
async def test_golden_files_run(golden, target, shape):
    need_to_run(target)
    flow, input, expected = SHAPES[shape]
    async with load_compiled(flow, target, golden(target) / shape) as runner:
        result = await runner.run(input)
        while result.status == "paused":
            approvals = {request.id: Approve() for request in result.pending}
            result = await runner.resume(result.run_id, approvals)
    assert (result.status, result.state.model_dump()) == ("done", expected)


COMPILE = """
import sys
from pathlib import Path
from flowc.compiler import generate, write_project
from flowc.loading import load_flow

graph, origin = load_flow("flows/trips.py:uneven_join")
write_project(generate(graph, sys.argv[1], origin, Path("out")), Path("out"))
"""
RUN = """
import runpy, sys
from types import SimpleNamespace
from flowc.targets import find_target

module = SimpleNamespace(**runpy.run_path(sys.argv[2]))
print(find_target(sys.argv[1]).runner(module).run_sync({}).state.model_dump_json())
"""


@every_target
def test_a_moved_project_runs_from_anywhere_until_its_flow_changes(target, tmp_path):
    need_to_run(target)
    (tmp_path / "before/flows").mkdir(parents=True)
    shutil.copy(shapes.__file__, tmp_path / "before/flows/trips.py")
    compiled = python("-c", COMPILE, target, cwd=tmp_path / "before")
    assert compiled.returncode == 0, compiled.stderr
    moved = (tmp_path / "before").rename(tmp_path / "after the move")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    entry = moved / "out" / find_target(target).entry(shapes.uneven_join.validate())

    done = python("-c", RUN, target, entry, cwd=elsewhere)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == SHAPES["uneven_join"].state

    with (moved / "flows/trips.py").open("a", encoding="utf-8") as source:
        source.write('uneven_join.edge("first", "last")\n')
    refused = python("-c", RUN, target, entry, cwd=elsewhere)
    assert refused.returncode != 0
    assert "has changed since" in refused.stderr
    assert "flowc compile" in refused.stderr
