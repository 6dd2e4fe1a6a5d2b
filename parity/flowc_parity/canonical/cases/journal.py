"""What a node that runs again replays."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from flowc import END, Answer, Context, Flow, Map, tool
from flowc_parity.canonical.expected import done, failed, paused, question
from flowc_parity.canonical.kit import Broken, Kit, node
from flowc_parity.canonical.script import Resume, case

ASKED = question("f:a:1", "Go?")


@case(paused("", ASKED, also="a clock"), Resume(Answer("")), done("a", n=1, also="a clock"))
def once_is_replayed(kit: Kit) -> Flow[Any]:
    async def a(s: Any, ctx: Context) -> Any:
        now = await ctx.once("now", lambda: kit.count("clock"))
        await ctx.ask("Go?")
        return {"n": now}

    return kit.flow("a -> END", a=a)


@case(
    paused("", ASKED, also="a next*2"),
    Resume(Answer("")),
    done("a", out=[1, 2, 3], also="a next*3"),
)
def equal_calls_match_by_occurrence(kit: Kit) -> Flow[Any]:
    @tool
    def next_number() -> int:
        return kit.count("next")

    async def a(s: Any, ctx: Context) -> Any:
        numbers = [await ctx.call(next_number), await ctx.call(next_number)]
        await ctx.ask("Go?")
        return {"out": [*numbers, await ctx.call(next_number)]}

    return kit.flow("a -> END", a=a)


@case(
    paused("", ASKED, also="a t(1) t(2)"),
    Resume(Answer("")),
    done("a", out=[20, 10], also="a t(1) t(2)"),
)
def calls_match_by_arguments_not_by_order(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        results = [await ctx.call(t, n=n) for n in ((1, 2) if kit.ran["a"] == 1 else (2, 1))]
        await ctx.ask("Go?")
        return {"out": results}

    return kit.flow("a -> END", a=a)


@case(
    paused("", ASKED, also="a t(1)"),
    Resume(Answer("")),
    done("a", text="t(1) broke", also="a t(1)"),
)
def a_caught_error_is_replayed(kit: Kit) -> Flow[Any]:
    t = kit.tool("t", {1: 1})

    async def a(s: Any, ctx: Context) -> Any:
        try:
            await ctx.call(t, n=1)
        except Broken as error:
            await ctx.ask("Go?")
            return {"text": str(error)}

    return kit.flow("a -> END", a=a)


def two_calls(kit: Kit, **options: Any) -> Flow[Any]:
    t = kit.tool("t", {2: 1})

    async def a(s: Any, ctx: Context) -> Any:
        return {"out": [await ctx.call(t, n=1), await ctx.call(t, n=2)]}

    return kit.flow("a -> END", a=node(a, **options))


@case(
    failed("", "node", "a", also="a t(1) t(2)"),
    Resume(),
    done("a", out=[10, 20], also="a t(1) t(2)*2"),
)
def a_resume_repeats_only_the_failed_call(kit: Kit) -> Flow[Any]:
    return two_calls(kit)


@case(done("a", out=[10, 20], also="a t(1) t(2)*2"))
def a_retry_repeats_only_the_failed_call(kit: Kit) -> Flow[Any]:
    return two_calls(kit, retries=1, backoff=0)


@case(
    paused("", ASKED, also="a model(1)"),
    Resume(Answer("x")),
    done("a", text="x", also="a*2 model(1) model(2)*2"),
)
def a_retry_repeats_only_the_model_calls_after_an_answer(kit: Kit) -> Flow[Any]:
    model = kit.tool("model", kind="model")

    async def a(s: Any, ctx: Context) -> Any:
        await ctx.call(model, n=1)
        text = await ctx.ask("Go?")
        await ctx.call(model, n=2)
        kit.failing("a", 2)(s)
        return {"text": text}

    return kit.flow("a -> END", a=node(a, retries=1, backoff=0))


@case(done("a | a", also="t(1)*2"))
def each_visit_has_its_own_journal(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        await ctx.call(t, n=1)

    flow = kit.flow("a", a=a)
    flow.route("a", lambda s: "a", ["a", END], max_loops=1, on_exhausted=END)
    return flow


@case(
    paused("", ASKED, also="a t(1)"),
    Resume(Answer("")),
    failed("", "replay", "a", also="a*2 t(1)", says="ctx.once"),
)
def an_unclaimed_entry_fails_the_node(kit: Kit) -> Flow[Any]:
    t = kit.tool("t")

    async def a(s: Any, ctx: Context) -> Any:
        await ctx.call(t, n=kit.ran["a"])
        await ctx.ask("Go?")

    return kit.flow("a -> END", a=node(a, retries=1, backoff=0))


@case(
    failed("", "node", "a", also="a f:a:1"),
    Resume(),
    done("a | (m)", also="a f:a:1*2 f:m:1:0 f:m:1:1"),
)
def idempotency_keys_are_stable_and_distinct(kit: Kit) -> Flow[Any]:
    async def note(n: int, s: Any, ctx: Context) -> Any:
        kit.count(ctx.idempotency_key.removeprefix(f"{ctx.run_id}:"))

    async def a(s: Any, ctx: Context) -> Any:
        await note(0, s, ctx)
        kit.failing("a")(s)

    return kit.flow("a -> m -> END", a=a, m=Map(lambda s: [5, 5], note))


@case(
    paused("", ASKED, also="a parse fan_out"),
    Resume(Answer("")),
    done("a", out=["int_parsing", "KeyError('k') from Broken()"], also="a parse fan_out"),
)
def validation_errors_groups_and_causes_replay_as_they_were(kit: Kit) -> Flow[Any]:
    def parse() -> None:
        kit.count("parse")
        TypeAdapter(int).validate_python("x")

    def fan_out() -> None:
        kit.count("fan_out")
        (member := KeyError("k")).__cause__ = Broken()
        raise ExceptionGroup("some failed", [member])

    async def a(s: Any, ctx: Context) -> Any:
        caught = []
        try:
            await ctx.call(parse)
        except ValidationError as error:
            caught.append(error.errors()[0]["type"])
        try:
            await ctx.call(fan_out)
        except* KeyError as group:
            caught += [f"{each!r} from {each.__cause__!r}" for each in group.exceptions]
        await ctx.ask("Go?")
        return {"out": caught}

    return kit.flow("a -> END", a=a)
