"""flowc as users install it: outside the checkout, with no extras."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import program

ROOT = Path(__file__).parents[2]


def call(*command, cwd, code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_run_and_compile_work_with_no_extras(tmp_path, source):
    uv, copy = program("uv"), tmp_path / "source"
    for name in ("flowc", "targets", "parity"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":  # a worktree has a file that leads to its own
            shutil.copy(file, copy)
    if source == "wheel":
        call(uv, "build", "--wheel", "--python", sys.executable, cwd=copy)
        (requirement,) = copy.glob("dist/*.whl")
    else:
        git = [program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
            call(*git, *command, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    call(uv, "venv", "env", "--python", sys.executable, cwd=tmp_path)
    call(uv, "pip", "install", "--python", "env", requirement, cwd=tmp_path)
    shutil.rmtree(copy)
    shutil.copy(ROOT / "examples/licence_audit.py", tmp_path / "audit.py")

    def flowc(*args, code=0):
        return call(tmp_path / "env/bin/flowc", *args, cwd=tmp_path, code=code)

    flowc("run", "audit.py", "--run-id", "r", code=3)
    assert (
        "pydantic"
        in flowc("resume", "audit.py", "r", "--approve", "licence_audit:report:1:gate").stdout
    )
    for target, file in (("langgraph", "graph.py"), ("adk", "licence_audit_agent/agent.py")):
        flowc("compile", "audit.py", "--target", target, "--out", target)
        assert "read_package" in (tmp_path / target / file).read_text()
    assert "flowc[adk]" in flowc("run", "audit.py", "--target", "adk", code=1).stderr
    assert "flowc[postgres]" in flowc("runs", "--store", "postgresql:///x", code=1).stderr
    installed = {path.name for path in tmp_path.glob("env/lib/*/site-packages/*")}
    assert "flowc_adk" in installed and not {"targets", "parity"} & installed
