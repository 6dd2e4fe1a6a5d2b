"""Drives a generated module's export as LangGraph's server does: with its own checkpointer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Command

from flowc.engine import (
    UNFINISHED,
    Deployment,
    FlowError,
    Inexpressible,
    Json,
    NativeClient,
    Place,
    Probe,
    Resume,
    ResumeError,
    RunLog,
    Seen,
    StoreLocation,
    UsageError,
    open_store,
)
from flowc_langgraph.client.savers import saver_for
from flowc_langgraph.client.threads import log_on, thread_config
from flowc_langgraph.compile.bundle import CONFIG, graph_path
from flowc_langgraph.runtime.graph import FlowStateGraph
from flowc_langgraph.runtime.settings import FORCE, RERUN
from flowc_langgraph.runtime.threads import program_of

S = TypeVar("S")
_AGAIN = "Correct it, or run `flowc compile` again."


class LangGraphClient(NativeClient[S]):
    target = "langgraph"

    def __init__(self, module: ModuleType, probe: Probe, store: StoreLocation = None) -> None:
        super().__init__(module, probe, store)
        exported = _exported(module)
        self._database = open_store(store)
        self._saver = saver_for(self._database)
        self._engine: CompiledStateGraph[Any] = exported.copy({"checkpointer": self._saver})

    async def deployment(self) -> Deployment:
        return program_of(self._engine).deployment

    async def _send_input(self, place: Place, input: Json, *, force: bool) -> Seen:
        log = await log_on(self._engine, place.thread)
        if log.progress.run_id and log.progress.status in UNFINISHED:
            raise Inexpressible("On LangGraph, new input abandons a thread's unfinished run.")
        return await self._invoke(place, input, Resume(force))

    async def _send_replies(self, place: Place, replies: Mapping[str, Json], how: Resume) -> Seen:
        state = await self._engine.aget_state(thread_config(place.thread))
        is_unasked = replies and state.tasks and not state.interrupts
        if is_unasked and (await log_on(self._engine, place.thread)).progress.status != "failed":
            await self._invoke(place, None, how)  # it was stopped on its way to the interrupt
            state = await self._engine.aget_state(thread_config(place.thread))
        if replies and state.tasks and not state.interrupts:
            raise Inexpressible(
                "LangGraph takes replies only at an interrupt, not after a failure."
            )
        # A node or a port may get further without a reply, so a pause is woken with none.
        resume = {each.id: replies for each in state.interrupts} or replies
        seen = await self._invoke(place, Command(resume=resume) if resume else None, how)
        if not state.tasks:  # LangGraph has ignored the call
            raise ResumeError(f"Run {place.run_id!r} has ended: it was already answered.")
        return seen

    async def _load(self, place: Place) -> RunLog | None:
        return await log_on(self._engine, place.thread)

    async def _disconnect(self) -> None:
        await self._database.io(self._database.close)

    async def _invoke(self, place: Place, input: Any, how: Resume) -> Seen:
        config = thread_config(place.thread, **{FORCE: how.force, RERUN: list(how.rerun)})
        try:
            output = await self._engine.ainvoke(input, config)
        except FlowError as error:
            return Seen(failure=error)
        for interrupt in (output or {}).get("__interrupt__", ()):
            requests, rejected = interrupt.value["requests"], interrupt.value.get("rejected", {})
            refusal = "".join(f"Invalid answer to {id!r}: {why}" for id, why in rejected.items())
            return Seen(requests={each["id"]: each for each in requests}, refusal=refusal)
        return Seen(await self._as_stored(output or {}, place), is_typed=True)

    async def _as_stored(self, output: dict[str, Any], place: Place) -> dict[str, Any]:
        """Without what is added to messages for chat clients."""
        program = program_of(self._engine)
        if chats := program.message_fields & output.keys():
            stored = (await log_on(self._engine, place.thread)).progress.values
            for name in chats:
                messages = program.graph.schema.codec.decode_leniently(stored[name])
                output[name] = _within(output[name], messages)
        return output


def _within(shown: Any, stored: Any) -> Any:
    """The part of what is shown that has a place in what is stored."""
    if isinstance(shown, dict) and isinstance(stored, dict):
        return {key: _within(shown[key], stored[key]) for key in stored if key in shown}
    if isinstance(shown, list) and isinstance(stored, list) and len(shown) == len(stored):
        return list(map(_within, shown, stored))
    return shown


def _exported(module: ModuleType) -> FlowStateGraph:
    """The graph that `langgraph.json` names, unless `langgraph dev` would refuse to load it."""
    entry = Path(str(module.__file__))
    name = _export_name(entry, module.FLOW.name)
    if not isinstance(graph := vars(module).get(name), FlowStateGraph):
        raise UsageError(
            f"{CONFIG} names {entry.name}:{name}, but {entry} has no built graph of that name. "
            f"{_AGAIN}"
        )
    if isinstance(graph.checkpointer, BaseCheckpointSaver) or isinstance(graph.store, BaseStore):
        raise UsageError(
            f"`{name}` in {entry} has a checkpointer or a store of its own, which LangGraph's "
            "server refuses. Export `build()`, and call `build(checkpointer)` in your own code."
        )
    return graph


def _export_name(entry: Path, flow: str) -> str:
    """The file may list the user's other graphs too, and this one under another name."""
    file = entry.with_name(CONFIG)
    try:
        config = json.loads(file.read_bytes())
        graphs = dict(config["graphs"])
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(f'{file} is missing, or is not JSON with "graphs". {_AGAIN}') from None
    if not (config.get("dependencies") or config.get("source")):
        raise UsageError(f'{file} has no "dependencies". {_AGAIN}')
    for spec in [graphs[flow]] if flow in graphs else graphs.values():
        path, _, name = graph_path(spec).rpartition(":")
        if (entry.parent / path).resolve() == entry.resolve():
            return name
    raise UsageError(f"{file} does not point at the flow's graph in {entry.name}. {_AGAIN}")
