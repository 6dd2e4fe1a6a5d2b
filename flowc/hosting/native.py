"""Drives a generated module's own export through its engine's client, as a deployment is driven.

Parity checks use this in place of a `Runner`, which would hand the engine a ready-made run.
"""

from __future__ import annotations

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Generic, TypeVar

from flowc.errors import FlowcError, FlowError, ResumeError, UnknownRun
from flowc.hosting.deployment import Deployed, Deployment, Probe
from flowc.hosting.log import RunLog
from flowc.hosting.opening import Resume, open_run
from flowc.hosting.sending import Inexpressible as Inexpressible
from flowc.hosting.sending import input_as_sent, reply_as_sent
from flowc.ir.graph import FlowGraph
from flowc.kernel.journal import Journal
from flowc.kernel.result import FlowResult
from flowc.kernel.session import Options
from flowc.requests import Reply
from flowc.state.codec import Json, dumps
from flowc.stores import StoreLocation
from flowc.tools.clock import Clock

S = TypeVar("S")


class ClientMisled(FlowcError):
    """What the engine's client was shown is not what the engine has stored."""


@dataclass(frozen=True)
class Place:
    """Where the engine keeps a run."""

    run_id: str
    #: Its thread or session. A run that was given none has its own, named by its id.
    thread: str


@dataclass(frozen=True)
class Seen:
    """What the engine's client was given, when the run stopped."""

    #: The state of a run that is done: as JSON for people or, if `is_typed`, as Python values.
    output: Any = None
    is_typed: bool = False
    #: Each as `Request.to_dict()` gives it, under the id that a client must answer.
    requests: Mapping[str, Json] = field(default_factory=dict)
    #: Why the replies were refused, if the run has asked again.
    refusal: str | None = None
    #: What the client raised because a node failed.
    failure: BaseException | None = None


