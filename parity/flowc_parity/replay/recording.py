"""The calls, generated defaults and answers of a scenario's runs, in memory and as a file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, ValidationError

from flowc.errors import UsageError, explain
from flowc.parsing import parse_json
from flowc.state.codec import Json
from flowc.state.secrets import Secrets
from flowc_parity.compare.values import masked, pretty, readable

Ending = Literal["returns", "raises", "pauses", "canceled"]
Outcome = Annotated[dict[Ending, Json], Field(min_length=1, max_length=1)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class RecordedCall(_Part):
    tool: str
    #: Which of its node's parallel branches made it. A file has it only for `racing_calls`.
    branch: str = ""
    args: dict[str, Json] = {}
    #: How each attempt ended.
    outcomes: list[Outcome] = Field(min_length=1)
    #: False if the scenario itself says how the call ends, so that the file need not.
    saved: bool = Field(default=True, exclude=True)
    #: The real exception of an attempt, with its attributes as it was raised. A file holds less.
    _errors: dict[int, tuple[Exception, dict[str, Any]]] = PrivateAttr(default_factory=dict)

    def keep_error(self, error: Exception) -> None:
        self._errors[len(self.outcomes) - 1] = (error, _attributes(vars(error)))

    def real_error(self, attempt: int) -> Exception | None:
        if attempt not in self._errors:
            return None
        error, attributes = self._errors[attempt]
        error.__dict__ = _attributes(attributes)
        return error.with_traceback(None)


def _attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """A copy, as a run adds notes to the errors that pass through it."""
    return {k: list(v) if k == "__notes__" else v for k, v in attributes.items()}


class RecordedRun(_Part):
    run_id: str | None = None
    #: What default factories made, by the id of the sub-flow ("" for the run's own state).
    defaults: dict[str, dict[str, Json]] = {}
    calls: dict[str, RecordedCall] = {}
    answers: dict[str, dict[str, Json]] = {}
    #: What the executor's approval port said. None left the request open.
    decisions: dict[str, Json] = {}

    def racing_calls(self) -> dict[tuple[str, str], list[str]]:
        """The ids of equal calls that several branches made, by their common part and branch."""
        equal: dict[str, dict[str, list[str]]] = {}
        for id in sorted(self.calls, key=lambda id: (len(id), id)):
            branches = equal.setdefault(id.rpartition("-")[0], {})
            branches.setdefault(self.calls[id].branch, []).append(id)
        return {
            (stem, branch): ids
            for stem, branches in equal.items()
            for branch, ids in branches.items()
            if len(branches) > 1
        }


class Recording(_Part):
    #: In version 1, a model was told less of its tools: no defaults, and fewer descriptions.
    version: Literal[1, 2] = 2
    flow: str
    turns: list[RecordedRun] = []

    @classmethod
    def read(cls, file: Path, flow: str) -> Recording:
        try:
            recording = cls.model_validate(_joined(parse_json(file.read_bytes(), str(file))))
        except ValidationError as error:
            raise UsageError(
                f"{file} is not a recording: {explain(error)}. Record it again with --record."
            ) from None
        if recording.flow != flow:
            raise UsageError(f"{file} is a recording of flow {recording.flow!r}, not of {flow!r}.")
        return recording

    def write(self, file: Path) -> None:
        data = {"version": self.version, **self.model_dump(exclude_defaults=True)}
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{file.name}.partial")
        draft.write_text(pretty(_split(data)) + "\n", encoding="utf-8", newline="\n")
        draft.replace(file)

    def to_keep(self, secrets: Secrets) -> Recording:
        """What a file holds: no secrets and no stubbed calls, and all in the order of the ids."""
        hidden, untyped = partial(masked, secrets=secrets), partial(readable, secrets=secrets)
        turns = [
            RecordedRun(
                run_id=run.run_id,
                defaults={id: hidden(run.defaults[id]) for id in sorted(run.defaults)},
                calls={
                    id: RecordedCall(
                        tool=call.tool,
                        branch=call.branch if id in racing else "",
                        args=untyped(call.args),
                        outcomes=hidden(call.outcomes),
                    )
                    for id, call in sorted(run.calls.items())
                    if call.saved
                },
                answers={id: untyped(run.answers[id]) for id in sorted(run.answers)},
                decisions={id: hidden(run.decisions[id]) for id in sorted(run.decisions)},
            )
            for run in self.turns
            for racing in [{id for ids in run.racing_calls().values() for id in ids}]
        ]
        return Recording(flow=self.flow, turns=turns)

    def lean(self) -> Recording:
        """Without the run ids and generated texts that no call mentions. They change each time."""
        mentions = json.dumps([[c.args for c in run.calls.values()] for run in self.turns])

        def matters(value: Json) -> bool:
            return not isinstance(value, str) or json.dumps(value)[1:-1] in mentions

        turns = [run.model_copy() for run in self.turns]
        for run in turns:
            run.run_id = run.run_id if matters(run.run_id) else None
            run.defaults = {
                id: kept
                for id, fields in run.defaults.items()
                if (kept := {name: value for name, value in fields.items() if matters(value)})
            }
        return Recording(flow=self.flow, turns=turns)


def check_replaceable(file: Path) -> None:
    """Even a broken recording may be recorded again, but no other file is overwritten."""
    if file.exists() and not re.search(rb'"version": *\d+,\s*"flow"', file.read_bytes()[:200]):
        raise UsageError(f"{file} is not a recording, so it is not replaced. Give another file.")


def _split(data: Json) -> Json:
    """Text of several lines becomes a list of them, so that a prompt diffs line by line."""
    if isinstance(data, str) and "\n" in data.rstrip("\n"):
        return {"$": "lines", "v": data.split("\n")}
    return _each(data, _split)


def _joined(data: Json) -> Json:
    match data:
        case {"$": "lines", "v": list(lines)}:
            return "\n".join(map(str, lines))
    return _each(data, _joined)


def _each(data: Json, change: Callable[[Json], Json]) -> Json:
    if isinstance(data, dict):
        return {name: change(item) for name, item in data.items()}
    return list(map(change, data)) if isinstance(data, list) else data
