"""How long `import flowc` and the commands take, beside a bare pydantic program."""

import asyncio
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.timing import race, table

FLOOR = "import asyncio, pydantic\nclass State(pydantic.BaseModel):\n    n: int = 0\n"
FLOW = f"""{FLOOR}
from flowc import END, Flow
def add(state): return {{"n": state.n + 1}}
flow = Flow("small", State)
for name, after in (("a", "b"), ("b", "c"), ("c", END)):
    flow.node(name, add)
    flow.edge(name, after)
"""
#: Python's arguments, what the output must hold, and the goal as a multiple of the floor.
COMMANDS = {
    "floor": (f"-c '{FLOOR}'", "", ""),
    "`import flowc`": ("-c 'import flowc'", "", 1.5),
    "Defining a flow": ("small.py", "", ""),
    "`flowc validate`": ("-m flowc validate small.py", "is valid", 4),
    "`flowc run`": ("-m flowc run small.py", '"n": 3', 4),
    "`flowc compile`": ("-m flowc compile small.py -t langgraph -o out", "graph.py", 4),
}


async def succeeds(folder: str, arguments: str, expected: str) -> bool:
    command = [sys.executable, *shlex.split(arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done.returncode == 0 and expected in done.stdout


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "small.py").write_text(FLOW, encoding="utf-8")
        jobs = {name: partial(succeeds, folder, *how[:2]) for name, how in COMMANDS.items()}
        best = asyncio.run(race(jobs, True, rounds=10, clock=time.perf_counter))
    floor = best.pop("floor")
    print(f"The floor imports asyncio and pydantic and defines a model: {floor * 1000:.0f} ms.\n")
    rows = [(name, took * 1000, took / floor, COMMANDS[name][2]) for name, took in best.items()]
    table(["Start-up", "ms", "Times the floor", "Goal"], rows)


if __name__ == "__main__":
    main()
