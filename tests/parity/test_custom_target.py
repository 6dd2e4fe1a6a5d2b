"""Follows docs/writing-a-target.md, with the package installed beside this environment."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from support import program

from flowc_parity.canonical import CASES

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "writing-a-target.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"(?m)^`(\S+)`:\n\n(?:<!--.*\n)?```\w+\n((?s:.*?))^```", PAGE))


def test_the_page_shows_the_whole_example():
    example = ROOT / "examples" / "custom_target"
    files = [f for f in example.rglob("*.*") if not {"__pycache__", ".ruff_cache"} & {*f.parts}]
    assert {f.relative_to(example).as_posix(): f.read_text("utf-8") for f in files} == FILES


def test_a_target_made_from_the_page_passes(tmp_path):
    package, site = tmp_path / "package", tmp_path / "site"
    for name, text in FILES.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(text, encoding="utf-8")

    def run(*command):
        env = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=package, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    script = re.search(r"(?s)```sh\n(.*?)```", PAGE)[1]
    install, *checks = (shlex.split(line, comments=True) for line in script.splitlines())
    run(program("uv"), *install, "--no-deps", "--target", site, "--python", sys.executable)
    cases, random = (run(sys.executable, "-m", *command) for command in checks)
    assert f"{len(CASES)} canonical cases passed on local and plain." in cases
    assert "random flows matched the rules on local and plain." in random
