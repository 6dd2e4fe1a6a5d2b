"""A run's work as OpenTelemetry spans, in the GenAI conventions."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from flowc.errors import ApprovalDenied, FlowError
from flowc.ir.graph import Action
from flowc.kernel.context import Context
from flowc.kernel.frame import Frame
from flowc.kernel.observers import Proceed
from flowc.kernel.outcome import Outcome
from flowc.kernel.run import Run
from flowc.observing.observer import Observer
from flowc.observing.propagation import current_span, within_span
from flowc.observing.span_content import input_messages, output_messages, reply_fields
from flowc.requests import Paused
from flowc.state.shown import shown
from flowc.tools.site import ToolCall

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_WITH_CONTENT = ("true", "span_only", "span_and_event")
_SETTINGS = ("temperature", "top_p", "max_tokens", "seed", "frequency_penalty", "presence_penalty")


class Spans(Observer):
    """See `trace` for `is_whole` and `traced_by_engine`."""

    def __init__(self, run: Run, is_whole: bool, traced_by_engine: Collection[str]) -> None:
        self._tracer = trace.get_tracer("flowc")
        self._is_whole, self._left_out = is_whole, traced_by_engine
        self._run_id, self._secrets, self._first = run.id, run.session.secrets, run.first_span
        self._has_content = os.environ.get(CONTENT_VARIABLE, "").strip().lower() in _WITH_CONTENT
        self._run_span: Span | None = None

    def run_started(self, run: Run) -> None:
        """A resume is in its caller's trace, and linked to the run's first. Or else, in that."""
        name = run.graph.name
        known = {"gen_ai.workflow.name": name, "gen_ai.conversation.id": run.thread}
        links = []
        if self._first and current_span():
            with within_span(self._first):
                links.append(trace.Link(trace.get_current_span().get_span_context()))
        if "run" in self._left_out:
            span = self._adopt(known)
            for link in links:
                span.add_link(link.context)
        else:
            with within_span(current_span() or self._first):
                span = self._start("invoke_workflow", name, known, links=links)
        with trace.use_span(span, end_on_exit=not self._is_whole):
            run.first_span = self._first = self._first or current_span()
        self._run_span = span if self._is_whole else None

    def run_stopped(self, run: Run) -> None:
        if span := self._run_span:
            span.set_attribute("flowc.status", "crashed" if run.status == "running" else run.status)
            if run.error:
                self._note_halt(span, run.error)
            if "run" not in self._left_out:
                span.end()
            self._run_span = None

    async def subflow(self, frame: Frame, proceed: Proceed[None]) -> None:
        if "subflow" in self._left_out:
            return await proceed()
        name = frame.graph.name
        known = {"gen_ai.workflow.name": name, "flowc.path": frame.path.rstrip("/")}
        with self._current(self._start("invoke_workflow", name, known)):
            return await proceed()

    async def visit(self, frame: Frame, name: str, proceed: Proceed[Outcome]) -> Outcome:
        action = frame.graph.nodes[name].action
        is_agent = isinstance(action, Action) and action.is_agent
        known = {
            "gen_ai.agent.name": name if is_agent else None,
            "flowc.id": frame.visit_id(name),
            "flowc.path": frame.path + name,
        }
        if "visit" in self._left_out and not is_agent:
            current: AbstractContextManager[Span] = nullcontext(self._adopt(known))
        else:
            is_inside = frame.prefix or "visit" in self._left_out
            with nullcontext() if is_inside else self._under_the_run():
                span = self._start("invoke_agent" if is_agent else "invoke_node", name, known)
            current = self._current(span)
        with current as span:
            if (outcome := await proceed()).halt:
                self._note_halt(span, outcome.halt)
            return outcome

    async def item(self, ctx: Context, proceed: Proceed[Any]) -> Any:
        known = {"flowc.id": ctx.id, "flowc.path": ctx.path}
        with self._current(self._start("invoke_item", ctx.node, known)):
            return await proceed()

    async def call(self, call: ToolCall, proceed: Proceed[Any]) -> Any:
        is_model = call.tool.kind == "model"
        with self._current(self._model_span(call) if is_model else self._tool_span(call)) as span:
            try:
                result = await proceed()
            finally:
                span.set_attribute("flowc.attempts", call.attempts)
            self._secrets.collect(result)
            if is_model:
                self._note_reply(span, call, result)
            elif self._has_content:
                span.set_attribute("gen_ai.tool.call.result", self._content(result))
            return result

    def _tool_span(self, call: ToolCall) -> Span:
        known = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": (call.message and call.message.tool_call_id) or call.id,
            "gen_ai.tool.call.arguments": self._content(call.args) if self._has_content else None,
            "flowc.id": call.id,
        }
        return self._start("execute_tool", call.name, known)

    def _model_span(self, call: ToolCall) -> Span:
        name, settings = call.name.removeprefix("model."), call.args.get("settings") or {}
        model = getattr(call.tool.fn, "__self__", None)
        known = {
            "gen_ai.provider.name": getattr(model, "provider", "custom"),
            "gen_ai.request.model": name,
            **{f"gen_ai.request.{setting}": settings.get(setting) for setting in _SETTINGS},
            "flowc.id": call.id,
        }
        if self._has_content:
            messages = input_messages(shown(call.args.get("messages", [])))
            known["gen_ai.input.messages"] = self._content(messages)
        return self._start("chat", name, known, kind=SpanKind.CLIENT)

    def _note_reply(self, span: Span, call: ToolCall, result: Any) -> None:
        reply = reply_fields(shown(result))
        [message] = messages = output_messages(reply)
        span.set_attribute("gen_ai.response.finish_reasons", [message["finish_reason"]])
        for count in ("input_tokens", "output_tokens"):
            span.set_attribute(f"gen_ai.usage.{count}", reply.get(count, 0))
        if self._has_content:
            span.set_attribute("gen_ai.output.messages", self._content(messages))

    def _start(self, operation: str, name: str, known: Mapping[str, Any], **options: Any) -> Span:
        attributes = self._attributes({**known, "gen_ai.operation.name": operation})
        return self._tracer.start_span(f"{operation} {name}", attributes=attributes, **options)

    def _adopt(self, known: Mapping[str, Any]) -> Span:
        """The engine's span, which the engine will end."""
        (span := trace.get_current_span()).set_attributes(self._attributes(known))
        return span

    def _attributes(self, known: Mapping[str, Any]) -> dict[str, Any]:
        given = {key: value for key, value in known.items() if value is not None}
        return given | {"flowc.run_id": self._run_id}

    @contextmanager
    def _under_the_run(self) -> Iterator[None]:
        """An engine calls the run's own nodes from tasks and processes that know nothing of it."""
        span = self._run_span
        with trace.use_span(span) if span else within_span(current_span() or self._first):
            yield

    @contextmanager
    def _current(self, span: Span) -> Iterator[Span]:
        # The SDK would record an error's message and traceback, secrets and all.
        with trace.use_span(span, True, record_exception=False, set_status_on_exception=False):
            try:
                yield span
            except BaseException as halt:
                self._note_halt(span, halt)
                raise

    def _note_halt(self, span: Span, halt: BaseException) -> None:
        stops = {Paused: "paused", asyncio.CancelledError: "canceled", ApprovalDenied: "denied"}
        status = next((word for kind, word in stops.items() if isinstance(halt, kind)), "failed")
        span.set_attribute("flowc.status", status)
        if status == "failed":
            cause = (isinstance(halt, FlowError) and halt.__cause__) or halt
            span.set_attribute("error.type", type(cause).__name__)
            # A message often quotes arguments or a reply, so it counts as content.
            message = self._secrets.describe(halt) if self._has_content else None
            span.set_status(StatusCode.ERROR, message)

    def _content(self, value: Any) -> str:
        masked = shown(self._secrets.redact_within(value, afresh=True))
        return json.dumps(masked, ensure_ascii=False)
