"""Shows ADK's clients how a run has stopped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from google.adk import Context, Event

from flowc.engine import ApprovalDenied, FlowGraph, Halt, Json, Paused, Run, dumps, plain
from flowc_adk.runtime import compat, requests
from flowc_adk.runtime.contents import saying
from flowc_adk.runtime.inputs import chat_history
from flowc_adk.runtime.session_state import SessionFields


class Ended(Protocol):
    """An `Invocation` whose run has ended."""

    run: Run
    workflow: Context
    fields: SessionFields
    asking: requests.Asking
    driven: bool
    last_said: str | None

    @property
    def tag(self) -> str: ...


def report(event: Event, invocation: Ended, halt: Halt | None) -> None:
    """Fills in the last event of a run that has ended."""
    run, fields = invocation.run, invocation.fields
    output = fields.write_all(event)
    if halt is None:
        # `adk run` and chat clients show only content. Another node or an agent takes the output.
        is_read = not invocation.driven and compat.is_outermost(invocation.workflow)
        if is_read and (reply := _reply(run.graph, output)) and reply != invocation.last_said:
            event.content = saying(reply)
        if not (is_read and only_chats(run.graph)):
            event.output = output
    elif isinstance(halt, Paused):
        asking, rejected = invocation.asking, run.session.rejected
        asked = [asking.arguments(r, invocation.tag, rejected.get(r.id)) for r in run.pending]
        event.long_running_tool_ids = {each["interruptId"] for each in asked}
        event.content = requests.calls(fields.storable(asked))
    elif invocation.driven or isinstance(halt, ApprovalDenied):  # ADK reports what is raised
        event.error_code = type(halt).__name__
        event.error_message = fields.storable(plain(str(halt)))
        event.content = saying(event.error_message)


def only_chats(graph: FlowGraph) -> bool:
    """Then its reply says it all. `adk web` would show the whole history after each turn."""
    return list(graph.schema.outputs) == [chat_history(graph)]


def _reply(graph: FlowGraph, output: Mapping[str, Json]) -> Json:
    """The flow's one text output, or else a chat's last message, or else all the outputs."""
    chat = chat_history(graph)
    histories = [name for name in output if name in graph.histories or name == chat]
    others = [name for name in output if name not in histories]
    if graph.outputs is not None and len(others) == 1:
        is_text = graph.schema.fields[others[0]].annotation in (str, str | None)
        if is_text and isinstance(text := output[others[0]], str):
            return text
    for name in histories:
        match output[name]:
            case [*_, {"role": "assistant", "content": str(said)}] if said:
                if name == chat or name in graph.remember:
                    return said
    return output


def takes_secrets(run: Run) -> bool:
    """Whether a reply to one of the paused run's requests may hold a secret."""
    schemas = [request.schema for request in run.pending]
    return run.session.codec.classes.include_secrets or tells_of_a_secret(schemas)


def tells_of_a_secret(schema: Json) -> bool:
    """A JSON schema does so even behind a validator, where the codec does not look."""
    return '"writeOnly":true' in dumps(schema)
