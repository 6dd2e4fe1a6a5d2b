"""A run for people and other programs: with secrets masked, and within Temporal's size limit."""

from __future__ import annotations

from typing import Any

from flowc.engine import Run, dumps

OMITTED = "$omitted_bytes"
_ROOM = 500_000
_MESSAGE_ROOM = 10_000


def shown_result(run: Run, tag: str) -> dict[str, Any]:
    """As `FlowResult.to_dict`, with only outputs. The largest give way to their size, to fit."""
    result = run.result()
    shown = result.to_dict() | {"state": result.shown_output()}
    state, room = shown["state"], _ROOM
    for size, name in sorted((len(dumps(value)), name) for name, value in state.items()):
        if (room := room - size) < 0:
            state[name] = omitted(state[name])
    if error := shown["error"]:
        error["message"] = error["message"][:_MESSAGE_ROOM]
    return shown | {"pending": shown_requests(run, tag, 0)}


def shown_requests(run: Run, tag: str, skip: int) -> list[dict[str, Any]]:
    """As many of the pending requests as fit, after the first `skip`."""
    page, room = [], _ROOM
    for request in run.pending[skip:]:
        shown = request.to_dict() | {"id": request.id + tag}
        if len(dumps(shown["payload"])) > _ROOM:
            shown["payload"] = omitted(shown["payload"])
        page.append(shown)
        if (room := room - len(dumps(shown))) < 0:
            break
    return page


def omitted(value: Any) -> dict[str, int]:
    return {OMITTED: len(dumps(value))}
