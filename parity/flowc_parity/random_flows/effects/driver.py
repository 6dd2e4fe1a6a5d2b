"""Takes a trial's run to its end through its stops, failures and pauses, and judges it."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import tempfile
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flowc import (
    Answer,
    Approve,
    FlowResult,
    ResumeError,
    TimedOut,
    UnknownRun,
)
from flowc.hosting.native import Inexpressible
from flowc_parity.canonical.kit import PATIENCE, until
from flowc_parity.canonical.processes import in_new_process
from flowc_parity.clients import Client, open_client, until_stopped
from flowc_parity.random_flows.effects.bodies import EXECUTOR, build, node_names, undisturbed
from flowc_parity.random_flows.effects.diary import Diary, faults
from flowc_parity.random_flows.effects.trials import Trial

#: A node's timeout at first, in seconds. It grows with each timeout that fails the run.
_TIMEOUT = 0.03
_MOST_STRETCHES = 300
_STARVED = "A node has timed out on every resume."
_ON_PURPOSE = ("Broken: ", "ModelError: The model is down", f"{TimedOut.__name__}: ")
#: Without flowc's store, only its own process knows what has become of a sync tool's thread.
_UNFOUND = re.compile(r"the call (\S+) cannot be used. It was still running in another process")


@dataclass
class _Play:
    trial: Trial
    target: str
    folder: str
    run_id: str
    runner: bool
    timeout: float
    edition: int = 0
    #: The calls whose threads a stretch could not find, once for each such stretch.
    unfound: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.diary_path = str(Path(self.folder, "diary"))

    def open(self) -> Client:
        store = Path(self.folder, "runs.db") if self.trial.stored else None
        flow = build(self.trial, self.edition, self.timeout)
        return open_client(flow, self.target, runner=self.runner, store=store, executor=EXECUTOR)

    async def stretch(self, client: Client) -> FlowResult[Any]:
        """Runs or resumes, until the run next stops."""
        try:
            last = await client.get(self.run_id)
        except UnknownRun:
            return await until_stopped(client.run({"diary": self.diary_path}, run_id=self.run_id))
        if last.status == "done":
            return last
        picked = {"all": slice(None), "first": slice(1), "last": slice(-1, None)}
        replies = {
            request.id: Answer(uuid.uuid4().hex) if request.kind == "input" else Approve()
            for request in last.pending[picked[self.trial.answer]]
        }
        # If this process cannot find it either, a kill has taken it, and a person must say so.
        rerun = [id for id in self.unfound[-1:] if self.unfound.count(id) > 1 and last.error]
        self.unfound = [id for id in self.unfound if id not in rerun]
        return await until_stopped(client.resume(self.run_id, replies, rerun=rerun))


async def play(trial: Trial, target: str, *, runner: bool = False) -> list[str]:
    """What went wrong. Empty if each effect happened once. Raises `Inexpressible`."""
    if trial.stored:
        return await _play(trial, target, runner, _TIMEOUT)
    # Its flow cannot be deployed anew with a longer timeout, and a busy machine may need one.
    found = await _play(trial, target, runner, 8 * _TIMEOUT)
    return await _play(trial, target, runner, 80 * _TIMEOUT) if found == [_STARVED] else found


async def _play(trial: Trial, target: str, runner: bool, timeout: float) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="flowc-", ignore_cleanup_errors=True) as folder:
        playing = _Play(trial, target, folder, f"run_{uuid.uuid4().hex[:12]}", runner, timeout)
        with closing(Diary(playing.diary_path)) as diary:
            try:
                async with asyncio.timeout(5 * PATIENCE):
                    result = await _see_through(playing, diary)
                    await until(lambda: not diary.threads)  # an effect may be yet to come
            except Inexpressible:
                raise
            except Exception as error:
                return [f"raised {type(error).__name__}: {error}"]
            if result.error and result.error.kind == "timeout":
                made = sum(note[:2] == ("effect", "ticket") for note in diary.notes)
                return [_STARVED, *faults(diary.notes, (), made)]
            if result.status != "done":
                return [f"The run is {result.status}: {result.error and result.error.message}"]
            labels = list(undisturbed(trial))
            found = list(faults(diary.notes, set(labels) - {"ticket"}, labels.count("ticket")))
    if result.state.log != (log := [name for names in node_names(trial) for name in names]):
        found.append(f"The log is {result.state.log}, and not {log}.")
    entered = {f"{result.run_id}:{e.call_id}" for e in result.ledger if e.outcome == "ok"}
    paid = {n.detail: n.label for n in diary.notes if n.what == "effect" and n.label in labels}
    unentered = [label for key, label in paid.items() if key not in entered and "?" not in label]
    return found + [f"The ledger lacks the call of {label}." for label in unentered]


async def _see_through(playing: _Play, diary: Diary) -> FlowResult[Any]:
    stops, client, has_killed = list(playing.trial.stops), playing.open(), False
    try:
        for _ in range(_MOST_STRETCHES):
            way, after = stops[0] if stops else ("", 0)
            before, has_killed = len(diary.notes), has_killed or way == "kill"
            if way == "kill":
                with suppress(EOFError):  # which a kill gives, unless the stretch ends first
                    await in_new_process(_until_killed, playing, after)
                diary.read()
                diary.note("kill", "")
                result = await client.get(playing.run_id)
            else:
                result = await _cancelled_after(after, playing, client, diary)
            if stops and (left := after - (len(diary.notes) - before)) > 0 and way != "kill":
                stops[0] = (stops[0][0], left)
            else:
                del stops[:1]
            error = result.error
            if (
                error
                and has_killed
                and not playing.runner
                and (lost := _UNFOUND.search(error.message))
            ):
                playing.unfound.append(lost[1])
            elif result.status == "done" or (
                error and not _is_on_purpose(error.kind, error.message)
            ):
                break
            playing.timeout *= 2 if error and error.kind == "timeout" else 1
            if playing.trial.stored:  # a deploy, with the prompts edited
                playing.edition += 1
                await client.close()
                client = playing.open()
    finally:
        await client.close()
    return result


def _is_on_purpose(kind: str, message: str) -> bool:
    return kind == "timeout" or message.startswith(_ON_PURPOSE)


async def _cancelled_after(
    notes: int, playing: _Play, client: Client, diary: Diary
) -> FlowResult[Any]:
    """A stretch that is cancelled once it has made so many notes. With 0, it never is."""
    loop, due, last = asyncio.get_running_loop(), asyncio.Event(), len(diary.notes) + notes
    diary.on_note = lambda: (
        notes and len(diary.notes) >= last and loop.call_soon_threadsafe(due.set)
    )
    stretch, stop = asyncio.create_task(playing.stretch(client)), asyncio.create_task(due.wait())
    try:
        await asyncio.wait([stretch, stop], return_when=asyncio.FIRST_COMPLETED)
        if not stretch.done():
            with suppress(UnknownRun):
                await client.cancel(playing.run_id)
            with suppress(ResumeError):  # the cancel has withdrawn what it was about to answer
                return await stretch
            return await client.get(playing.run_id)
        return await stretch
    finally:
        diary.on_note = lambda: None
        stretch.cancel()
        stop.cancel()


async def _until_killed(playing: _Play, notes: int) -> None:
    diary = Diary(playing.diary_path)
    last = len(diary.notes) + notes

    def kill_if_due() -> None:
        if len(diary.notes) >= last:
            os.kill(os.getpid(), signal.SIGKILL)

    diary.on_note = kill_if_due
    with suppress(Inexpressible):  # the parent meets it too, at its next stretch
        await playing.stretch(playing.open())
