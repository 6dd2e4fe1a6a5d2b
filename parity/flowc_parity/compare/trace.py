"""All that can be seen of a scenario's runs on one target, by superstep and not by timing."""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from enum import IntEnum
from typing import Any, NamedTuple

from flowc.errors import FlowError
from flowc.events import Event
from flowc.ir.graph import END
from flowc.kernel.result import FlowResult
from flowc.state.codec import Json, plain
from flowc.state.merge import Reset
from flowc.state.secrets import MASK, Secrets
from flowc.state.shown import shown, shown_fields
from flowc.terminal import counted
from flowc_parity.compare.coverage import Coverage
from flowc_parity.compare.findings import Finding, Kind
from flowc_parity.compare.values import exact, is_ignored, readable, stem, without
from flowc_parity.scenarios.scenario import Scenario

#: Under `ignore`, this leaves the text of errors out of the comparison.
ERROR_MESSAGES = "error.message"
_WHOLE: Any = object()
_canonical = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class Phase(IntEnum):
    GATES = 0
    NODES = 1
    STOP = 2
    MERGE = 3
    NEXT = 4
    END = 5


class Fact(NamedTuple):
    """Names something that was seen. Two runs agree if they saw the same values for each."""

    turn: int
    step: int
    #: How often the run had stopped in this step.
    leg: int
    phase: Phase
    #: The flow's own node, in which `path` lies.
    node: str
    path: str
    #: What was seen, in words that follow "differ in".
    subject: str
    field: str = ""
    #: The visit, item or call.
    scope: str = ""

    @property
    def moment(self) -> tuple[int, int, int, Phase, str]:
        """Facts happen in this order, on every target."""
        return self.turn, self.step, self.leg, self.phase, self.node


