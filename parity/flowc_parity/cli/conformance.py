"""`flowc parity` for the targets themselves: the canonical cases, and random flows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from flowc.terminal import counted
from flowc_parity.clients import fallback_note
from flowc_parity.reports.text import indented, listed, show, show_notes, show_row
from flowc_parity.selection import Selection

Status = Callable[[str], object]


async def check_canonical(selection: Selection, status: Status, runner: bool) -> bool:
    from flowc_parity.canonical import CASES, play_case

    failures: dict[str, list[str]] = {}
    notes = []
    show_row(selection.names, "case", selection)
    for number, case in enumerate(CASES, 1):
        cells = []
        for target in selection.names:
            status(f"case {number} of {len(CASES)}, on {target}")
            differences, fallback = await play_case(case, target, runner=runner)
            if differences:
                failures[f"{case.name} on {target}"] = differences
            notes.append(fallback and fallback_note(target, fallback))
            cells.append(("FAILED" if differences else "ok") + "*" * bool(fallback))
        show_row(cells, f"{case.group}: {case.name}", selection)
    show_notes(notes)
    for title, differences in failures.items():
        show("", title, *map(indented, differences))
    cases = counted(len(CASES), "canonical case")
    if failures:
        show("", f"{counted(len(failures), 'failure')} in {cases}.")
    else:
        show("", selection.too_few or f"{cases} passed on {listed(selection.names)}.")
    return not (failures or selection.too_few)


def check_random_flows(
    count: int, seed: int, selection: Selection, status: Status, runner: bool
) -> bool:
    from flowc_parity.random_flows import check_random

    show(f"Checking random flows. To repeat them: --random {count} --seed {seed}")
    notes = Counter[str]()
    failure = check_random(
        count,
        seed,
        selection.names,
        lambda number: status(f"{number} of {count} flows"),
        runner=runner,
        on_fallback=lambda target, reason: notes.update([fallback_note(target, reason)]),
    )
    show_notes(f"{note} ({counted(times, 'flow')})" for note, times in notes.items())
    flows = f"{counted(count, 'random flow')} matched the rules on {listed(selection.names)}."
    show(str(failure or selection.too_few or flows))
    return not (failure or selection.too_few)
