"""`flowc parity` for the targets themselves: the canonical cases, and random flows."""

from __future__ import annotations

from collections.abc import Callable

from flowc.terminal import counted
from flowc_parity.reports.text import indented, listed, show, show_row
from flowc_parity.selection import Selection

Status = Callable[[str], object]


async def check_canonical(selection: Selection, status: Status) -> bool:
    from flowc_parity.canonical import CASES, check_case

    failures: dict[str, list[str]] = {}
    show_row(selection.names, "case", selection)
    for number, case in enumerate(CASES, 1):
        cells = []
        for target in selection.names:
            status(f"case {number} of {len(CASES)}, on {target}")
            if differences := await check_case(case, target):
                failures[f"{case.name} on {target}"] = differences
            cells.append("FAILED" if differences else "ok")
        show_row(cells, f"{case.group}: {case.name}", selection)
    for title, differences in failures.items():
        show("", title, *map(indented, differences))
    cases = counted(len(CASES), "canonical case")
    if failures:
        show("", f"{counted(len(failures), 'failure')} in {cases}.")
    else:
        show("", selection.too_few or f"{cases} passed on {listed(selection.names)}.")
    return not (failures or selection.too_few)


def check_random_flows(count: int, seed: int, selection: Selection, status: Status) -> bool:
    from flowc_parity.random_flows import check_random

    show(f"Checking random flows. To repeat them: --random {count} --seed {seed}")
    failure = check_random(count, seed, selection.names, lambda n: status(f"{n} of {count} flows"))
    flows = f"{counted(count, 'random flow')} matched the rules on {listed(selection.names)}."
    show(str(failure or selection.too_few or flows))
    return not (failure or selection.too_few)
