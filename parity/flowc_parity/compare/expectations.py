"""Holds a run to the result that its scenario expects, as targets can agree on a wrong one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from flowc.errors import did_you_mean
from flowc.kernel.result import FlowResult
from flowc.state.codec import Json, plain
from flowc.state.secrets import MASK
from flowc.state.shown import shown, shown_fields
from flowc_parity.compare.findings import Finding
from flowc_parity.compare.trace import Phase, Trace
from flowc_parity.compare.values import clipped, masked, pretty, short_diff, without
from flowc_parity.scenarios.scenario import Ending, Expect

_NEVER_RAN = ("denied", "refused", "invalid")


def unmet(expect: Expect, turn: int, trace: Trace) -> Iterator[Finding]:
    result = trace.results[turn - 1]

    def finding(message: str, **details: Any) -> Finding:
        return Finding("expectation", message, turn=trace.numbered(turn), **details)

    if wrong := _wrong_ending(expect, result):
        node = result.error.path if result.error else next((r.path for r in result.pending), None)
        step = None if result.status == "done" else result.steps + 1
        yield finding(wrong, step=step, node=node or None)
        return
    state, nodes = dict(result.state), trace.coverage.graph.nodes
    public = shown_fields(trace.graph.schema, state, state)
    for field in expect.state | expect.contains:
        if field not in state:
            yield finding(f"The state has no field {field!r}. {did_you_mean(field, state)}")
        elif diff := _wrong_value(expect, field, state[field], trace):
            if (form := shown(public.get(field, MASK))) != plain(state[field]):
                diff = f"Its model shows it only as:\n{clipped(_text(form, trace), 600)}"
            merges = (f for f in reversed(trace.facts) if f.phase == Phase.MERGE)
            last = next((f for f in merges if (f.turn, f.field) == (turn, field)), None)
            where = {"step": last.step, "node": last.path or None} if last else {}
            said = "The value, last written here," if last else "The value, which no node wrote,"
            yield finding(f"{said} is not as expected.", field=field, diff=diff, **where)
    if expect.outputs:
        from flowc.canvas import canvas_outputs

        outputs = plain(canvas_outputs(result, masked=True))
        for name, wanted in expect.outputs.items():
            if diff := _difference(wanted, outputs.get(name), name, trace):
                yield finding("The output is not as expected.", field=name, diff=diff)
    for node, count in expect.visits.items():
        if node not in nodes:
            yield finding(f"The flow has no node {node!r}. {did_you_mean(node, nodes)}")
        elif (visits := result.visits.get(node, 0)) != count:
            yield finding(f"Its visits are {visits}, and not {count}.", node=node)
    if expect.steps not in (None, result.steps):
        yield finding(f"The run's steps are {result.steps}, and not {expect.steps}.")
    calls = Counter(entry.tool for entry in result.ledger if entry.outcome not in _NEVER_RAN)
    calls["model"] += sum(count for tool, count in calls.items() if tool.startswith("model."))
    for tool, count in expect.calls.items():
        if calls[tool] != count:
            yield finding(f"The calls of {tool!r} are {calls[tool]}, and not {count}.")


def _wrong_ending(expect: Expect, result: FlowResult[Any]) -> str | None:
    implied: Ending = "failed" if expect.error else "paused" if expect.pending else "done"
    statuses, error = expect.status or [implied], result.error
    failed = error and f"The run failed ({error.kind}): {error.message}"
    if result.status not in statuses:
        if result.status == "paused":
            return "The run paused, and nothing answers it. Give `answers`, or expect `pending`."
        return failed or f"The run is {result.status}, and not {' or '.join(statuses)}."
    if (wanted := expect.error) and not (
        error
        and wanted.kind in (None, error.kind)
        and wanted.node in (None, error.node, error.path)
        and (wanted.message or "") in error.message
    ):
        return (
            f"{failed or 'The run did not fail.'} Expected: {wanted.model_dump(exclude_none=True)}"
        )
    waiting = sorted(str(request.node) for request in result.pending)
    if expect.pending is not None and waiting != sorted(expect.pending):
        return f"The run waits at {waiting}, and not at {sorted(expect.pending)}."
    return None


def _difference(wanted: Any, value: Any, field: str, trace: Trace) -> str:
    wanted = _with_decimals(wanted, value)
    wanted, value = (without(plain(data), trace.ignore, (field,)) for data in (wanted, value))
    if _same(wanted, value):
        return ""
    return short_diff(("expected", "got"), _text(wanted, trace), _text(value, trace))


def _wrong_value(expect: Expect, field: str, value: Any, trace: Trace) -> str:
    if field in expect.state and (diff := _difference(expect.state[field], value, field, trace)):
        return diff
    items = value if isinstance(value, list | tuple) else ()
    wanted = [_like_any(part, items) for part in expect.contains.get(field, ())]
    value, *parts = without(plain([value, *wanted]), trace.ignore, (field,))
    for part in parts:
        if isinstance(value, str):
            found = str(part) in value
        else:
            found = isinstance(value, list | dict) and any(_same(part, item) for item in value)
        if not found:
            return f"It does not contain {_text(part, trace)}:\n{clipped(_text(value, trace), 600)}"
    return ""


def _like_any(wanted: Any, items: Sequence[Any]) -> Any:
    """`wanted` with its numbers as the item that it stands for has them, if there is one."""
    forms = ((_with_decimals(wanted, item), item) for item in items)
    return next((form for form, item in forms if _same(plain(form), plain(item))), wanted)


def _with_decimals(wanted: Any, value: Any) -> Any:
    """A `Decimal` is text in JSON, and a number to whoever writes what it should be."""
    if isinstance(value, Decimal) and type(wanted) in (int, float, Decimal):
        return value if Decimal(str(wanted)) == value else wanted
    if isinstance(wanted, Decimal) and isinstance(value, int | float):
        return float(wanted)
    if isinstance(wanted, list) and isinstance(value, list | tuple) and len(wanted) == len(value):
        return list(map(_with_decimals, wanted, value))
    if isinstance(wanted, dict):
        fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        return {name: _with_decimals(item, fields.get(name)) for name, item in wanted.items()}
    return wanted


def _same(left: Json, right: Json) -> bool:
    """Equal, as people write values: 1 is 1.0, but it is not true."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[k], right[k]) for k in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def _text(data: Json, trace: Trace) -> str:
    return pretty(masked(data, trace.secrets), sort_keys=True)
