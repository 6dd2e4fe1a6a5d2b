"""Plays a case's script on a target."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowc import FlowCheckpoint, FlowError, FlowResult, Runner, compile_flow
from flowc_parity.canonical.cases import CASES
from flowc_parity.canonical.exact import differences, exact
from flowc_parity.canonical.expected import Expected, Refused, facts_of
from flowc_parity.canonical.kit import PATIENCE, Kit, until
from flowc_parity.canonical.processes import in_new_process
from flowc_parity.canonical.script import Cancel, Case, Resume, Run, Turn


@dataclass
class Memory:
    """What one turn leaves to the next, which may be in another process."""

    #: Keeps this check's threads apart from others in the same store.
    prefix: str = field(default_factory=lambda: os.urandom(8).hex())
    run_id: str = ""
    ran: Counter[str] = field(default_factory=Counter)
    #: Each result's checkpoint, as JSON, and the ids of its requests.
    results: list[tuple[str, list[str]]] = field(default_factory=list)
    last_result: str = ""
    differences: list[str] = field(default_factory=list)


async def check_case(
    case: Case, target: str, *, new_processes: bool = False, **options: Any
) -> list[str]:
    """How the case's results on `target` differ from those expected. Empty if it passes.

    `options` go to `compile_flow`. With `new_processes`, each turn has a process of its own, as a
    turn that ends in SIGKILL always does. Where that needs a store and none is given, it is a
    temporary SQLite file. The processes are `multiprocessing`'s, so a script that calls this needs
    its `if __name__ == "__main__"`.
    """
    memory = Memory()
    apart = new_processes or any(turn.kills or turn.changed for turn in case.turns)
    with ExitStack() as stack:
        if apart and not options.get("store"):
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="flowc-"))
            options["store"] = str(Path(folder, "runs.db"))
        numbers = range(len(case.turns))
        for part in [range(n, n + 1) for n in numbers] if apart else [numbers]:
            job = (part, target, memory, options)
            if new_processes or case.turns[part[0]].kills:
                memory = await in_new_process(_play_by_name, case.name, *job)
            else:
                await _play(case, *job)
            if memory.differences:
                break
    return memory.differences


async def _play_by_name(name: str, *job: Any) -> Memory:
    return await _play(next(case for case in CASES if case.name == name), *job)


async def _play(
    case: Case, part: range, target: str, memory: Memory, options: dict[str, Any]
) -> Memory:
    """Plays some of the turns on one runner, up to the first that goes wrong."""
    kit, number = Kit(memory.ran, changed=case.turns[part[0]].changed), part[0]
    try:
        flow = case.build(kit)
        options = {**options, **case.options, **kit.options}
        if options.pop("listen", False) or any(map(_needs_events, case.turns)):
            options["listeners"] = [*options.get("listeners", ()), kit.events.append]
        runner = compile_flow(flow, target, **options)
        try:
            for number in part:
                async with asyncio.timeout(2 * PATIENCE):
                    found = await CaseDriver(runner, kit, memory).take(case.turns[number])
                if found:
                    break
        finally:
            if not case.turns[number].kills:
                await runner.close()
    except Exception as error:
        found = [f"raised {type(error).__name__}: {error}"]
    where = f"turn {number + 1}: " if case.resumes else ""
    memory.differences += [where + line for line in found]
    return memory


def _needs_events(turn: Turn) -> bool:
    if isinstance(turn.action, Run) and (turn.action.stop or turn.action.stream):
        return bool(turn.action.stop)
    return isinstance(turn.outcome, Expected) and turn.outcome.events is not None


@dataclass
class CaseDriver:
    runner: Runner[Any]
    kit: Kit
    memory: Memory

    async def take(self, turn: Turn) -> list[str]:
        memory, outcome = self.memory, turn.outcome
        self.kit.events.clear()
        if isinstance(outcome, Refused):
            return await self._refusal(turn, outcome)
        try:
            result = await self._act(turn.action)
        except FlowError as error:
            result = error.result
        else:
            if result and result.status == "failed":
                return ["a failed run was returned, not raised"]
        if outcome is None or result is None:
            return []
        memory.results.append((result.checkpoint.to_json(), [r.id for r in result.pending]))
        memory.last_result = exact(facts := facts_of(result))
        found = outcome.check(result, memory.ran) + outcome.check_events(self.kit.events)
        found += differences({"run_id": memory.run_id}, {"run_id": result.run_id})
        stored = facts_of(await self.runner.get(memory.run_id))
        return found or [f"runner.get: {line}" for line in differences(facts, stored)]

    async def _refusal(self, turn: Turn, refused: Refused) -> list[str]:
        memory = self.memory
        run_id, ran = memory.run_id, memory.ran.copy()
        try:
            result = await self._act(turn.action)
        except refused.error as error:
            if refused.says not in str(error):
                return [f"the refusal {str(error)!r} lacks {refused.says!r}"]
        else:
            return [f"expected {refused.error.__name__}, got {result and result.status}"]
        if isinstance(turn.action, Run):  # the latest run is still the one before
            memory.run_id = run_id
            memory.ran.update(ran)
        found = differences({"ran": ran}, {"ran": memory.ran})
        if run_id and not turn.changed:
            now = exact(facts_of(await self.runner.get(run_id)))
            if now != memory.last_result:
                found.append(f"the refusal changed the run from {memory.last_result} to {now}")
        return found

    async def _act(self, action: Run | Resume | Cancel) -> FlowResult[Any] | None:
        runner, memory = self.runner, self.memory
        if isinstance(action, Cancel):
            return await runner.cancel(memory.run_id)
        if isinstance(action, Resume):
            checkpoint, ids = memory.results[action.turn] if memory.results else ("", [])
            replies = {id: reply for id, reply in zip(ids, action.replies, strict=False) if reply}
            which = FlowCheckpoint.from_json(checkpoint) if action.checkpoint else memory.run_id
            ledger = (await runner.get(memory.run_id)).ledger if action.rerun else []
            rerun = [entry.call_id for entry in ledger if entry.tool == action.rerun][:1]
            return await runner.resume(
                which, replies | action.by_id, force=action.force, rerun=rerun
            )
        memory.ran.clear()
        memory.run_id = f"run_{os.urandom(8).hex()}"
        names: dict[str, Any] = {
            "run_id": memory.run_id,
            "thread": action.thread and memory.prefix + action.thread,
        }
        names["force"] = action.force
        if action.stop:
            return await self._stop(action, names)
        if action.stream:
            self.kit.events += [event async for event in runner.stream(action.input, **names)]
            last: FlowResult[Any] = self.kit.events[-1].result
            return last
        return await runner.run(action.input, **names)

    async def _stop(self, action: Run, names: dict[str, Any]) -> FlowResult[Any] | None:
        runner, kit = self.runner, self.kit
        kit.stopping = True
        task = asyncio.create_task(
            _read(runner.stream(action.input, **names))
            if action.stop == "disconnect"
            else runner.run(action.input, **names)
        )
        await until(lambda: kit.hanging or task.done())
        if task.done():
            raise AssertionError(f"the run ended before it could be stopped: {task.result()}")
        if action.stop in ("kill", "kill at once"):
            # A finished node is stored within 100 ms. Many short sleeps outlast a stalled machine.
            for _ in range(40 if action.stop == "kill" else 0):
                await asyncio.sleep(0.01)
            return None
        if action.stop == "cancel":
            await runner.cancel(self.memory.run_id)
        else:
            task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        await until(lambda: not kit.hanging)
        kit.stopping = False
        return await runner.get(self.memory.run_id)


async def _read(events: AsyncGenerator[Any, None]) -> Any:
    async with aclosing(events):
        async for _ in events:
            pass
