"""The compiled graph. It sees each call before LangGraph stores anything of it."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing, contextmanager
from itertools import chain
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command, StateSnapshot, StateUpdate
from pydantic import BaseModel

from flowc.engine import MASK, Options
from flowc_langgraph.compile.analysis import Layout
from flowc_langgraph.runtime import compat, edits
from flowc_langgraph.runtime.calls import GraphCall, claims, current_call, taken
from flowc_langgraph.runtime.drawing import Drawn
from flowc_langgraph.runtime.inputs import may_hold_secret, sealed_input, with_messages
from flowc_langgraph.runtime.schemas import json_schema
from flowc_langgraph.runtime.streams import Chunks
from flowc_langgraph.runtime.threads import Thread, at_once, program_of

_INTERRUPT_ID = re.compile("[0-9a-f]{32}")
_NO_MORE = object()
#: The stream modes that show a node's input, or are fed by callbacks.
_WATCHING = frozenset({"tasks", "debug", "messages", "tools"})
_Supersteps = Sequence[Sequence[StateUpdate]]


class FlowStateGraph(Drawn):
    """`invoke` and the other ways to call a graph all go through `stream` or `astream`."""

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        if isinstance(input, Command) and input.update:
            input, config = at_once(self._updated_first(input, config, blocking=True))
        with self._called(input, config, options) as (call, stored, chunks):
            inner: Any = super().stream(stored, config, **options)
            with closing(inner):
                with _loading(call):
                    chunk = next(inner, _NO_MORE)
                while chunk is not _NO_MORE and not call.fault:
                    if chunks.admit(chunk):
                        call.is_parked = True
                        yield chunk
                        call.is_parked = False
                        if _is_overtaken(call):
                            return
                    chunk = next(inner, _NO_MORE)
        yield from self._unshown(call, chunks, options)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        if isinstance(input, Command) and input.update:
            input, config = await self._updated_first(input, config, blocking=False)
        with self._called(input, config, options) as (call, stored, chunks):
            inner: Any = super().astream(stored, config, **options)
            async with aclosing(inner):
                with _loading(call):
                    chunk = await anext(inner, _NO_MORE)
                while chunk is not _NO_MORE and not call.fault:
                    if chunks.admit(chunk):
                        call.is_parked = True
                        yield chunk
                        call.is_parked = False
                        if _is_overtaken(call):
                            return
                    chunk = await anext(inner, _NO_MORE)
        for chunk in self._unshown(call, chunks, options):
            yield chunk

    def astream_events(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Any:
        events = super().astream_events(input, config, **options)
        is_private = isinstance(input, Command) or may_hold_secret(input, program_of(self))
        return (
            _without(input, events) if is_private and isinstance(events, AsyncIterator) else events
        )

    # A thread's state

    def get_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        state = super().get_state(config, **options)
        return at_once(self._with_drafts(state, config, blocking=True))

    async def aget_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        state = await super().aget_state(config, **options)
        return await self._with_drafts(state, config, blocking=False)

    def bulk_update_state(self, config: RunnableConfig, supersteps: _Supersteps) -> RunnableConfig:
        return at_once(self._update(config, supersteps, blocking=True))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: _Supersteps
    ) -> RunnableConfig:
        return await self._update(config, supersteps, blocking=False)

    async def _with_drafts(
        self, state: StateSnapshot, config: RunnableConfig, *, blocking: bool
    ) -> StateSnapshot:
        """The turns of an Agent that has failed or was cut off are in no checkpoint yet."""
        program = program_of(self)
        is_cut_off = state.values and state.next and not state.interrupts
        if is_cut_off and program.graph.histories:
            moment = await Thread(self, config, blocking=blocking).read()
            if moment and moment.view.later:
                return state._replace(values=moment.view.fields(program.outputs))
        return state

    async def _update(
        self, config: RunnableConfig, supersteps: _Supersteps, *, blocking: bool
    ) -> RunnableConfig:
        if not (supersteps and all(supersteps)):
            raise ValueError("No updates provided")
        thread = self._thread(config, blocking)
        for values, as_node, *_ in chain.from_iterable(supersteps):
            await edits.update(thread, values, as_node)
        await thread.ask_again()
        return thread.made

    async def _updated_first(
        self, command: Command[Any], config: RunnableConfig | None, *, blocking: bool
    ) -> tuple[Command[Any], RunnableConfig | None]:
        """LangGraph would store the update as it is given, secrets and all."""
        thread = self._thread(config, blocking)
        is_fork = thread.config["configurable"].get("checkpoint_id")
        rest = await edits.updated_first(thread, command)
        if is_fork and config:
            config = config | {"configurable": thread.config["configurable"]}
        return rest, config

    def _thread(self, config: RunnableConfig | None, blocking: bool) -> Thread:
        given: RunnableConfig = {**(config or {}), "configurable": self._settings(config or {})}
        given.pop("run_id", None)  # which is for the trace of the call itself
        return Thread(self, given, blocking=blocking)

    # What tools read

    @property
    def layout(self) -> Layout:
        return program_of(self).layout

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return program_of(self).graph.schema.input_model

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return program_of(self).graph.schema.output_model

    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return json_schema(self.get_input_schema(), program_of(self))

    def get_output_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return json_schema(self.get_output_schema(), program_of(self))

    @property
    def InputType(self) -> Any:
        return self.get_input_schema()

    @property
    def OutputType(self) -> Any:
        return self.get_output_schema()

    # One call

    @contextmanager
    def _called(
        self, input: Any, config: RunnableConfig | None, options: dict[str, Any]
    ) -> Iterator[tuple[GraphCall, Any, Chunks]]:
        """The call, what LangGraph may store in place of its input, and its stream."""
        inherited = ensure_config(config)  # a node that calls a graph need not pass its own on
        has_saver = isinstance(self.checkpointer, BaseCheckpointSaver) or (
            self.checkpointer is not False and compat.checkpointer_in(inherited)
        )
        if has_saver and not options.get("durability") and "checkpoint_during" not in options:
            options["durability"] = "sync"  # LangGraph's default lets steps outrun their storage
        if self.context_schema and type(context := options.get("context")) is dict:
            # LangGraph would not validate a dataclass, and its error would quote a secret.
            options["context"] = Options(deps=context).for_deps_type(self.context_schema).deps
        call, program = self._call_of(inherited, options), program_of(self)
        if isinstance(input, Command):
            # The flow decides where it goes, so a `goto` only wakes the run.
            is_reply = input.resume is not None
            input = Command(resume=_with_tickets(input.resume, call)) if is_reply else None
        elif may_hold_secret(input := with_messages(input, program), program):
            input = sealed_input(input, program) if has_saver else call.ticket_for(input)
        default_mode = "values" if call.settings.get("checkpoint_ns") else self.stream_mode
        claims.open(call)
        try:
            yield call, input, Chunks(call, options, default_mode)
            if call.fault:
                raise call.fault
        finally:
            if not call.is_parked:  # its last checkpoint may have been stored only just now
                call.note_activity()
            claims.close(call)
            if call.invocation:
                call.invocation.close()

    def _call_of(self, config: RunnableConfig, options: Mapping[str, Any]) -> GraphCall:
        given = options.get("stream_mode")
        modes = [given] if isinstance(given, str) else given or ()
        call = GraphCall(settings=self._settings(config))
        # What the parent of a subgraph streams is not known.
        is_nested = bool(call.settings.get("checkpoint_ns"))
        call.streams_custom = is_nested or "custom" in modes
        call.shows_subgraphs = bool(options.get("subgraphs"))
        call.is_watched = bool(
            is_nested
            or not _WATCHING.isdisjoint(modes)
            or (self.config or {}).get("callbacks")
            or get_callback_manager_for_config(config).handlers
        )
        is_fork = bool(call.settings.get("checkpoint_id"))
        call.may_be_repeated = is_fork or compat.is_called_late(config)
        return call

    def _settings(self, config: RunnableConfig) -> dict[str, Any]:
        return (self.config or {}).get("configurable", {}) | config.get("configurable", {})

    def _unshown(self, call: GraphCall, chunks: Chunks, options: Mapping[str, Any]) -> list[Any]:
        """LangGraph streams no values for a step that it recovers from its stored writes."""
        invocation, call.invocation = call.invocation, None
        if not (invocation and invocation.view.has_recovered):
            return []
        keys, program = options.get("output_keys"), program_of(self)
        return chunks.last(invocation.view.fields(keys if type(keys) is list else program.outputs))


def _is_overtaken(call: GraphCall) -> bool:
    """Whether the thread went on while the caller had a chunk. Raises if work was left undone.

    LangGraph's next checkpoint would become the thread's latest, and hide what has happened since.
    """
    run = call.is_superseded and call.invocation and call.invocation.view.run
    if run and run.status == "running":
        raise taken(run.id)
    return bool(run)


async def _without(input: Any, events: Any) -> AsyncIterator[Any]:
    """LangChain adds the input to the first event, as the caller gave it."""
    async with aclosing(events):
        async for event in events:
            if event["data"].get("input") is input:
                event["data"]["input"] = MASK
            yield event


@contextmanager
def _loading(call: GraphCall) -> Iterator[None]:
    outside = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(outside)


def _with_tickets(resume: Any, call: GraphCall) -> Any:
    """Replies may hold secrets, or values that LangGraph's serializer would refuse or change."""
    if isinstance(resume, Mapping) and all(_INTERRUPT_ID.fullmatch(str(key)) for key in resume):
        return {id: call.ticket_for(replies) for id, replies in resume.items()}
    return call.ticket_for(resume)
