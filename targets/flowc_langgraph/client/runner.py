"""The runner of a generated graph. Each run is one LangGraph thread, with the run's id."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeVar, Unpack

from langgraph.graph.state import CompiledStateGraph

from flowc.engine import Progress, Record, Replies, Run, Runner, RunnerOptions, shape_record
from flowc_langgraph.client.savers import saver_for
from flowc_langgraph.client.threads import log_on, thread_config
from flowc_langgraph.runtime.batches import batch_of
from flowc_langgraph.runtime.invocation import Handover
from flowc_langgraph.runtime.recorder import LOG, SIZE
from flowc_langgraph.runtime.settings import HANDOVER
from flowc_langgraph.runtime.threads import Thread, program_of

S = TypeVar("S")


class LangGraphRunner(Runner[S]):
    target = "langgraph"

    def __init__(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> None:
        super().__init__(module.FLOW, **options)
        self.module = module
        self._saver = saver_for(self.store)
        #: The LangGraph graph, with the store's checkpointer.
        self.engine: CompiledStateGraph[Any] = module.build(self._saver, **self._build_options)

    async def _reach(self) -> None:
        await self._saver.prepare()

    async def _begin(self, run: Run) -> None:
        await self._invoke({}, Handover(run, {}, resuming=False))

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        handover = Handover(run, replies, resuming=True)
        if not refitting:
            await self._invoke(None, handover)
        if handover.taken_by is None:
            # LangGraph has nothing scheduled, or scheduled it for the flow as it was.
            log, program = await log_on(self.engine, run.id), program_of(self.engine)
            records = [log.snapshot(), *refitting, shape_record(self.graph)]
            update = {
                LOG: batch_of(log.size, records, program.sealer),
                SIZE: log.size + len(records),
            }
            await Thread(self.engine, thread_config(run.id)).write(update)
            await self._invoke({}, handover)

    async def _load(self, run_id: str) -> Progress | None:
        progress = (await log_on(self.engine, run_id)).progress
        return progress if progress.run_id else None

    async def _discard(self, run_id: str) -> None:
        await self._saver.adelete_thread(run_id)

    async def _invoke(self, input: Any, handover: Handover) -> None:
        config = thread_config(handover.run.id, **{HANDOVER: handover})
        try:
            async for _ in self.engine.astream(input, config, stream_mode=[]):
                pass
        except Exception as error:
            if error is not handover.run.error:
                handover.run.status = "running"  # its end may not be stored, so it has crashed
                raise
        except asyncio.CancelledError:
            # It may have come between a node's return and LangGraph's storing of it.
            if handover.taken_by and handover.taken_by.recorder:
                await handover.taken_by.recorder.save()
            raise
