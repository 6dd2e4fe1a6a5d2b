"""Reads the answers that a plain client sends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowc.engine import Reply, ResumeError, Run, as_json_reply, reply_from_dict


def by_id(answers: Any) -> Mapping[str, Any]:
    """Raises `ResumeError`."""
    if not isinstance(answers, Mapping):
        raise ResumeError('Give the answers by request id, as in {"<id>": {"approve": true}}.')
    return answers


def checked_replies(run: Run, answers: Any, tag: str) -> dict[str, Reply]:
    """The replies that a client gave as JSON, under the run's own ids. Raises `ResumeError`."""
    replies = {}
    for id, answer in by_id(answers).items():
        if not id.endswith(tag):
            raise ResumeError(
                f"Request {id!r} is not pending: it is unknown, or of an earlier run under this "
                f"workflow id. This run's ids end in {tag!r}, as the query `pending` shows them."
            )
        replies[id.removesuffix(tag)] = as_json_reply(reply_from_dict(answer))
    run.check(replies)
    return replies