class NativeClient(ABC, Generic[S]):
    """Has a runner's main methods. Each result is read from the engine's own storage.

    `store` is where that storage is, if it must outlast this object.
    """

    target: str

    def __init__(self, module: ModuleType, probe: Probe, store: StoreLocation = None) -> None:
        self.module, self.probe, self.store = module, probe, store
        self.graph: FlowGraph = module.FLOW
        #: The thread of each run that has one. Fill it in for a run that began elsewhere.
        self.threads: dict[str, str] = {}
        self._calls: dict[str, asyncio.Task[Any]] = {}

    # What a target supplies. Each may raise `Inexpressible`.

    @abstractmethod
    async def _send_input(self, place: Place, input: Json, *, force: bool) -> Seen:
        """Starts a run, and waits until it stops. If this is cancelled, so is the run."""

    @abstractmethod
    async def _send_replies(self, place: Place, replies: Mapping[str, Json], how: Resume) -> Seen:
        """The same for a run that has stopped. Without replies, it goes on after a failure."""

    @abstractmethod
    async def _load(self, place: Place) -> RunLog | None:
        """The run's log, or None if the engine has none."""

    async def _cancel_stopped(self, place: Place) -> None:
        raise Inexpressible("The engine's client cannot cancel a run that has stopped.")

    async def _disconnect(self) -> None:
        """Frees connections and workers."""

    # What parity calls

    async def deployment(self) -> Deployment:
        """The one that the export runs with. No run is started."""
        if not self.probe.deployments:  # a worker makes it, which only a run would start
            with self.probe.stopping(), suppress(Deployed):
                await self._send_input(self._place(Clock().new_run_id()), {}, force=False)
        if not self.probe.deployments:
            raise ClientMisled("The generated code deploys no flow. Run `flowc compile` again.")
        return self.probe.deployments[-1]

    async def run(
        self,
        input: Any = None,
        *,
        run_id: str | None = None,
        thread: str | None = None,
        force: bool = False,
    ) -> FlowResult[S]:
        self.probe.run_id = run_id = run_id or Clock().new_run_id()
        if thread:
            self.threads[run_id] = thread
        place, sent = self._place(run_id), input_as_sent(input, self.graph)
        return await self._result(place, self._send_input(place, sent, force=force))

    async def resume(
        self,
        run: Any,
        answers: Mapping[str, Reply] | None = None,
        *,
        force: bool = False,
        rerun: Collection[str] = (),
    ) -> FlowResult[S]:
        if not isinstance(run, str):
            raise Inexpressible("A FlowCheckpoint is a runner's. The engine has its own ids.")
        log = await self._log(place := self._place(run))
        tag, journal = log.tag, Journal([], log.progress.journal)
        replies = {
            id + tag: reply_as_sent(r, id, journal, self.graph) for id, r in (answers or {}).items()
        }
        return await self._result(place, self._send_replies(place, replies, Resume(force, rerun)))

    async def get(self, run_id: str) -> FlowResult[S]:
        return self._restored(await self._log(self._place(run_id)))

    async def cancel(self, run_id: str) -> FlowResult[S]:
        if call := self._calls.get(run_id):
            call.cancel()
            await asyncio.wait([call])
        else:
            await self._cancel_stopped(self._place(run_id))
        return await self.get(run_id)

    async def close(self) -> None:
        try:
            await self._disconnect()
        finally:
            for deployment in self.probe.deployments:
                await deployment.close()

    def _place(self, run_id: str) -> Place:
        return Place(run_id, self.threads.get(run_id, run_id))

    async def _log(self, place: Place) -> RunLog:
        log = await self._load(place)
        if log is None or log.progress.run_id != place.run_id:
            raise UnknownRun(f"There is no run {place.run_id!r} in {self.target}'s storage.")
        return log

    def _restored(self, log: RunLog) -> FlowResult[S]:
        run = open_run(self.graph, Options(), log, Resume(force=True), "").run
        run.target = self.target
        if run.status == "running":  # this client is the only one, and is not waiting for it
            run.status = "crashed"
        if run.status != "failed":
            run.error = None
        return run.result()

    async def _result(self, place: Place, sent: Awaitable[Seen]) -> FlowResult[S]:
        call = self._calls[place.run_id] = asyncio.ensure_future(sent)
        try:
            seen = await call
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return await self.get(place.run_id)
        finally:
            del self._calls[place.run_id]
        if seen.refusal:
            raise ResumeError(seen.refusal)
        log = await self._log(place)
        result = self._restored(log)
        self._compare(seen, result, log.tag)
        if failure := result.error:
            error = FlowError(failure.kind, failure.node, failure.message, failure.path)
            error.result = result
            raise error from seen.failure and seen.failure.__cause__
        return result

    def _compare(self, seen: Seen, result: FlowResult[S], tag: str) -> None:
        if result.status == "crashed":
            raise ClientMisled(f"{self.target} has stopped before the run's end.")
        asked = {r.id + tag: r.to_dict()["payload"] for r in result.pending if not result.error}
        stored: Json = {"failed": bool(result.error), "requests": asked}
        shown = {
            "failed": bool(seen.failure),
            "requests": {id: request["payload"] for id, request in seen.requests.items()},
        }
        if result.status == "done":
            encode = self.graph.schema.codec.encode
            stored["output"] = encode(result.output) if seen.is_typed else result.shown_output()
            shown["output"] = encode(seen.output) if seen.is_typed else seen.output
        for part in stored:
            if _loosely(stored[part]) != _loosely(shown[part]):
                raise ClientMisled(
                    f"{self.target}'s client was given {part}={dumps(shown[part])[:300]}, but the "
                    f"stored run has {dumps(stored[part])[:300]}."
                )


def _loosely(data: Json) -> str:
    """Engines reorder keys, show a huge integer as text, and cannot all store a NUL."""
    same = json.loads(dumps(data), parse_int=str)
    return json.dumps(same, sort_keys=True).replace("\\u0000", "\\ufffd")
