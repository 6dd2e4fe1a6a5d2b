"""What a flow declares: the fields that callers set and get, and its deps."""

from dataclasses import dataclass
from typing import Any

from flowc import Approve, Call, Flow, InputError, SubFlow
from flowc_parity.canonical.expected import Refused, done, failed, gate, paused
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Resume, Run, case


def declaring(flow: Flow[Any], inputs: str, outputs: str) -> Flow[Any]:
    flow.inputs, flow.outputs = inputs.split(), outputs.split()
    return flow


def doubling(kit: Kit) -> Flow[Any]:
    def double(s: Any) -> Any:
        return {"n": 0, "items": [2 * s.n, s.total], "total": 1}

    return declaring(kit.flow("child: double -> END", double=double), "n", "items total text")


@case(
    Run({"n": 2, "total": 7}),
    Refused(InputError, says="'total' is not an input"),
    Run({"n": 2}),
    paused("a", gate("f:b:1"), n=2, out=["noted"]),
    Resume(Approve()),
    done("a | b", n=2, out=["noted"], text="noted 2"),
)
def a_caller_sets_only_inputs_and_the_state_stays_whole(kit: Kit) -> Flow[Any]:
    b = node(lambda s: {"text": f"{s.out[0]} {s.n}"}, pause=True)
    return declaring(kit.flow("a -> b -> END", a={"out": "noted"}, b=b), "n", "text")


@case(
    Run({"n": 2, "total": 7, "text": "old"}),
    done("(sub)", n=2, items=[4, 0], total=8, also="double"),
)
def a_subflow_gets_its_inputs_and_gives_its_outputs(kit: Kit) -> Flow[Any]:
    return kit.flow("sub -> END", sub=SubFlow(doubling(kit)))


@case(done("(sub)", out=[{"text": "", "total": 1, "items": [6, 0]}], also="double"))
def a_subflow_as_a_tool_returns_its_outputs(kit: Kit) -> Flow[Any]:
    return kit.flow("sub -> END", sub=Call(SubFlow(doubling(kit)), args={"n": 3}, into="out"))


@case(failed("", "node", "sub", says="'total' is not an input"))
def a_parent_cannot_set_more_than_a_subflows_inputs(kit: Kit) -> Flow[Any]:
    return kit.flow("sub -> END", sub=SubFlow(doubling(kit), input=lambda s: {"total": 2}))


@dataclass
class Settings:
    rate: int = 3


@case(done("a", n=3))
def deps_start_from_the_defaults_of_their_type(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a -> END", a=lambda s, ctx: {"n": ctx.deps.rate})
    flow.deps_type = Settings
    return flow


@case(done("a", n=5))
def deps_that_are_a_dict_become_their_type(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a -> END", a=lambda s, ctx: {"n": ctx.deps.rate})
    flow.deps_type, kit.options["deps"] = Settings, {"rate": "5"}
    return flow
