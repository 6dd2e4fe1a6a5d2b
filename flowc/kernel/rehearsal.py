"""Checks the replies that only their own nodes can check, before any reply takes effect.

A validator function cannot be stored with its request, and a sub-flow's state is not kept. So the
nodes concerned replay, on a copy of the run, as far as those requests. They call nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from flowc.errors import ResumeError
from flowc.kernel.frame import all_of
from flowc.kernel.journal import FORCED, is_inside
from flowc.kernel.outcome import HALTS
from flowc.requests import Answer, Approve, Reply
from flowc.tools.executor import Executor
from flowc.tools.ledger import Ledger
from flowc.tools.tool import Tool

if TYPE_CHECKING:
    from flowc.kernel.run import Run


@dataclass(frozen=True)
class Rehearsal:
    #: The requests to get to.
    ids: Collection[str]
    #: False if something stands in for the tools, which must then never really run.
    enters_tools: bool

    def reaches(self, id: str) -> bool:
        """Whether this visit, item or call is one of the requests, or on the way to one."""
        return id in self.ids or self._is_on_the_way(id)

    def enters(self, id: str, tool: Tool[..., Any]) -> bool:
        return (self.enters_tools or tool.kind == "flow") and self._is_on_the_way(id)

    def _is_on_the_way(self, id: str) -> bool:
        return any(is_inside(request, id) for request in self.ids)


async def rehearse(run: Run, replies: Mapping[str, Reply]) -> None:
    """Raises `ResumeError` if a node would refuse one of the replies. It changes nothing."""
    session = run.session
    ids = [id for id, reply in replies.items() if _needs_its_node(run, id, reply)]
    if not ids or len(replies) == 1:  # a node that refuses the only reply leaves the run as it was
        return
    executor = Executor(session.executor.tools.values(), clock=session.clock)
    copy = run.fork(replace(session.options, executor=executor, listeners=()))
    copy.session.ledger = Ledger()
    copy.session.rehearsal = Rehearsal(ids, enters_tools=session.executor.intercept is None)
    copy.session.journal.put(FORCED, {"loose": True} if run.is_forced else None)
    for id, reply in replies.items():
        copy.session.note_reply(id, reply)
    with suppress(*HALTS):
        await copy.frame.open(ready := copy.frame.ready())
        await all_of(map(copy.frame.visit, ready))
    for id, why in copy.session.rejected.items():
        raise ResumeError(f"Invalid answer to {id!r}: {why}")


def _needs_its_node(run: Run, id: str, reply: Reply) -> bool:
    has_values = isinstance(reply, Answer) or (isinstance(reply, Approve) and reply.edit)
    return bool(has_values) and not run.session.journal.get(id)["request"].get("whole")
