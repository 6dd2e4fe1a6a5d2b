"""Shows ADK's clients how a run has stopped, and every field of its state."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from google.adk import Context, Event

from flowc.engine import ApprovalDenied, Halt, Json, Paused, Run, dumps, plain, shown_state
from flowc_adk.runtime import compat, messages


def report(
    event: Event,
    ctx: Context,
    run: Run,
    halt: Halt | None,
    refusals: Mapping[str, str],
    *,
    tag: str,
    driven: bool,
) -> None:
    """Fills in the last event of a run that has ended."""
    state = _storable(ctx, shown_state(run.graph.schema, run.frame.state.values))
    event.actions.state_delta |= {
        name: value
        for name, value in state.items()
        if name not in ctx.state or dumps(plain(ctx.state[name])) != dumps(value)
    }
    if halt is None:
        event.output = state
        # `adk run` and chat clients show only content. A nested workflow's output is for nodes.
        if not driven and compat.is_outermost(ctx.parent_ctx):
            event.content = messages.saying(state)
    elif isinstance(halt, Paused):
        rejected = {id: f"{messages.INVALID} {why}" for id, why in run.session.rejected.items()}
        asked = _storable(ctx, messages.asking(run.pending, {**rejected, **refusals}, tag))
        event.long_running_tool_ids = {each["interruptId"] for each in asked}
        event.content = messages.calls(asked)
    elif driven or isinstance(halt, ApprovalDenied):  # ADK itself reports what is raised
        event.error_code = type(halt).__name__
        event.error_message = _storable(ctx, plain(str(halt)))
        event.content = messages.saying(event.error_message)


def takes_secrets(run: Run) -> bool:
    """Whether a reply to one of the paused run's requests may hold a secret."""
    # A question's schema tells of a secret even behind a validator, where the codec does not look.
    schemas = dumps([request.schema for request in run.pending])
    return run.session.codec.classes.include_secrets or '"writeOnly":true' in schemas


def _storable(ctx: Context, shown: Json) -> Json:
    """JSON for people, without the NUL characters that PostgreSQL refuses, if it is the store."""
    if not compat.is_on_postgresql(ctx):
        return shown
    return json.loads(re.sub(r"\\u0000|(\\.)", lambda found: found[1] or "\ufffd", dumps(shown)))