class Trace:
    """A listener. It is also told of each attempt at a call, and of each stop."""

    def __init__(self, scenario: Scenario, target: str, secrets: Secrets) -> None:
        #: Those of all the scenario's runs, on every target.
        self.secrets = secrets
        self.target, self.ignore = target, scenario.ignore
        self._has_turns = len(scenario.runs) > 1
        #: The flow as the target has it.
        self.graph = scenario.flow
        #: Whether it ran as it is deployed, and not under a runner.
        self.is_native = False
        self.events = 0
        #: Each value is exact JSON, as text.
        self.facts: dict[Fact, list[str]] = defaultdict(list)
        #: By fact and text: the value itself, and what stands for it if its state hides it.
        self._values: dict[tuple[Fact, str], tuple[Any, Any]] = {}
        #: How each turn ended.
        self.results: list[FlowResult[Any]] = []
        #: Calls that could not be answered, and mistakes in the scenario.
        self.findings: list[Finding] = []
        #: What is wrong with each answer that was not used.
        self.leftovers: list[str] = []
        #: The latest failure of the flow, and an error of the target itself.
        self.error: FlowError | None = None
        self.crash: BaseException | None = None
        self.coverage = Coverage(scenario.flow)
        self.seconds = 0.0
        self.turn, self.step, self._leg = 0, 1, 0
        #: Calls that are replayed as a whole. What they do inside happens on one target alone.
        self.opaque: set[str] = set()
        self._writers: dict[str, set[str]] = defaultdict(set)

    def begin_turn(self) -> None:
        self.turn, self.step, self._leg = self.turn + 1, 1, 0
        self.opaque.clear()
        self._writers.clear()

    def numbered(self, turn: int) -> int | None:
        return turn if self._has_turns else None

    def report(self, kind: Kind, message: str, **details: Any) -> Finding:
        """Notes a finding at the current step."""
        details = {"turn": self.numbered(self.turn), "step": self.step} | details
        self.findings.append(finding := Finding(kind, message, **details))
        return finding

    def seen(self, fact: Fact) -> list[str]:
        return sorted(self.facts.get(fact, ()))

    def readable(self, fact: Fact) -> list[Json]:
        """What was seen, for people."""
        public = ((text, self._public(fact, text)) for text in self.seen(fact))
        return [
            readable(json.loads(text), self.secrets) if form is _WHOLE else form
            for text, form in public
        ]

    def conceals(self, fact: Fact) -> bool:
        """Whether a model excludes or serializes any part of what was seen."""
        return any(self._public(fact, text) is not _WHOLE for text in self.seen(fact))

    def _public(self, fact: Fact, text: str) -> Any:
        value, public = self._values[fact, text]
        form = shown(value if public is _WHOLE else public)
        if form == plain(value):
            return _WHOLE
        return without(self.secrets.redact_within(form), self.ignore, (fact.field,))

    def hides(self, id: str) -> bool:
        opaque = self.opaque
        return bool(opaque) and any(id[:n] in opaque for n, sign in enumerate(id) if sign in ":/")

    def note(
        self,
        phase: Phase,
        subject: str,
        value: Any,
        path: str = "",
        field: str = "",
        id: str = "",
        public: Any = _WHOLE,
    ) -> None:
        if field and is_ignored([field], self.ignore):
            return
        data = without(exact(value, self.graph.schema.codec), self.ignore, (field,))
        node = path.partition("/")[0].partition("[")[0].partition(",")[0]
        fact = Fact(self.turn, self.step, self._leg, phase, node, path, subject, field, stem(id))
        self.facts[fact].append(text := _canonical(data))
        self._values[fact, text] = value, public

    def __call__(self, event: Event) -> None:
        self.events += 1
        self.coverage(event)
        data, id = event.data, event.id or ""
        if event.secrets:
            self.secrets.take_from(event.secrets)
        if self.hides(id):
            return

        def note(subject: str, value: Any, field: str = "", public: Any = _WHOLE) -> None:
            self.note(Phase.NODES, subject, value, event.path, field, id, public)

        match event.type:
            case "node.started":
                note("whether and how often the node runs", "runs")
            case "tool.started":
                note(f"the calls of {event.tool!r}", data)
            case "tool.failed":
                note(f"the errors of {event.tool!r}", self._error("failed", event.error))
            case "node.failed":
                note("the node's error", self._error(data, event.error))
            case "node.finished":
                public = _by_field((event.public_data or data)["writes"])
                for field, values in _by_field(data["writes"]).items():
                    written = [_unwrapped(values), _unwrapped(public.get(field, MASK))]
                    if event.path == event.node:
                        self._writers[field].add(event.path)
                        if self.graph.merges[field].kind in ("append", "keyed", "sum"):
                            written = [*map(_unwrapped, written)]  # the kernel has made lists
                    note("what the node writes", written[0], field, written[1])
                note("where the node leads", ["END" if to == END else to for to in data["to"]])
            case "step.merged" if not event.path:
                for field, change in data["changes"].items():
                    writers = ", ".join(sorted(self._writers[field]))
                    form = (event.public_data or data)["changes"].get(field, MASK)
                    self.note(Phase.MERGE, "how the writes merge", change, writers, field, "", form)
                self.note(Phase.NEXT, "the nodes that are pending", data["next"])
                self._writers.clear()
                self.step, self._leg = self.step + 1, 0

    def stopped(self, result: FlowResult[Any]) -> None:
        for request in result.pending:
            own_gate = request.kind == "node" and request.path == request.node
            phase, path = Phase.GATES if own_gate else Phase.NODES, request.path
            asked = request.question or f"approval of {request.tool}"
            self.note(phase, "what is asked", asked, path, id=request.id)
            if request.payload is not None:
                self.note(phase, "the request's payload", request.payload, path, id=request.id)
        phase, error = Phase.STOP, result.error
        if result.status == "done":
            phase, self._leg = Phase.END, sys.maxsize  # after whatever another target still does
        self.note(
            phase, "how the run stops", f"{result.status} after {counted(result.steps, 'step')}"
        )
        if error:
            self.note(phase, "the run's error", self._error(error.kind, error.message), error.path)
        if result.reason:
            self.note(phase, "why the run is denied", result.reason)
        visits = ", ".join(f"{node}: {count}" for node, count in sorted(result.visits.items()))
        self.note(phase, "the visits", visits)
        state = dict(result.state)
        public = shown_fields(self.graph.schema, state, state)
        for field, value in state.items():
            self.note(phase, "the state", value, field=field, public=public.get(field, MASK))
        self._leg += 1

    def _error(self, kind: object, message: object) -> str:
        return str(kind) if ERROR_MESSAGES in self.ignore else f"{kind}: {message}"


def _unwrapped(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _by_field(updates: list[dict[str, Any]]) -> dict[str, list[Any]]:
    written = defaultdict(list)
    for update in updates:
        for field, value in update.items():
            written[field].append({"reset to": value.value} if type(value) is Reset else value)
    return written
