"""Checks the wiring of a compiled folder, which a run cannot show where a scenario replaces it."""

from __future__ import annotations

from contextlib import AsyncExitStack
from typing import Any

from flowc.errors import UsageError
from flowc.hosting.native import NativeClient
from flowc.hosting.wiring import Wiring
from flowc.tools.executor import Executor
from flowc_parity.scenarios.scenario import Scenario


async def check_wiring(scenario: Scenario, client: NativeClient[Any]) -> None:
    """Raises `UsageError` if the deployed code would lack the flow's or the scenario's guards."""
    own, folder = (await client.deployment()).own_wiring, scenario.compiled[client.target]
    command = f"flowc compile --target {client.target} --out {folder}"
    found = getattr(client.module, "WIRING", None) or Wiring()
    for name in ("executor", "deps"):
        if getattr(found, name) is not None and getattr(own, name) is None:
            raise UsageError(
                f"The code in {folder} finds the flow's `{name}`, but is deployed without. "
                f"Run `{command}` again."
            )
    if scenario.wiring:
        named = scenario.wiring.executor_reference
        if named and own.executor is not scenario.wiring.executor:
            raise UsageError(
                f"The check names the executor {named}, but the code in {folder} is deployed with "
                f"{'none' if own.executor is None else 'another'}. "
                f"Run `{command} --executor {named}`."
            )
    elif guards := _guards(scenario.executor):
        async with AsyncExitStack() as cleanup:
            _, executor = await own.without(["deps"]).open(cleanup)
        deployed = _guards(executor)
        if lacking := [name for name, mark in guards if (name, mark) not in deployed]:
            raise UsageError(
                f"The scenario's executor has a `{lacking[0]}` that the code in {folder} is "
                f"deployed without. Run `{command} --executor FILE:NAME` or, if it only stands in "
                "for a tool, use `stubs`."
            )


def _guards(executor: Executor | None) -> list[tuple[str, object]]:
    """Its tools, `intercept` and approval port are left out, as they stand in for the world.

    A hook is known by its code, as a factory makes a new function each time.
    """
    if executor is None:
        return []
    guards: list[tuple[str, object]] = [
        (name, getattr(hook, "__code__", type(hook)))
        for name in ("before_tool", "after_tool")
        for hook in getattr(executor, name)
    ]
    return guards if executor.max_calls is None else [*guards, ("max_calls", executor.max_calls)]
