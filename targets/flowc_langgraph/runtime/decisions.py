"""Tool approvals in the form of LangChain's `HumanInTheLoopMiddleware`, which chat UIs know."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from flowc.engine import Json, Reply, ResumeError, dumps, plain, reply_from_dict

DECISIONS = "decisions"
_ALLOWED = ["approve", "edit", "reject"]


def action_requests(requests: Sequence[Json]) -> dict[str, Json]:
    """What an interrupt has besides its `requests`, if any of them is for a tool."""
    calls = _calls(requests)
    if not calls:
        return {}
    return {
        "action_requests": [
            {
                "name": call["tool"],
                "args": call["payload"],
                "description": f"Approve the call of {call['tool']} with {dumps(call['payload'])}?",
            }
            for call in calls
        ],
        "review_configs": [
            {"action_name": call["tool"], "allowed_decisions": _ALLOWED} for call in calls
        ],
    }


def replies_for(decisions: Any, requests: Sequence[Json]) -> dict[str, Reply]:
    """The decisions are for the `action_requests`, in their order. Raises `ResumeError`."""
    calls = _calls(requests)
    if not calls:
        raise ResumeError(
            'No tool waits for a decision. A gate takes {"approve": true} or {"approve": false}, '
            'and a question takes {"value": ...}.'
        )
    if not isinstance(decisions, list) or len(decisions) != len(calls):
        raise ResumeError(f"Give a list of {len(calls)} decisions, one for each action request.")
    pairs = zip(calls, decisions, strict=True)
    return {call["id"]: reply_from_dict(_reply(call, decision)) for call, decision in pairs}


def _calls(requests: Sequence[Json]) -> list[Json]:
    return [request for request in requests if request["kind"] == "tool"]


def _reply(call: Json, decision: Any) -> dict[str, Any]:
    kind = decision.get("type") if isinstance(decision, Mapping) else None
    if kind == "approve":
        return {"approve": True}
    if kind == "reject":
        return {"approve": False, "reason": decision.get("message")}
    if kind == "edit":
        return {"approve": True, "edit": _edit(call, decision.get("edited_action"))}
    raise ResumeError(f'A decision has a "type", which is one of {", ".join(_ALLOWED)}.')


def _edit(call: Json, action: Any) -> dict[str, Any]:
    """Only the arguments that differ, as one that was shown masked must keep its real value."""
    name, shown = call["tool"], call["payload"]
    args = action.get("args") if isinstance(action, Mapping) else None
    if not isinstance(args, Mapping) or action.get("name", name) != name:
        raise ResumeError(
            f'An edit has an "edited_action" with the "name" {name!r} and its "args". '
            "To call another tool, reject this call and say why."
        )
    for left_out in shown.keys() - args.keys():
        raise ResumeError(f"The edit of {name!r} lacks the argument {left_out!r}. Give them all.")
    return {k: value for k, value in args.items() if k not in shown or plain(value) != shown[k]}
