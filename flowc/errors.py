"""Every error that flowc raises, under one root."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from pydantic import ValidationError

ErrorKind = Literal[
    "node",
    "timeout",
    "invalid_update",
    "merge_conflict",
    "route",
    "loop_limit",
    "step_limit",
    "replay",
]


class FlowcError(Exception):
    """The root of flowc's errors."""

    #: Retries skip any error, flowc's or not, whose `retryable` is false.
    retryable = True


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake in a flow's definition."""

    code: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    node: str | None = None

    def __str__(self) -> str:
        place = "".join(f"{part}:" for part in (self.file, self.line) if part)
        return f"{place} [{self.code}] {self.message} {self.fix}".strip()


class FlowDefinitionError(FlowcError):
    """A flow breaks the rules. `problems` lists every mistake."""

    def __init__(self, flow: str, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        count = f"{len(problems)} problem{'s' if len(problems) != 1 else ''}"
        super().__init__("\n  ".join([f"Flow {flow!r} has {count}:", *map(str, problems)]))


class UsageError(FlowcError, ValueError):
    """flowc was asked for something that it cannot do as asked."""


class InputError(UsageError):
    """A run's input does not fit the state model."""


class ResumeError(UsageError):
    """A resume was refused. The run is as it was."""


class UnknownRun(ResumeError):
    """The store has no run with that id."""


class ThreadBusy(UsageError):
    """A thread has an unfinished run."""


class MissingExtra(FlowcError):
    """A feature needs packages that are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        self.extra = extra
        super().__init__(
            f"{feature} needs the {extra!r} extra. Install flowc again as 'flowc[{extra}]'."
        )


class StoreError(FlowcError):
    """The store cannot be read or written."""

    retryable = False


class LogGap(StoreError):
    """A part of a run's stored log is missing, so its state is unknown."""


class MissingKey(StoreError):
    """Stored secrets cannot be sealed or opened with the keys at hand."""


class FlowError(FlowcError):
    """A run failed. `result` holds what had merged, and the run can be resumed."""

    def __init__(self, kind: ErrorKind, node: str | None, message: str, path: str = "") -> None:
        self.kind = kind
        self.node = node
        self.message = message
        #: The failed node's place inside sub-flows and Maps, such as "research[2]/search".
        self.path = path or node or ""
        self.result: Any = None
        self.retryable = kind != "replay"
        where = f"Node {self.path!r}" if self.path else "The run"
        super().__init__(f"{where} failed ({kind}): {message}")


class ReadOnlyError(FlowcError, TypeError):
    """Code tried to change the state in place."""


class Unstorable(FlowcError, TypeError):
    """A value would not come back from a pause as it is."""

    retryable = False


class UnusableResult(Unstorable):
    """A tool has run, or may have, and its result cannot be given to the node."""

    def __init__(self, call_id: str, cause: str) -> None:
        self.call_id = call_id
        super().__init__(
            f"The result of the call {call_id} cannot be used. {cause} The tool does not run "
            f"again unless you resume with rerun=[{call_id!r}] (--rerun {call_id})."
        )


class InvalidUpdate(FlowcError, ValueError):
    """A write does not fit the state model. `nodes` are the writers, the one to blame last."""

    def __init__(self, message: str, nodes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.nodes = tuple(nodes)


class MergeConflict(InvalidUpdate):
    """Two writes to one field cannot both be kept."""


class ReplayError(FlowcError):
    """A node that ran again did not repeat what its journal holds."""

    retryable = False


class TimedOut(FlowcError, TimeoutError):
    """A node or a tool ran past its timeout."""


class InvalidArguments(FlowcError, ValueError):
    """A tool's arguments do not fit its type hints."""


class CallLimitExceeded(FlowcError):
    """A run guard refused a call."""

    retryable = False


class ApprovalPending(FlowcError):
    """Raised by an approval port to leave a request unanswered, which pauses the run."""

    retryable = False


class ApprovalDenied(FlowcError):
    """A request was denied. Uncaught, this ends the run as `denied`."""

    retryable = False

    def __init__(self, subject: str, reason: str = "", *, gate: bool = False) -> None:
        super().__init__(f"{subject} was denied" + (f": {reason}" if reason else "."))
        self.reason = reason
        self.gate = gate


def a_type(value: object) -> str:
    """What kind of thing a value is, as in "an int"."""
    name = type(value).__qualname__.rpartition(".")[2]
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def did_you_mean(name: object, options: Iterable[str]) -> str:
    """The fix for an unknown name: the closest known one, or else a few of them."""
    import difflib

    known = sorted(options)
    if close := difflib.get_close_matches(str(name), known, n=1):
        return f"Did you mean {close[0]!r}?"
    shown = ", ".join(map(repr, known[:12])) + (", ..." if len(known) > 12 else "")
    return f"Use one of: {shown}." if known else "There are none."


def explain(error: ValidationError, *prefix: str) -> str:
    """A validation error on one line, without the values, which may be secret."""
    found = error.errors(include_url=False)
    lines = []
    for problem in found[:5]:
        place = ".".join(map(str, (*prefix, *problem["loc"])))
        wrong_type = problem["type"].endswith(("_type", "_parsing"))
        got = f" (got {type(problem['input']).__name__})" if wrong_type else ""
        if problem["type"].startswith("date") and problem["type"].endswith("_parsing"):
            got += ". Write it as 2026-01-31, or 2026-01-31T09:30:00Z"
        if inspect.iscoroutine(problem["input"]):
            got += ". Is an `await` missing?"
        lines.append(f"{place}: {problem['msg']}{got}".removeprefix(": "))
    return "; ".join(lines) + (f"; and {len(found) - 5} more" if len(found) > 5 else "")


def why_refused(error: Exception) -> str:
    """What a failed validation says. pydantic lets a validator's other errors through."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        return explain(error)
    is_worded = isinstance(error, ValueError | FlowcError)
    return str(error) if is_worded else f"{type(error).__name__}: {error}"
