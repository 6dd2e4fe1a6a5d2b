"""The runner of a generated graph. Each run is one LangGraph thread, with the run's id."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any, TypeVar, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.constants import CONF
from langgraph.graph.state import CompiledStateGraph

from flowc.engine import Progress, Record, Replies, Run, Runner, RunnerOptions, shape_of
from flowc_langgraph.client.savers import saver_for
from flowc_langgraph.compile.analysis import Layout
from flowc_langgraph.runtime.batches import History, pack
from flowc_langgraph.runtime.invocation import HANDOVER, Handover
from flowc_langgraph.runtime.recorder import LOG, Pending

S = TypeVar("S")


class LangGraphRunner(Runner[S]):
    target = "langgraph"

    def __init__(self, module: ModuleType, **options: Unpack[RunnerOptions]) -> None:
        super().__init__(module.FLOW, **options)
        self.module = module
        self._saver = saver_for(self.store)
        given = {name: value for name, value in options.items() if name != "store"}
        #: The LangGraph graph, with the store's checkpointer.
        self.engine: CompiledStateGraph[Any] = module.build(self._saver, **given)

    async def close(self) -> None:
        await super().close()
        await self.store.io(self._saver.close)

    async def _begin(self, run: Run) -> None:
        await self._invoke({}, Handover(run, {}, resuming=False))

    async def _continue(self, run: Run, replies: Replies, refitting: Sequence[Record]) -> None:
        handover = Handover(run, replies, resuming=True)
        if not refitting:
            await self._invoke(None, handover)
        if handover.taken_by is None:
            # LangGraph has nothing scheduled, or scheduled it for the flow as it was.
            shape: Record = {"type": "shape", "shape": shape_of(self.graph)}
            history = await self._history(run.id)
            batch = pack(history.size, [history.record(), *refitting, shape])
            begin = Layout(self.graph).begin
            await self.engine.aupdate_state(_config(run.id), {LOG: batch}, as_node=begin)
            await self._invoke({}, handover)

    async def _load(self, run_id: str) -> Progress | None:
        progress = (await self._history(run_id)).progress
        return progress if progress.run_id else None

    async def _discard(self, run_id: str) -> None:
        await self._saver.adelete_thread(run_id)

    async def _invoke(self, input: Any, handover: Handover) -> None:
        config = _config(handover.run.id, **{HANDOVER: handover})
        try:
            async for _ in self.engine.astream(input, config, stream_mode=[], durability="sync"):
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

    async def _history(self, run_id: str) -> History:
        saved = await self._saver.aget_tuple(_config(run_id))
        if saved is None:
            return History()
        logged = (await self._log_reader.aget_state(saved.config)).values
        return History.of([*logged, *Pending.of(saved).batches])

    @cached_property
    def _log_reader(self) -> CompiledStateGraph[Any]:
        return self.engine.copy({"stream_channels": LOG})


def _config(run_id: str, **more: Any) -> RunnableConfig:
    return {CONF: {"thread_id": run_id, **more}}
