"""Questions, and partial answers."""

import asyncio
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel

from flowc import END, Answer, Approve, Call, Context, Flow, Map
from flowc_parity.canonical.expected import Refused, approval, done, failed, gate, paused, question
from flowc_parity.canonical.kit import Kit, node
from flowc_parity.canonical.script import Resume, case


class Contact(BaseModel):
    name: str
    age: int


def asking(text: str, type: Any = str) -> Any:
    async def body(s: Any, ctx: Context) -> Any:
        return {"out": [await ctx.ask(text, type)]}

    return body


@case(
    paused("", question("f:a:1", "Name?", {"n": 0}), also="a"),
    Resume(Answer("123")),
    done("a", text="123", also="a"),
)
def question_answered(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        return {"text": await ctx.ask("Name?", str, payload={"n": s.n})}

    return kit.flow("a -> END", a=a)


@case(
    paused("", question("f:a:1", "Who?"), also="a"),
    Resume(Answer({"name": "x"})),
    Refused(says="age"),
    Resume(Approve()),
    Refused(),
    Resume(Answer({"name": "x", "age": "7"})),
    done("a", n=7, also="a"),
)
def an_answer_is_validated(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        return {"n": (await ctx.ask("Who?", Contact)).age}

    return kit.flow("a -> END", a=a)


@case(
    paused("a", question("f:b:1", "B?"), question("f:c:1", "C?"), also="b c"),
    Resume(Answer(False), Answer(None)),
    done("a | b c", out=[False, None], also="b c"),
)
def false_and_none_are_answers(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b=asking("B?", bool), c=asking("C?", int | None))


@case(
    paused("", question("f:a:1", "More?"), also="a t(1)"),
    Resume(Answer("x")),
    paused("", question("f:a:1", "More?", nth=2), also="a*2 t(1)"),
    Resume(Answer("y")),
    done("a", out=[10, "x", "y"], also="a*2 t(1)"),
)
def two_questions_repeat_no_side_effect(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        return {"out": [await ctx.call(t, n=1), await ctx.ask("More?"), await ctx.ask("More?")]}

    return kit.flow("a -> END", a=a)


@case(
    paused("a", question("f:b:1", "B?"), question("f:c:1", "C?"), also="b c d"),
    Resume(None, Answer("c")),
    paused("a", question("f:b:1", "B?"), also="b c*2 d"),
    Resume(None, Answer("again"), turn=0),
    Refused(),
    Resume(Answer("b"), turn=0),
    done("a | b c d", out=["b", "c"], total=1, also="b c"),
)
def partial_answers(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c d -> END", b=asking("B?"), c=asking("C?"), d={"total": 1})


@case(
    paused("", question("f:a:1", "X?"), question("f:a:1", "Y?"), also="a"),
    Resume(None, Answer("y")),
    paused("", question("f:a:1", "X?"), also="a*2"),
    Resume(Answer("x")),
    done("a", out=["x", "y"], also="a*2"),
)
def concurrent_questions_in_one_node(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        return {"out": await asyncio.gather(ctx.ask("X?"), ctx.ask("Y?"))}

    return kit.flow("a -> END", a=a)


@case(
    paused("", question("f:a:1", "Go?"), also="a"),
    Resume(Answer("yes")),
    done("a", text="yes", also="a"),
)
def a_pause_is_neither_swallowed_nor_retried(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        try:
            return {"text": await ctx.ask("Go?")}
        except Exception:
            return {"text": "swallowed"}

    return kit.flow("a -> END", a=node(a, retries=2, backoff=0))


@case(
    paused("", question("f:a:1", "Next?"), also="a"),
    Resume(Answer("x")),
    paused("a", question("f:a:2", "Next?"), out=["x"], also="a*2"),
    Resume(Answer("stop")),
    done("a | a", out=["x", "stop"], also="a*2"),
)
def a_question_in_a_loop_is_asked_afresh(kit: Kit) -> Flow[Any]:
    flow = kit.flow("a", a=asking("Next?"))
    flow.route("a", lambda s: END if s.out[-1] == "stop" else "a", ["a", END], max_loops=5)
    return flow


@case(
    paused("a", gate("f:c:1")),
    Resume(Approve(edit={"n": 1})),
    paused("a", question("f:b:1", "B?"), n=1, also="b c"),
    Resume(Answer("b")),
    done("a | b c", n=1, out=["b"], also="b"),
)
def a_gate_and_then_a_question(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b=asking("B?"), c=node(pause=True))


@case(
    failed("a", "node", "c", also="b c"),
    Resume(),
    paused("a", question("f:b:1", "B?"), also="b c*2"),
    Resume(Answer("b")),
    done("a | b c", out=["b"], also="b c"),
)
def a_failure_comes_before_a_pause(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b=asking("B?"), c=kit.failing("c"))


@case(
    paused("", question("f:m:1:0", "Item?"), question("f:m:1:2", "Item?"), also="1 2 3"),
    Resume(None, Answer("c")),
    paused("", question("f:m:1:0", "Item?"), also="1 2 3*2"),
    Resume(Answer("a")),
    done("(m)", out=["a", "b", "c"], also="1*2 2 3*2"),
)
def questions_in_a_map(kit: Kit) -> Flow[Any]:
    async def work(n: int, s: Any, ctx: Context) -> Any:
        kit.count(str(n))
        return "b" if n == 2 else await ctx.ask("Item?")

    return kit.flow("m -> END", m=Map(lambda s: [1, 2, 3], work, into="out", concurrency=1))


def even(number: int) -> int:
    if number % 2:
        raise ValueError("it is odd")
    return number


@case(
    paused("s", question("f:a:1:0", "How many?"), approval("f:b:1", "pay", n=1)),
    Resume(Answer(3), Approve()),
    Refused(says="it is odd"),
    Resume(Answer(4), Approve()),
    done("s | (a) (b)", n=4, also="pay(1)"),
)
def a_validator_function_is_checked_before_any_answer_counts(kit: Kit) -> Flow[Any]:
    async def ask(_: int, s: Any, ctx: Context) -> Any:
        return {"n": await ctx.ask("How many?", Annotated[int, AfterValidator(even)])}

    paying = Call(kit.tool("pay", confirm=True), args={"n": 1})
    return kit.flow("s -> a b -> END", a=Map(lambda s: [0], ask), b=paying)
