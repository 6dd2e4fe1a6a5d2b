"""Drives a generated project as it is deployed: its own `worker.py`, and a plain client."""

from __future__ import annotations

import asyncio
import builtins
import json
import os
import signal
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowFailureError, WorkflowUpdateFailedError
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from flowc.engine import (
    ClientMisled,
    Inexpressible,
    InputError,
    Json,
    NativeClient,
    Place,
    Probe,
    Resume,
    RunLog,
    Seen,
    StoreLocation,
    UsageError,
    digest,
    shape_of,
)
from flowc_temporal.client import executions
from flowc_temporal.client.history import History
from flowc_temporal.client.workers import await_poller
from flowc_temporal.compile.names import LONGEST_ID, shape_digest
from flowc_temporal.runtime.connection import cause_of, connect
from flowc_temporal.runtime.log import BEGIN, all_parts, folded, tag_of
from flowc_temporal.runtime.payloads import Payloads
from flowc_temporal.runtime.results import OMITTED, omitted

S = TypeVar("S")
#: How often a run that takes long is looked at for signs of a broken worker, in seconds.
_WATCH = 1.0


class TemporalClient(NativeClient[S]):
    """Each run has a worker and a task queue of its own, which follow from its id and `store`."""

    target = "temporal"

    def __init__(self, module: ModuleType, probe: Probe, store: StoreLocation = None) -> None:
        super().__init__(module, probe, store)
        self._scope = os.urandom(8).hex() if store is None else str(store)
        self._client: Client | None = None
        self._workers: dict[Place, asyncio.Task[None]] = {}

    async def _send_input(self, place: Place, input: Json, *, force: bool) -> Seen:
        if place.run_id in self.threads:
            raise Inexpressible("Temporal's client has no threads: each workflow starts afresh.")
        client = await self._connected()

        async def start() -> History:
            try:
                handle = await client.start_workflow(
                    self.module.Workflow.run,
                    _in_order(input),
                    id=self._workflow_id(place),
                    task_queue=self._queue(place),
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
            except WorkflowAlreadyStartedError:
                raise UsageError(f"There is already a run {place.run_id!r}.") from None
            return History(client, handle.id, handle.result_run_id)

        return await self._with_worker(place, start)

    async def _send_replies(self, place: Place, replies: Mapping[str, Json], how: Resume) -> Seen:
        history = await self._history(place)
        assert history is not None
        if how.force or how.rerun:
            raise Inexpressible("The `resume` update takes neither `force` nor `rerun`.")
        if history.log["settings"]["shape"] != shape_digest(self.graph):
            raise Inexpressible("Temporal keeps a run with the workers of its own shape.")
        if history.closed not in (None, "completed"):
            raise Inexpressible("Temporal's client cannot resume a failed or canceled workflow.")

        async def answer() -> History:
            # A run whose worker was lost needs only another worker.
            if replies or not history.is_open("running"):
                await history.handle.execute_update("resume", _in_order(replies))
            return history

        try:
            return await self._with_worker(place, answer)
        except WorkflowUpdateFailedError as error:
            if _kind_of(error) != "ResumeError":
                raise
            return Seen(refusal=cause_of(error))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND or not history.closed:
                raise
            return Seen(refusal=f"The run was already answered: {error.message}.")

    async def _load(self, place: Place) -> RunLog | None:
        if (history := await self._history(place)) is None:
            return None
        if not (parts := all_parts(history.log)):  # its input was refused
            return None
        settings = history.log["settings"]
        log = folded(await Payloads(settings["key"]).fetch(parts))
        log.shape = shape_of(self.graph) if settings["shape"] == shape_digest(self.graph) else {}
        log.tag = tag_of(history.log)
        return log

    async def _cancel_stopped(self, place: Place) -> None:
        handle = (await self._connected()).get_workflow_handle(self._workflow_id(place))
        await self._start_worker(place)
        await executions.cancel(handle, has_worker=True)

    async def _disconnect(self) -> None:
        workers, self._workers = self._workers, {}
        for worker in workers.values():
            worker.cancel()
        await asyncio.gather(*workers.values(), return_exceptions=True)
        for place in workers if self.store is None else ():  # no worker would ever come
            handle = (await self._connected()).get_workflow_handle(self._workflow_id(place))
            await executions.cancel(handle, has_worker=False)

    async def _with_worker(self, place: Place, send: Callable[[], Awaitable[History]]) -> Seen:
        """Sends something to the run, and gives what the client sees once that has stopped."""
        worker, sending = await self._start_worker(place), asyncio.ensure_future(send())
        seeing = asyncio.ensure_future(self._see(place, asyncio.shield(sending)))
        watching = asyncio.ensure_future(self._watch(place))
        try:
            await asyncio.wait([seeing, watching, worker], return_when=asyncio.FIRST_COMPLETED)
            if seeing.done():
                return seeing.result()
            (worker if worker.done() else watching).result()
            raise ClientMisled("worker.py has ended before the run.")
        except asyncio.CancelledError:
            await asyncio.wait([sending], timeout=executions.CANCEL_WAIT)
            await self._cancel_stopped(place)
            raise
        finally:
            for task in (sending, seeing, watching):
                task.cancel()
            await asyncio.gather(sending, seeing, watching, return_exceptions=True)

    async def _see(self, place: Place, sent: Awaitable[History]) -> Seen:
        history = await sent
        await history.follow()
        handle = history.handle
        if not history.closed:
            return await self._see_pause(handle)
        try:
            result = await handle.result()
        except WorkflowFailureError as error:
            if history.failed_activity == BEGIN and _kind_of(error.cause) == "InputError":
                raise InputError(history.cause) from None
            if history.failed_activity or not history.log["shown"]:
                raise ClientMisled(f"The workflow has failed: {history.cause}") from None
            return Seen(failure=error)
        if not isinstance(result, dict) or result.get("status") != history.log["status"]:
            raise ClientMisled(f"The workflow has returned {str(result)[:300]}.")
        return Seen(await self._with_omitted(place, result["state"]))

    async def _with_omitted(self, place: Place, state: dict[str, Json]) -> dict[str, Json]:
        """A field that is too large for a result counts as shown if its size is right."""
        if not any(isinstance(value, dict) and OMITTED in value for value in state.values()):
            return state
        whole = (await self.get(place.run_id)).to_dict()["state"]
        return {k: whole[k] if v == omitted(whole.get(k)) else v for k, v in state.items()}

    async def _see_pause(self, handle: Any) -> Seen:
        if (status := await handle.query("status")) != "paused":
            raise ClientMisled(f"The run has paused, but the query `status` says {status!r}.")
        requests: dict[str, Json] = {}
        while page := await handle.query("pending", len(requests)):
            requests |= {request["id"]: request for request in page}
        refusals = (request["refusal"] for request in requests.values() if "refusal" in request)
        return Seen(requests=requests, refusal=next(refusals, None))

    async def _watch(self, place: Place) -> None:
        """Raises where Temporal would wait for a better worker, or try this one for ever."""
        client = await self._connected()
        handle = client.get_workflow_handle(self._workflow_id(place))
        while True:
            await asyncio.sleep(_WATCH)
            await await_poller(client, self._queue(place))
            described = (await handle.describe()).raw_description
            failures = [pending.last_failure for pending in described.pending_activities]
            if described.pending_workflow_task.attempt > 1:
                events = (await handle.fetch_history()).events
                failures += [e.workflow_task_failed_event_attributes.failure for e in events]
            for failure in failures:
                if failure.HasField("application_failure_info"):
                    raise ClientMisled(f"The generated worker fails: {failure.message}")

    async def _start_worker(self, place: Place) -> asyncio.Task[None]:
        if place not in self._workers:
            with self.probe.attached():
                main = _main_of_worker(self.module, self._queue(place))
                self._workers[place] = asyncio.create_task(main)
            on_sigterm = signal.getsignal(signal.SIGTERM)
            await asyncio.sleep(0)
            if signal.getsignal(signal.SIGTERM) is not on_sigterm:  # the process is the check's
                asyncio.get_running_loop().remove_signal_handler(signal.SIGTERM)
                signal.signal(signal.SIGTERM, on_sigterm)
        return self._workers[place]

    async def _history(self, place: Place) -> History | None:
        history = History(await self._connected(), self._workflow_id(place), None)
        with executions.unless_gone():
            await history.read(salvage=True)
            return history
        return None

    async def _connected(self) -> Client:
        self._client = self._client or await connect()
        return self._client

    def _workflow_id(self, place: Place) -> str:
        return f"{place.run_id[:LONGEST_ID]}@{digest([self._scope, place.run_id], 10)}"

    def _queue(self, place: Place) -> str:
        return f"{self.module.TASK_QUEUE}.check-{digest([self._scope, place.run_id], 10)}"


def _kind_of(failure: BaseException | None) -> str | None:
    """The name of the error that a worker has raised."""
    return getattr(failure and failure.__cause__, "type", None)


def _in_order(data: Json) -> RawValue:
    """JSON as Temporal's command line sends it. The Python SDK's converter would sort the keys."""
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(data).encode()))


def _main_of_worker(module: ModuleType, task_queue: str) -> Coroutine[Any, Any, None]:
    """Runs `worker.py` as a script, and gives what that hands to `asyncio.run`.

    It gets the generated module as its `workflow`, but with this task queue.
    """
    file = Path(str(module.__file__)).with_name("worker.py")
    mains: list[Coroutine[Any, Any, None]] = []
    stand_ins = {
        "workflow": SimpleNamespace(**vars(module) | {"TASK_QUEUE": task_queue}),
        "asyncio": SimpleNamespace(**vars(asyncio) | {"run": mains.append}),
    }

    def imported(name: str, *rest: Any, **options: Any) -> Any:
        return stand_ins.get(name) or builtins.__import__(name, *rest, **options)

    script = {"__name__": "__main__", "__file__": str(file)}
    exec(
        compile(file.read_bytes(), file, "exec"),
        script | {"__builtins__": vars(builtins) | {"__import__": imported}},
    )
    if not mains:
        raise ClientMisled(f"{file} starts no worker.")
    return mains[0]
