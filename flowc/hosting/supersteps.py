"""Takes a run through its supersteps for an engine, which decides where each visit runs."""

from __future__ import annotations

from collections.abc import Mapping

from flowc.kernel.frame import Frame
from flowc.kernel.outcome import HALTS, Halt, Outcome
from flowc.kernel.run import Run
from flowc.requests import Reply


class FrameSteps:
    """`visit` the nodes that `next_nodes` names, until it names none. A sub-flow needs no more.

    An engine that merges in a node of its own calls `open`, `visit` and `commit` instead. Either
    way, a superstep that another process began is taken up where it was.
    """

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._put_off: Halt | None = None
        #: The nodes of the open superstep, in order, and how each has ended so far.
        self._outcomes: dict[str, Outcome | None] = {}
        self._unrecalled: set[str] = set()

    async def open(self) -> list[str]:
        """The superstep's nodes, once all their gates are approved. Raises a `Halt`."""
        frame = self.frame
        if self._put_off:
            raise self._put_off
        if not self._outcomes:
            try:
                ready = frame.ready()
                if frame.graph.gates:
                    await frame.open(ready)
            except HALTS as halt:
                self._put_off = halt  # each sibling that asks gets the same
                raise
            self._unrecalled = set(ready) if frame.session.journal.scopes else set()
            for name in ready:
                self._outcomes.setdefault(name, None)
        return list(self._outcomes)

    @property
    def due(self) -> list[str]:
        """The open superstep's nodes that have yet to be visited."""
        return list(filter(self.is_due, self._outcomes))

    def is_due(self, name: str) -> bool:
        if name in self._unrecalled:  # only when asked, as a worker may visit one sibling of many
            self._unrecalled.remove(name)
            self._outcomes[name] = self._outcomes[name] or self.frame.recall(name)
        return name in self._outcomes and self._outcomes[name] is None

    @property
    def has_siblings(self) -> bool:
        return len(self._outcomes) > 1

    async def visit(self, name: str, *, commits_here: bool = True) -> Halt | None:
        """Runs a node of the open superstep, unless it has ended. Gives its failure or pause.

        If `commit` will be another process's, say so, and the outcome is journaled for it.
        """
        if (outcome := self._outcomes[name]) is None:
            alone = commits_here and not self.has_siblings
            outcome = self._outcomes[name] = await self.frame.visit(name, alone=alone)
        return outcome.halt

    def outcome(self, name: str) -> Outcome:
        """How a node of the open superstep has ended."""
        outcome = self._outcomes[name]
        assert outcome is not None
        return outcome

    def halted(self, name: str, halt: Halt) -> None:
        """Takes note of a node that has failed or paused in another process."""
        self._outcomes[name] = Outcome(self.frame.graph.nodes[name], halt=halt)

    def commit(self) -> None:
        """Merges the open superstep, once no node is due. Raises the `Halt` of any that has one."""
        due = self.due
        assert not due
        outcomes, self._outcomes = list(self._outcomes.values()), {}
        if outcomes:
            self.frame.commit(list(filter(None, outcomes)))

    async def next_nodes(self) -> list[str]:
        """Commits what has finished, and names the nodes to visit, if any. Raises a `Halt`."""
        while await self.open():
            if due := self.due:
                return due
            self.commit()
        return []


class Supersteps(FrameSteps):
    """The run's own: `start` it, and `visit` the nodes that `advance` names, until it has ended."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.frame)
        self.run = run
        #: What stopped the run, once `advance` has ended it.
        self.halt: Halt | None = None

    def start(self, replies: Mapping[str, Reply] | None = None) -> None:
        """Begins or resumes, with replies that passed `run.check`. `open` raises any denial."""
        try:
            self.run.start(replies)
        except HALTS as denial:
            self._put_off = denial

    async def advance(self) -> list[str]:
        """`next_nodes`, but it ends the run if there are none, or if that has halted."""
        try:
            if due := await self.next_nodes():
                return due
        except HALTS as halt:
            self.halt = halt
        self.run.end(self.halt)
        return []
