"""Random flows whose runs are disturbed, and whose effects must still each happen once.

They have parallel branches with equal calls, timeouts, retries and tool loops. They are cancelled,
killed and redeployed. What they should do follows from each trial alone, with no kernel in it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from flowc_parity.clients import Way
from flowc_parity.random_flows.effects.driver import play
from flowc_parity.random_flows.effects.trials import Trial, draw, simpler

#: Trials mostly wait, so several run at once. That also shakes their timing.
_AT_ONCE = 6
#: A fault may depend on timing, so a simpler trial gets several tries. Each takes real time.
_TRIES, _MOST_SIMPLER = 3, 150
_PROGRAM = """\
import asyncio

from flowc_parity.random_flows.effects.driver import play
from flowc_parity.random_flows.effects.trials import Node, Step, Trial

TRIAL = {trial!r}


async def check():
    return await play(TRIAL, {target!r}, runner={runner!r})


if __name__ == "__main__":
    raise SystemExit("\\n".join(asyncio.run(check())) or None)
"""


async def first_fault(
    numbers: Iterable[int], seed: int, target: str, way: Way
) -> tuple[list[str], str] | None:
    """What went wrong in a trial, and a program that plays it, shrunk. None if all pass."""
    waiting, failed = iter(numbers), list[tuple[Trial, list[str], bool]]()

    async def work() -> None:
        while not failed and (number := next(waiting, None)) is not None:
            trial = draw(f"{seed} {number}")
            found, runner = await way.take(target, partial(play, trial, target))
            if found:
                failed.append((trial, found, runner))

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    if not failed:
        return None
    trial, found, runner = failed[0]
    trial, found = await _shrunk(trial, found, partial(play, target=target, runner=runner))
    return found, _PROGRAM.format(trial=trial, target=target, runner=runner)


async def _shrunk(
    trial: Trial, found: list[str], play: Callable[[Trial], Awaitable[list[str]]]
) -> tuple[Trial, list[str]]:
    candidates = simpler(trial)
    for _ in range(_MOST_SIMPLER):
        if (candidate := next(candidates, None)) is None:
            break
        tries = (play(candidate) for _ in range(_TRIES))
        # A try that the engine's client cannot express does not show the fault.
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        if still := next((each for each in outcomes if isinstance(each, list) and each), None):
            trial, found, candidates = candidate, still, simpler(candidate)
    return trial, found
