"""Awkward values come back from a pause as they were, or are refused at the write."""

import dataclasses
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, SecretStr

from flowc import Answer, Approve, Context, Flow, tool
from flowc_parity.canonical.expected import Refused, done, failed, gate, paused, question
from flowc_parity.canonical.kit import Kit, Logged, node
from flowc_parity.canonical.script import Resume, Run, case


class Colour(Enum):
    RED = "red"


class Paint(BaseModel):
    colour: Colour | None = None


class Gloss(Paint):
    shine: int = 0


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: float


class Typed(Logged):
    moment: datetime | None = None
    amount: Decimal = Decimal(0)
    pair: tuple[int, str] = (0, "")
    tags: set[str] = set()
    blob: bytes = b""
    by_number: dict[int, str] = {}
    huge: int = 0
    ratio: float = 0.0
    paints: list[Paint] = []
    token: SecretStr | None = None
    anything: Any = None


TYPED: dict[str, Any] = {
    # The second 02:30 of the night on which the clocks go back.
    "moment": datetime(2025, 10, 26, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Oslo")),
    "amount": Decimal("1.10"),
    "pair": (1, "x"),
    "tags": {"a", "b"},
    "blob": b"\x00\xff",
    "by_number": {2: "two", 1: "one"},
    "huge": 10**40,
    "ratio": float("nan"),
    "paints": [Paint(colour=Colour.RED), Gloss(shine=2)],
    "token": SecretStr("hunter2"),
}

UNTYPED = [
    [(1, (2,)), {3}, frozenset({4}), b"5", {6: 7, (8, 9): None}],
    [-(10**40), 1.0, -0.0, float("inf"), True, Decimal("NaN"), "123", "\x00 \U0001f40d"],
    [date(2025, 1, 2), timedelta(days=1, microseconds=1), UUID(int=1)],
    datetime(2025, 1, 2, tzinfo=timezone(timedelta(hours=5, minutes=45))),
    [Colour.RED, Point(1, 2.0), Paint(colour=Colour.RED)],
    # Shapes that serializers take for their own.
    {"role": "user", "content": "hi"},
    {"$": "tuple", "lc": 1, "type": "constructor", "__type__": "x"},
]


def around_a_gate(kit: Kit, writes: Any) -> Flow[Any]:
    return kit.flow("a -> b -> END", Typed, a=writes, b=node(pause=True))


@case(paused("a", gate("f:b:1"), **TYPED), Resume(Approve()), done("a | b", **TYPED))
def typed_writes(kit: Kit) -> Flow[Any]:
    return around_a_gate(kit, TYPED)


@case(Run(TYPED), paused("a", gate("f:b:1"), **TYPED), Resume(Approve()), done("a | b", **TYPED))
def typed_input(kit: Kit) -> Flow[Any]:
    return around_a_gate(kit, {})


@case(paused("a", gate("f:b:1")), Resume(Approve(edit=TYPED)), done("a | b", **TYPED))
def typed_edits(kit: Kit) -> Flow[Any]:
    return around_a_gate(kit, {})


@case(
    paused("a", gate("f:b:1"), anything=UNTYPED), Resume(Approve()), done("a | b", anything=UNTYPED)
)
def untyped_writes(kit: Kit) -> Flow[Any]:
    return around_a_gate(kit, {"anything": UNTYPED})


@case(
    paused("a", question("f:c:1", "Go?"), also="b c"),
    Resume(Answer("")),
    done("a | b c", also="c", **TYPED),
)
def a_finished_siblings_writes(kit: Kit) -> Flow[Any]:
    async def c(s: Any, ctx: Context) -> Any:
        await ctx.ask("Go?")

    return kit.flow("a -> b c -> END", Typed, b=TYPED, c=c)


@case(
    paused("", question("f:a:1", "When?", UNTYPED), also="a fetch"),
    Resume(Answer(TYPED["moment"])),
    done("a", also="a fetch", anything=UNTYPED, moment=TYPED["moment"]),
)
def results_payloads_and_answers(kit: Kit) -> Flow[Any]:
    @tool
    async def fetch() -> Any:
        kit.count("fetch")
        return UNTYPED

    async def a(s: Any, ctx: Context) -> Any:
        fetched = await ctx.call(fetch)
        return {"anything": fetched, "moment": await ctx.ask("When?", datetime, fetched)}

    return kit.flow("a -> END", Typed, a=a)


@case(failed("", "invalid_update", "a", also="a"))
def an_unstorable_write_fails_with_no_pause_in_sight(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Typed, a={"anything": [object()]})


@case(paused("a", gate("f:b:1")), Resume(Approve(edit={"anything": object()})), Refused())
def an_unstorable_edit_is_refused(kit: Kit) -> Flow[Any]:
    return around_a_gate(kit, {})


#: Half of a surrogate pair, as a cut-off reply can hold, and more than an engine takes at once.
TEXTS = ["\ud83d", "x" * 3_000_000]


@case(paused("a", gate("f:b:1"), anything=TEXTS), Resume(Approve()), done("a | b", anything=TEXTS))
def broken_and_long_text(kit: Kit) -> Flow[Any]:
    return around_a_gate(kit, {"anything": TEXTS})


class Recipients(Logged):
    to: set[str] = {"ed", "ann", "di", "cy", "bob"}
    late: frozenset[str] = frozenset({"zoe", "di", "yan"})
    out: list[list[str]] = []


@case(
    done(
        "a",
        out=[["ann", "bob", "cy", "di", "ed"], ["di", "yan", "zoe"], ["ann", "bob", "cy", "ed"]],
    )
)
def sets_are_read_in_sorted_order(kit: Kit) -> Flow[Any]:
    def a(s: Any) -> Any:
        return {"out": [list(s.to), [*s.late], list(s.to - s.late)]}

    return kit.flow("a -> END", Recipients, a=a)
