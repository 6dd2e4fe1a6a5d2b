"""The same events on every target, and streams from any depth."""

from typing import Any

from flowc import Answer, Call, Context, Flow, Map, SubFlow, tool
from flowc_parity.canonical.expected import canceled, done, failed, paused, question
from flowc_parity.canonical.kit import Kit
from flowc_parity.canonical.script import Resume, Run, case


def visit(path: str, *between: str, end: str = "finished") -> list[str]:
    return [f"node.started {path}", *between, f"node.{end} {path}"]


@case(
    done(
        "a | (b)",
        n=10,
        also="t(1)",
        events=[
            "run.started",
            *visit("a"),
            "step.merged",
            *visit("b", "tool.started b", "tool.finished b"),
            "step.merged",
            "run.finished",
        ],
    )
)
def events_of_a_run(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", b=Call(kit.tool("t"), args={"n": 1}, into="n"))


@case(
    failed(
        "",
        "node",
        "a",
        also="t(1)",
        events=[
            "run.started",
            *visit("a", "tool.started a", "tool.failed a", end="failed"),
            "run.failed",
        ],
    )
)
def events_of_a_failure(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=Call(kit.tool("t", {1: 1}), args={"n": 1}))


@case(
    paused(
        "a",
        question("f:c:1", "Go?"),
        also="b c",
        events={"b": ["node.started", "node.finished"], "c": ["node.started", "node.paused"]},
    ),
    Resume(Answer("")),
    done("a | b c", also="c", events=["run.started", *visit("c"), "step.merged", "run.finished"]),
)
def a_resume_repeats_no_events(kit: Kit) -> Flow[Any]:
    async def c(s: Any, ctx: Context) -> Any:
        await ctx.ask("Go?")

    return kit.flow("a -> b c -> END", c=c)


@case(
    Run(stop="cancel"),
    canceled(
        "",
        events=[
            "run.started",
            *visit("a", "tool.started a", "tool.canceled a", end="canceled"),
            "run.canceled",
        ],
    ),
)
def events_of_a_cancellation(kit: Kit) -> Flow[Any]:
    async def wait() -> None:
        await kit.hang()

    return kit.flow("a -> END", a=Call(tool(wait)))


def spoken(text: str) -> list[str]:
    return ["node.started", "progress 'thinking'", f"token {text!r}", "token '!'", "node.finished"]


@case(
    Run(stream=True),
    done(
        "(outer)",
        also="talk*2",
        events={"outer/m[0]/talk": spoken("x"), "outer/m[1]/talk": spoken("y")},
    ),
)
def tokens_stream_from_any_depth(kit: Kit) -> Flow[Any]:
    def talk(s: Any, ctx: Context) -> Any:
        ctx.progress("thinking")
        ctx.token(s.text)
        ctx.token("!")

    inner = kit.flow("inner: talk -> END", talk=talk)
    each = SubFlow(inner, input=lambda text: {"text": text}, output=lambda s: None)
    middle = kit.flow("middle: m -> END", m=Map(lambda s: ["x", "y"], each))
    return kit.flow("outer -> END", outer=SubFlow(middle))
