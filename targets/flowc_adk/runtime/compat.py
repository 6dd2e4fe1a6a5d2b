"""All that this target relies on of ADK which ADK does not promise. Each part has its own test."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, cast

from google.adk import Context, Event
from google.adk.sessions import Session
from google.adk.workflow import BaseNode
from google.adk.workflow._errors import NodeInterruptedError
from google.genai import types
from opentelemetry import context

from flowc_adk.compile.names import FORCED

#: The functions whose calls are requests to a person. ADK keeps their names in private modules.
REQUEST_INPUT, REQUEST_CONFIRMATION = "adk_request_input", "adk_request_confirmation"
#: ADK stores `custom_metadata` under such a key, and keeps it from its servers' clients.
INTERNAL = "__adk_internal_"


def workflow_path(workflow: Context) -> str:
    """Tells a workflow's run from others in its invocation, whether or not it has been forced.

    A node's path is like `outer@1/flow@2/node@1`, where the numbers count each one's runs.
    """
    return _unforced(workflow.node_path)


def workflow_place(workflow: Context) -> str:
    """What the paths of all the workflow's runs have in common."""
    return workflow_path(workflow).rpartition("@")[0]


def workflow_path_of(event: Event, place: str) -> str | None:
    """The `workflow_path` of the event's run, if it is from a node of the workflow at `place`."""
    path, start = _unforced(event.node_info.path), f"{place}@"
    number, slash, _ = path.removeprefix(start).partition("/")
    return start + number if slash and path.startswith(start) else None


def is_from_a_child(event: Event, workflow: Context) -> bool:
    """For an event from inside the workflow: whether it is from one of its own nodes."""
    return event.node_info.path.count("/") == workflow.node_path.count("/") + 1


def place_within(node: Context, child: BaseNode, run_id: str) -> dict[str, Any]:
    """The arguments for the `Context` of a node's child, on a branch of its own."""
    invocation, segment = node.get_invocation_context(), f"{child.name}@{run_id}"
    invocation.branch = f"{invocation.branch}.{segment}" if invocation.branch else segment
    path = f"{node.node_path}/{segment}"
    return {"invocation_context": invocation, "node": child, "node_path": path, "run_id": run_id}


def callback_context(node: Context, function_call_id: str | None) -> Context:
    """For plugins. Its `agent_name` is the node's, and its `actions` are its own."""
    invocation = node.get_invocation_context().model_copy(update={"agent": node.node})
    place = {name: getattr(node, name) for name in ("node", "node_path", "run_id")}
    return Context(invocation, function_call_id=function_call_id, **place)


@contextmanager
def in_span_of(workflow: Context) -> Iterator[None]:
    """Makes the span that ADK has made for the workflow the current one."""
    outside = context.attach(workflow.telemetry_context.otel_context)
    try:
        yield
    finally:
        context.detach(outside)


def stop_workflow() -> NoReturn:
    """Ends the invocation at this node, without an error or an event. A resume runs it again."""
    raise NodeInterruptedError(interrupt_ids={"stopped"})


async def enqueue(ctx: Context, event: Event) -> None:
    """Has ADK store an event after those that nodes have yielded, and waits until it has."""
    await ctx.get_invocation_context()._enqueue_event(event)


def is_aborted(ctx: Context) -> bool:
    return getattr(ctx.get_invocation_context(), "is_aborted", False) is True


def is_forced(event: Event) -> bool:
    return _unforced(event.node_info.path) != event.node_info.path


def _unforced(path: str) -> str:
    return path.replace(f"{FORCED}@", "@")


def unrewound(events: Sequence[Event]) -> list[Event]:
    """Those that ADK still replays. A rewind voids all from an invocation's first event on."""
    kept: list[Event] = []
    before: dict[str, tuple[list[Event], int]] = {}
    for event in events:
        before.setdefault(event.invocation_id, (kept, len(kept)))
        if (target := event.actions.rewind_before_invocation_id) in before:
            earlier, count = before[target]
            kept = earlier[:count]
        elif not target:
            kept.append(event)
    return kept


def invocation_scratch(ctx: Context) -> dict[str, Any]:
    """A dict that all the nodes of one `run_async` share, and that ADK neither stores nor keeps."""
    return ctx.custom_metadata


def is_outermost(workflow: Context | None) -> bool:
    """Whether it is neither a node nor a tool. A tool's context has no node, but a call's id."""
    parent = workflow and workflow.parent_ctx
    return not (parent and (parent.node or parent.function_call_id))


def refusing(error: Exception) -> types.Content:
    """For a plugin to return. It raises the error as ADK reads it, before anything is stored.

    If the plugin raised it, the caller would get a `RuntimeError` in its place.
    """

    class Refusal:
        def __getattribute__(self, name: str) -> Any:
            raise error

    return cast(types.Content, Refusal())


def adopt_revision(session: Session, stored: Session) -> None:
    """Makes the service take `session` for as fresh as `stored`, and leaves its events alone."""
    session.last_update_time = stored.last_update_time
    session.__pydantic_private__ = stored.__pydantic_private__


def is_on_postgresql(ctx: Context) -> bool:
    engine = getattr(ctx.get_invocation_context().session_service, "db_engine", None)
    return engine is not None and engine.dialect.name == "postgresql"
