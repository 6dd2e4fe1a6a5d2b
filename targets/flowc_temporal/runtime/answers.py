"""Reads the answers that a plain client sends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowc.engine import Reply, ResumeError, Run, as_json_reply, reply_from_dict


def checked_replies(run: Run, answers: Any) -> dict[str, Reply]:
    """The replies that a client gave as JSON. Raises `ResumeError`."""
    if not isinstance(answers, Mapping):
        raise ResumeError('Give the answers by request id, as in {"<id>": {"approve": true}}.')
    replies = {id: as_json_reply(reply_from_dict(answer)) for id, answer in answers.items()}
    run.check(replies)
    return replies
