"""Sets up `.venv` beside this file, with the versions in constraints.txt, and does one job in it.

python dev.py demo             run the example on every target, and compare the results
python dev.py test [ARGS]      run the tests; ARGS go to pytest
python dev.py lint             run ruff, mypy and import-linter
python dev.py bench [NAMES]    run the benchmarks
python dev.py versions [ARGS]  run the tests on the oldest and the newest allowed versions
python dev.py pin              rewrite constraints.txt
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = "Scripts" if os.name == "nt" else "bin"
PYTEST = ("python", "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal")


def run(environment: Path, program: str, *args: str) -> None:
    scripts = environment / SCRIPTS
    variables = os.environ | {
        "PATH": f"{scripts}{os.pathsep}{os.environ.get('PATH', '')}",
        "VIRTUAL_ENV": str(environment),
    }
    if code := subprocess.call([str(scripts / program), *args], cwd=ROOT, env=variables):
        sys.exit(code)


def set_up(extras: str) -> Path:
    environment = ROOT / ".venv"
    if not (environment / SCRIPTS).is_dir():
        venv.create(environment, with_pip=True)
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    stamp = environment / f"installed-{hashlib.sha256(wanted + extras.encode()).hexdigest()[:12]}"
    if not stamp.exists():
        print(f"Installing flowc[{extras}] in .venv, which takes a minute or two.", file=sys.stderr)
        install = ("install", "-q", "-c", "constraints.txt", "-e", f".[{extras}]")
        run(environment, "python", "-m", "pip", "--disable-pip-version-check", *install)
        stamp.touch()
    return environment


def demo() -> None:
    check = ("parity", "examples/licence_audit.py", "--input", "{}", "--approve-all")
    run(set_up("langgraph,adk"), "flowc", *check)


def test(*args: str) -> None:
    run(set_up("dev"), *PYTEST, *args)


def lint() -> None:
    environment = set_up("dev")
    for command in ("ruff check", "ruff format --check", "mypy", "lint-imports --no-logo"):
        run(environment, *command.split())


def bench(*names: str) -> None:
    run(set_up("dev,bench"), "python", "-m", "benchmarks", *names)


def versions(*args: str) -> None:
    main = set_up("dev")
    for python, resolution in (("3.11", "lowest-direct"), ("3.13", "highest")):
        folder = ROOT / "build" / f"python-{python}-{resolution}"
        run(main, "uv", "venv", "-q", "--clear", "--seed", "--python", python, str(folder))
        install = ("pip", "install", "-q", "--compile-bytecode", "--python", str(folder))
        run(main, "uv", *install, "--resolution", resolution, "-e", ".[dev]")
        run(folder, *PYTEST, *args)


def pin() -> None:
    options = "-q --all-extras --universal --upgrade --no-header --no-annotate -o constraints.txt"
    run(set_up("dev"), "uv", "pip", "compile", "pyproject.toml", *options.split())


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (demo, test, lint, bench, versions, pin)}
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("flowc needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](*sys.argv[2:])
