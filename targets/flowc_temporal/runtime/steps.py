"""What each activity does to a run: a few calls of the kernel. Each may raise a `Halt`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowc.engine import Halt, Outcome, Reply, ResumeError, Run, as_json_reply, reply_from_dict


def checked_replies(run: Run, answers: Any) -> dict[str, Reply]:
    """The replies that a client gave as JSON. Raises `ResumeError`."""
    if not isinstance(answers, Mapping):
        raise ResumeError('Give the answers by request id, as in {"<id>": {"approve": true}}.')
    replies = {id: as_json_reply(reply_from_dict(answer)) for id, answer in answers.items()}
    run.check(replies)
    return replies


async def open_gates(run: Run) -> None:
    await run.frame.open(run.frame.ready())


async def visit(run: Run, name: str, *, alone: bool) -> None:
    frame = run.frame
    frame.ready()
    outcome = await frame.visit(name, alone=alone)
    if alone:
        frame.commit([outcome])
    elif outcome.halt:
        raise outcome.halt


def merge(run: Run, halts: Mapping[str, Halt]) -> None:
    """Commits siblings. Those that finished are in the journal."""
    frame = run.frame
    outcomes: list[Any] = [
        Outcome(run.graph.nodes[name], halt=halts[name]) if name in halts else frame.recall(name)
        for name in frame.ready()
    ]
    if outcomes:
        frame.commit(outcomes)
