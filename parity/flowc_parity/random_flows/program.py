"""Writes a trial as a Python program, with the interpreter's results as literals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from flowc_parity.random_flows.interpreter import Interpreter
from flowc_parity.random_flows.spec import END, Children, FlowSpec, Items, NodeSpec, Trial, Work

_PROGRAM = """\
import asyncio

from flowc import END, Flow, Map, SubFlow
from flowc_parity.random_flows.live import State, body, items, pick, play, summary

{flows}

# The replies for each turn, and what the rules say must hold after it.
TURNS = [
{turns}]


async def check():
    return await play(f, {target!r}, TURNS, {options})


if __name__ == "__main__":
    raise SystemExit("\\n".join(asyncio.run(check())) or None)
"""


def program(trial: Trial, target: str, runner: bool) -> str:
    turns = ""
    for replies, facts in Interpreter(trial).turns():
        lines = "".join(f"        {name!r}: {value!r},\n" for name, value in facts.items())
        turns += f"    ({replies!r}, {{\n{lines}    }}),\n"
    options = _keywords(
        max_steps=trial.max_steps,
        concurrency=trial.concurrency,
        shuffle=trial.shuffle,
        stored=trial.stored,
        runner=runner,
    )
    flows = "\n".join(_flow(trial.flow))
    return _PROGRAM.format(flows=flows, turns=turns, target=target, options=", ".join(options))


def _keywords(**values: Any) -> list[str]:
    return [f"{name}={value!r}" for name, value in values.items() if value]


def _name(name: str) -> str:
    return name if name == END else repr(name)


def _names(names: Iterable[str]) -> str:
    return f"[{', '.join(map(_name, names))}]"


def _flow(flow: FlowSpec) -> Iterator[str]:
    for node in flow.nodes:
        child = node.action.flow if isinstance(node.action, Children) else node.action
        if isinstance(child, FlowSpec):
            yield from [*_flow(child), ""]
    yield f"{flow.name} = Flow({flow.name!r}, State)"
    for node in flow.nodes:
        repeat = not node.join and sum(node.name in other.to for other in flow.nodes) > 1
        arguments = [repr(node.name), *_action(node), *_keywords(repeat=repeat)]
        arguments += [f"retries={node.retries}, backoff=0"] if node.retries else []
        arguments += ["pause=lambda s: s.total"] if node.gate else []
        yield f"{flow.name}.{'join' if node.join else 'node'}({', '.join(arguments)})"
    for node in flow.nodes:
        yield f"{flow.name}.{_exit(node)}"


def _action(node: NodeSpec) -> Iterator[str]:
    match node.action:
        case Work() as work:
            yield f"body({', '.join(_keywords(**vars(work)))})"
        case Items(works, collect_errors):
            each = ", ".join(f"dict({', '.join(_keywords(**vars(work)))})" for work in works)
            errors = ", errors_into='errors'" if collect_errors else ""
            yield f"Map(lambda s: range({len(works)}), items({each}), into='log'{errors})"
        case FlowSpec(name):
            output = "lambda s: {'log': summary(s), 'total': 1}"
            yield f"SubFlow({name}, input=lambda s: {{'total': s.total}}, output={output})"
        case Children(flow, count):
            worker = f"SubFlow({flow.name}, input=lambda i: {{'total': i}}, output=summary)"
            yield f"Map(lambda s: range({count}), {worker}, into='log')"


def _exit(node: NodeSpec) -> str:
    if (route := node.route) is None:
        return f"edge({node.name!r}, {_names(node.to)})"
    picks = ", ".join(_names(pick) if route.many else _name(pick[0]) for pick in route.picks)
    arguments = [repr(node.name), f"pick({picks})", _names(node.to), *_keywords(many=route.many)]
    if route.loop:
        arguments.append(f"max_loops={route.max_loops}, loop={_names(route.loop)}")
    if route.on_exhausted:
        arguments.append(f"on_exhausted={_name(route.on_exhausted)}")
    return f"route({', '.join(arguments)})"
