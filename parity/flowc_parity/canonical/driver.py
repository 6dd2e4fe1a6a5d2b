"""Plays a case's script on a target."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from flowc import Event, FlowCheckpoint, FlowError, FlowResult, Runner
from flowc.hosting.native import Inexpressible
from flowc_parity.canonical.cases import CASES
from flowc_parity.canonical.exact import differences, exact
from flowc_parity.canonical.expected import Expected, Refused, facts_of
from flowc_parity.canonical.kit import PATIENCE, Kit, until
from flowc_parity.canonical.processes import in_new_process
from flowc_parity.canonical.script import Cancel, Case, Resume, Run, Turn
from flowc_parity.clients import Client, Way, open_client, recall_thread


@dataclass
class Memory:
    """What one turn leaves to the next, which may be in another process."""

    #: Keeps this check's threads apart from others in the same store.
    prefix: str = field(default_factory=lambda: os.urandom(8).hex())
    run_id: str = ""
    thread: str | None = None
    ran: Counter[str] = field(default_factory=Counter)
    #: Each result's checkpoint, as JSON, and the ids of its requests.
    results: list[tuple[str, list[str]]] = field(default_factory=list)
    last_result: str = ""
    differences: list[str] = field(default_factory=list)
    inexpressible: str | None = None


class CaseResult(NamedTuple):
    #: How the results differ from those expected. Empty if the case passes.
    differences: list[str]
    #: Why a runner stood in for the engine's own client, if one had to.
    fallback: str | None = None


async def check_case(case: Case, target: str, **options: Any) -> list[str]:
    """The `differences` that `play_case` finds."""
    return (await play_case(case, target, **options)).differences


async def play_case(
    case: Case, target: str, *, runner: bool = False, new_processes: bool = False, **options: Any
) -> CaseResult:
    """Plays a case through the engine's own client or, with `runner`, through flowc's.

    `options` are a runner's. With `new_processes`, each turn has a process of its own, as a
    turn that ends in SIGKILL always does. Where that needs a store and none is given, it is a
    temporary SQLite file. The processes are `multiprocessing`'s, so a script that calls this needs
    its `if __name__ == "__main__"`.
    """
    reasons: list[str] = []
    way = Way(runner, lambda _, reason: reasons.append(reason))
    found, _ = await way.take(target, partial(_play_all, case, target, new_processes, **options))
    return CaseResult(found, *reasons)


async def _play_all(case: Case, target: str, new_processes: bool, **options: Any) -> list[str]:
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
            if memory.inexpressible:
                raise Inexpressible(memory.inexpressible)
            if memory.differences:
                break
    return memory.differences


async def _play_by_name(name: str, *job: Any) -> Memory:
    return await _play(next(case for case in CASES if case.name == name), *job)


async def _play(
    case: Case, part: range, target: str, memory: Memory, options: dict[str, Any]
) -> Memory:
    """Plays some of the turns on one client, up to the first that goes wrong."""
    kit, number = Kit(memory.ran, changed=case.turns[part[0]].changed), part[0]
    try:
        flow = case.build(kit)
        options = {**options, **case.options, **kit.options}
        if options.pop("listen", False) or any(map(_needs_events, case.turns)):
            options["listeners"] = [*options.get("listeners", ()), kit.events.append]
        recall_thread(client := open_client(flow, target, **options), memory.run_id, memory.thread)
        try:
            for number in part:
                async with asyncio.timeout(2 * PATIENCE):
                    found = await CaseDriver(client, kit, memory).take(case.turns[number])
                if found:
                    break
        finally:
            if not case.turns[number].kills:
                await client.close()
    except Inexpressible as error:
        memory.inexpressible, found = str(error), []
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
    client: Client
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
        stored = facts_of(await self.client.get(memory.run_id))
        return found or [f"client.get: {line}" for line in differences(facts, stored)]

    async def _refusal(self, turn: Turn, refused: Refused) -> list[str]:
        memory = self.memory
        run_id, thread, ran = memory.run_id, memory.thread, memory.ran.copy()
        try:
            result = await self._act(turn.action)
        except refused.error as error:
            if refused.says not in str(error):
                return [f"the refusal {str(error)!r} lacks {refused.says!r}"]
        else:
            return [f"expected {refused.error.__name__}, got {result and result.status}"]
        if isinstance(turn.action, Run):  # the latest run is still the one before
            memory.run_id, memory.thread = run_id, thread
            memory.ran.update(ran)
        found = differences({"ran": ran}, {"ran": memory.ran})
        if run_id and not turn.changed:
            now = exact(facts_of(await self.client.get(run_id)))
            if now != memory.last_result:
                found.append(f"the refusal changed the run from {memory.last_result} to {now}")
        return found

    async def _act(self, action: Run | Resume | Cancel) -> FlowResult[Any] | None:
        client, memory = self.client, self.memory
        if isinstance(action, Cancel):
            return await client.cancel(memory.run_id)
        if isinstance(action, Resume):
            checkpoint, ids = memory.results[action.turn] if memory.results else ("", [])
            replies = {id: reply for id, reply in zip(ids, action.replies, strict=False) if reply}
            which = FlowCheckpoint.from_json(checkpoint) if action.checkpoint else memory.run_id
            ledger = (await client.get(memory.run_id)).ledger if action.rerun else []
            rerun = [entry.call_id for entry in ledger if entry.tool == action.rerun][:1]
            return await client.resume(
                which, replies | action.by_id, force=action.force, rerun=rerun
            )
        memory.ran.clear()
        memory.run_id = f"run_{os.urandom(8).hex()}"
        memory.thread = action.thread and memory.prefix + action.thread
        names: dict[str, Any] = {"run_id": memory.run_id, "thread": memory.thread}
        names["force"] = action.force
        if action.stop:
            return await self._stop(action, names)
        if action.stream:
            self.kit.events += [event async for event in self._stream(action, names)]
            last: FlowResult[Any] = self.kit.events[-1].result
            return last
        return await client.run(action.input, **names)

    def _stream(self, action: Run, names: dict[str, Any]) -> AsyncGenerator[Event, None]:
        if not isinstance(self.client, Runner):
            raise Inexpressible("Only a runner streams flowc's events. An engine streams its own.")
        return self.client.stream(action.input, **names)

    async def _stop(self, action: Run, names: dict[str, Any]) -> FlowResult[Any] | None:
        client, kit = self.client, self.kit
        kit.stopping = True
        task = asyncio.create_task(
            _read(self._stream(action, names))
            if action.stop == "disconnect"
            else client.run(action.input, **names)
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
            await client.cancel(self.memory.run_id)
        else:
            task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        await until(lambda: not kit.hanging)
        kit.stopping = False
        return await client.get(self.memory.run_id)


async def _read(events: AsyncGenerator[Any, None]) -> Any:
    async with aclosing(events):
        async for _ in events:
            pass
