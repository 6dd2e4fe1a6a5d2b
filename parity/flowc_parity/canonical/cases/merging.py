"""Merge rules, their order, conflicts and resets."""

from typing import Annotated, Any

from pydantic import BaseModel

from flowc import Approve, Flow, Merge, Reset
from flowc_parity.canonical.expected import done, failed, gate, paused
from flowc_parity.canonical.kit import Kit, Notes, node
from flowc_parity.canonical.script import Resume, Run, case


class Hit(BaseModel):
    url: str
    rank: int = 0


class Merged(Notes):
    last: Annotated[str, Merge.last] = ""
    hits: Annotated[list[Hit], Merge.keyed("url")] = []
    path: Annotated[str, Merge.by(lambda current, write: f"{current}/{write}")] = "root"


@case(done("a | b c d", last="d", path="root/b/c/d"), listen=True)
def merge_order_is_by_name_not_by_time(kit: Kit) -> Flow[Any]:
    def after(name: str, *earlier: str) -> Any:
        async def body(s: Any) -> Any:
            await kit.finished(*earlier)
            return {"last": name, "path": name}

        return body

    return kit.flow("a -> d c b -> END", Merged, b=after("b", "c"), c=after("c", "d"), d=after("d"))


@case(done("a | b c", out=[1, 2, "one", (3, 4), [5]]))
def append_takes_a_list_or_one_element(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b c -> END", a={"out": [1, 2]}, b={"out": "one"}, c={"out": [(3, 4), [5]]}
    )


@case(Run({"total": 100}), done("a | b c", total=110))
def sum_takes_a_list_or_one_number(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", a={"total": 1}, b={"total": [2, 3]}, c={"total": 4})


@case(done("a | b c", hits=[Hit(url="x", rank=3), Hit(url="y", rank=1), Hit(url="z", rank=2)]))
def keyed_replaces_in_place(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b c -> END",
        Merged,
        a={"hits": [Hit(url="x", rank=1), Hit(url="y", rank=1)]},
        b={"hits": [Hit(url="z", rank=2), Hit(url="x", rank=2)]},
        c={"hits": {"url": "x", "rank": 3}},
    )


@case(done("a | b c", n=2, text="c"))
def replace_across_supersteps_and_fields(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", a={"n": 1}, b={"n": 2}, c={"text": "c"})


@case(failed("a", "merge_conflict", "c", also="b c"))
def two_writers_conflict(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b={"n": 1, "total": 1}, c={"n": 2})


@case(failed("a", "merge_conflict", "c", also="b c"))
def equal_writes_conflict(kit: Kit) -> Flow[Any]:
    def add(s: Any) -> Any:
        return {"n": s.n + 1}

    return kit.flow("a -> b c -> END", b=add, c=add)


@case(done("a | b | c", out=[3], total=7))
def reset_empties_a_merged_field(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> c -> END",
        a={"out": [1, 2], "total": 5},
        b={"out": Reset([]), "total": Reset(7)},
        c={"out": 3},
    )


@case(done("a | b c d", out=[0, "b", "d"], hits=[Hit(url="y", rank=1)]))
def reset_comes_before_siblings_writes(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b c d -> END",
        Merged,
        a={"out": "a", "hits": Hit(url="x")},
        b={"out": "b", "hits": Hit(url="y", rank=1)},
        c={"out": Reset([0]), "hits": Reset([Hit(url="y")])},
        d={"out": "d"},
    )


@case(done("a | b c", n=1))
def a_plain_write_goes_on_top_of_a_reset(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b={"n": 1}, c={"n": Reset(2)})


@case(failed("a", "merge_conflict", "c", also="b c"))
def two_resets_conflict(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", b={"out": Reset([])}, c={"out": Reset([])})


@case(failed("", "invalid_update", "a", also="a"))
def a_reset_is_validated(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a={"total": Reset("many")})


@case(
    paused(
        "a | b", gate("f:c:1"), out=[2], hits=[Hit(url="x", rank=2), Hit(url="y")], path="root/a"
    ),
    Resume(Approve()),
    done("a | b | c", out=[2, 3], hits=[Hit(url="x", rank=3), Hit(url="y")], path="root/a/c"),
)
def rules_carry_on_after_a_pause(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> c -> END",
        Merged,
        a={"out": 1, "hits": [Hit(url="x"), Hit(url="y")], "path": "a"},
        b={"out": Reset([2]), "hits": Hit(url="x", rank=2)},
        c=node({"out": 3, "hits": Hit(url="x", rank=3), "path": "c"}, pause=True),
    )
