"""What one call of the graph lets LangGraph see of its run: inputs, writes, calls and subgraphs."""

from __future__ import annotations

from langchain_core.runnables import RunnableConfig
from langgraph.runtime import get_runtime

from flowc.engine import Outcome, Run, Values
from flowc_langgraph.runtime import compat
from flowc_langgraph.runtime.callbacks import Callbacks, stream_written
from flowc_langgraph.runtime.calls import GraphCall
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.state_view import WHOLE, StateView
from flowc_langgraph.runtime.subgraphs import SubRun


class Reporter:
    def __init__(self, program: Program, call: GraphCall, view: StateView) -> None:
        self._program, self._call, self._view = program, call, view
        #: A runner has its own results and events, so its run is shown only to tracers.
        self.is_shown = True
        #: What each node that is about to return has written, if it has finished.
        self._writes: dict[str, Values] = {}

    def attach(self, run: Run, *, is_a_runners: bool) -> None:
        """Before the run starts."""
        session, call, chats = run.session, self._call, self._view.transcripts
        self.is_shown = call.is_watched or not is_a_runners
        session.native = get_runtime
        session.drive_subflow = lambda frame: SubRun(frame, self._program, call, chats).drive()
        if call.is_watched:
            session.observers = [*session.observers, Callbacks(run, chats)]
        if is_a_runners:
            return
        thread = call.settings.get("thread_id")
        run.thread = None if thread is None else str(thread)
        if call.streams_custom:
            write = get_runtime().stream_writer
            session.streams.append(lambda event: write(event.to_dict()))

    def finished(self, outcome: Outcome, config: RunnableConfig) -> None:
        """Before the node's writes merge."""
        if not self.is_shown:
            return
        writes = self._view.writes_of(outcome)
        self._writes[self._program.layout.names[outcome.node.name]] = writes
        if self._call.is_watched and self._program.message_fields:
            stream_written(outcome.node, writes, self._program, config)

    def update_of(self, name: str, config: RunnableConfig, *, pauses: bool) -> Values:
        """A node's own writes. If it has none, any news, as only a write makes `values` stream."""
        view, program, writes = self._view, self._program, self._writes.pop(name, None)
        news = view.news()
        if pauses and program.message_fields and self.is_shown:
            news += [field for field in view.drafts() if field in program.outputs]
        if writes is None:
            self._call.leave_out(config)
        view.has_news = bool(news) or (name == program.layout.begin and not program.outputs)
        if writes or not view.has_news:
            return writes or {}
        # The stream of a parent graph is not ours to leave an update out of.
        is_hidden = writes is None and not compat.is_subgraph(config)
        return dict.fromkeys(news or [WHOLE]) if is_hidden else view.fields(news)
