"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all, each in its own process."""

import platform
import subprocess
import sys
from importlib.metadata import distributions
from os import cpu_count
from pathlib import Path

PEERS = [
    "agent-framework-core",
    "apache-burr",
    "dbos",
    "google-adk",
    "langgraph",
    "pydantic",
    "pydantic-graph",
    "temporalio",
]


def main() -> None:
    modules = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    known = [path.stem for path in modules if "\ndef main(" in path.read_text(encoding="utf-8")]
    if unknown := set(sys.argv[1:]).difference(known):
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {', '.join(known)}.")
    versions = sorted({f"{d.name} {d.version}" for d in distributions() if d.name in PEERS})
    print(f"Python {platform.python_version()}, {cpu_count()} cores; {', '.join(versions)}")
    failed = []
    for name in sys.argv[1:] or known:
        print(f"\n## {name}\n", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]):
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
