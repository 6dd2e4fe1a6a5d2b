"""Sub-flows, up to one inside a Map inside another."""

import html
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from flowc import END, Answer, Approve, Context, Deny, Flow, Map, Merge, SubFlow
from flowc_parity.canonical.expected import canceled, denied, done, failed, gate, paused, question
from flowc_parity.canonical.kit import Kit, Logged, node, until
from flowc_parity.canonical.script import Resume, Run, case


def as_node(child: Flow[Any]) -> SubFlow:
    return SubFlow(
        child, input=lambda s: {"n": s.n}, output=lambda s: {"out": [s.log], "total": s.n}
    )


@case(Run({"n": 1}), done("a | (sub) | z", n=1, total=2, out=[["k", "l"]], also="k l"))
def subflow_has_its_own_state(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: k -> l -> END", k=lambda s: {"n": s.n + 1})
    return kit.flow("a -> sub -> z -> END", sub=as_node(child))


@case(done("a | (sub)", log=["a", "k"], also="k"))
def a_shared_list_gets_no_duplicates(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: k -> END")
    return kit.flow(
        "a -> sub -> END", sub=SubFlow(child, input=lambda s: {}, output=lambda s: {"log": s.log})
    )


@case(done("a | slow (sub)", out=[["k", "l"]], also="k l"))
def a_child_advances_by_itself(kit: Kit) -> Flow[Any]:
    async def slow(s: Any) -> Any:
        await until(lambda: kit.ran["l"])

    return kit.flow(
        "a -> slow sub -> END", slow=slow, sub=as_node(kit.flow("child: k -> l -> END"))
    )


@case(done("a | (x) (y)", out=[["k", "l"]] * 2, also="k*2 l*2"), concurrency=1)
def a_waiting_parent_holds_no_slot(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: k -> l -> END")
    return kit.flow("a -> x y -> END", x=as_node(child), y=as_node(child))


@case(
    Run({"n": 2}),
    done("a | (sub) | z", n=2, total=2, out=[["k"] * 3], also="k*3"),
    Run({"n": 3}),
    failed("a", "step_limit", "sub", n=3, also="k*3"),
    max_steps=3,
)
def a_child_has_the_parents_step_limit(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: k")
    child.route("k", lambda s: "k", ["k", END], max_loops=lambda s: s.n, on_exhausted=END)
    return kit.flow("a -> sub -> z -> END", sub=as_node(child))


@case(
    paused("", gate("f:sub:1/child:k:1")),
    Resume(Approve(edit={"n": 5})),
    paused("(sub)", gate("f:sub:2/child:k:1"), total=5, out=[["k"]], also="k"),
    Resume(Deny()),
    denied("(sub)", total=5, out=[["k"]], also="k"),
)
def a_subflow_in_a_loop_starts_afresh(kit: Kit) -> Flow[Any]:
    flow = kit.flow("sub", sub=as_node(kit.flow("child: k -> END", k=node(pause=True))))
    flow.route("sub", lambda s: "sub", ["sub", END], max_loops=3)
    return flow


@case(failed("", "merge_conflict", "sub/l", also="j k l"))
def a_childs_error_keeps_its_kind(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "sub -> END", sub=as_node(kit.flow("child: j -> k l -> END", k={"n": 1}, l={"n": 2}))
    )


@case(done("a", n=2, also="k"))
def subflow_as_a_tool(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: k -> END", k=lambda s: {"n": s.n + 1})
    bump = SubFlow(child, output=lambda s: s.n)

    async def a(s: Any, ctx: Context) -> Any:
        return {"n": await ctx.call(bump, n=1)}

    return kit.flow("a -> END", a=a)


def nested(kit: Kit, middle: Any) -> Flow[Any]:
    """Three items, one at a time. Each calls a tool in `k`, and the second then does `middle`."""
    t = kit.tool("t")

    async def k(s: Any, ctx: Context) -> Any:
        return {"total": await ctx.call(t, n=s.n)}

    async def second(s: Any, ctx: Context) -> Any:
        return await middle(ctx) if s.n == 2 else None

    inner = kit.flow("inner: k -> mid -> END", k=k, mid=second)
    each = SubFlow(inner, input=lambda n: {"n": n}, output=lambda s: s.total)
    outer = kit.flow(
        "outer: o -> m -> END", m=Map(lambda s: [1, 2, 3], each, into="items", concurrency=1)
    )
    return kit.flow("a -> sub -> z -> END", sub=SubFlow(outer, output=lambda s: {"items": s.items}))


ALL_ITEMS = "o k*3 mid*3 t(1) t(2) t(3)"
NESTED_DONE = done("a | (sub) | z", items=[10, 20, 30], also=f"{ALL_ITEMS} mid")


@case(
    paused("a", question("f:sub:1/outer:m:1:1/inner:mid:1", "Add?"), also=ALL_ITEMS),
    Resume(Answer(0)),
    NESTED_DONE,
)
def nested_pause(kit: Kit) -> Flow[Any]:
    async def ask(ctx: Context) -> Any:
        return {"total": await ctx.ask("Add?", int)}

    return nested(kit, ask)


@case(failed("a", "node", "sub/m[1]/mid", also=ALL_ITEMS), Resume(), NESTED_DONE)
def nested_failure(kit: Kit) -> Flow[Any]:
    async def fail(ctx: Context) -> None:
        kit.failing("mid", 2)(None)

    return nested(kit, fail)


@case(Run(stop="cancel"), canceled("a", also="o k*2 mid*2 t(1) t(2)"), Resume(), NESTED_DONE)
def nested_cancellation(kit: Kit) -> Flow[Any]:
    return nested(kit, lambda ctx: kit.hang())


@case(Run(stop="kill"), Resume(), NESTED_DONE)
def nested_kill(kit: Kit) -> Flow[Any]:
    return nested(kit, lambda ctx: kit.hang())


@case(failed("", "invalid_update", "sub", also="k"))
def a_subflows_output_is_validated(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: k -> END")
    return kit.flow("sub -> END", sub=SubFlow(child, output=lambda s: {"n": "many"}))


class Escaped(Logged):
    text: str = ""

    @field_validator("text")
    @classmethod
    def escape(cls, text: str) -> str:
        return text.replace("&", "&amp;")


class AlsoEscaped(Escaped):
    n: int = 0


@case(Run({"text": "&"}), done("(sub)", text="a&amp;b", log=["&amp;"], also="x"))
def a_validator_runs_once_on_the_way_through_a_subflow(kit: Kit) -> Flow[Any]:
    child = kit.flow("child: x -> END", AlsoEscaped, x=lambda s: {"text": "a&b", "log": s.text})
    return kit.flow("sub -> END", Escaped, sub=SubFlow(child))


Html = Annotated[str, AfterValidator(html.escape)]


class Page(Logged):
    text: Html = ""
    items: Annotated[list[Html], Merge.append] = []


class ShortPage(Logged):
    text: Annotated[Html, Field(max_length=20)] = ""
    items: Annotated[list[Html], Merge.append, Field(max_length=5)] = []


def adding_to_a_page(kit: Kit) -> SubFlow:
    def x(s: Any) -> Any:
        return {"text": "<", "items": ">", "log": [s.text, *s.items]}

    return SubFlow(kit.flow("child: x -> END", ShortPage, x=x))


@case(
    Run({"text": "&", "items": ["&"]}),
    done("(sub)", text="&lt;", items=["&amp;", "&gt;"], log=["&amp;", "&amp;"], also="x"),
    Run({"text": "&&&&&"}),
    failed("", "node", "sub", text=5 * "&amp;", says="at most 20"),
)
def a_validator_runs_once_though_the_subflow_has_further_checks(kit: Kit) -> Flow[Any]:
    return kit.flow("sub -> END", Page, sub=adding_to_a_page(kit))


@case(done("a", log=["&amp;", "&amp;"], also="x"))
def a_validator_runs_once_on_the_arguments_of_a_subflow(kit: Kit) -> Flow[Any]:
    child = adding_to_a_page(kit)

    async def a(s: Any, ctx: Context) -> Any:
        return {"log": (await ctx.call(child, text="&", items=["&"])).log}

    return kit.flow("a -> END", a=a)
