"""Input, validation of writes, and read-only state."""

import copy
from typing import Annotated, Any

from pydantic import BaseModel, Field, model_validator

from flowc import Approve, Flow, InputError, Merge
from flowc_parity.canonical.expected import Refused, done, failed, gate, paused
from flowc_parity.canonical.kit import Kit, Logged, node
from flowc_parity.canonical.script import Resume, Run, case


class Address(BaseModel):
    city: str
    lines: list[str] = []


class Order(Logged):
    count: int = Field(default=3, ge=0)
    spent: Annotated[int, Merge.sum, Field(le=10)] = 5
    tags: Annotated[list[str], Merge.append] = ["default"]
    address: Address | None = None
    index: dict[str, list[int]] = {}


class Span(Logged):
    low: int = 0
    high: int = 0

    @model_validator(mode="after")
    def ordered(self) -> "Span":
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class Reserved(Logged):
    messages: Annotated[list[dict[str, str]], Merge.append] = []
    configurable: int = 0
    config: int = 0
    state: str = ""
    result: str = ""


@case(done("a", spent=6, tags=["default", "x"]))
def defaults_start_merged_fields(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Order, a={"spent": 1, "tags": "x"})


@case(
    Run({"spent": 1, "tags": ["in"], "count": "7"}), done("a", spent=2, tags=["in", "x"], count=7)
)
def input_sets_fields_directly(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Order, a={"spent": 1, "tags": "x"})


@case(
    Run({"cuont": 1}),
    Refused(InputError, "cuont"),
    Run({"count": -1}),
    Refused(InputError, "count"),
)
def bad_input_is_refused(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Order)


@case(Run({"n": 1}), done("a", n=1, total=1), Run(), done("a", total=1))
def runs_share_nothing(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a={"total": 1})


@case(done("a | b", count=13, address=Address(city="Oslo")))
def coercions_are_kept(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> END",
        Order,
        a={"count": "9", "address": {"city": "Oslo"}},
        b=lambda s: {"count": s.count + len(s.address.city)},
    )


@case(failed("a", "invalid_update", "b", also="b", says="cuont"))
def unknown_field(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", Order, b={"cuont": 1})


@case(failed("", "invalid_update", "a", also="a"))
def invalid_value(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Order, a={"count": "many"})


@case(failed("", "invalid_update", "a", also="a"))
def invalid_element(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Order, a={"tags": ["x", 1]})


@case(failed("a", "invalid_update", "b", also="b", says="city"))
def missing_nested_field_in_the_last_write(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", Order, b={"address": {"lines": []}})


@case(failed("", "invalid_update", "a", also="a"))
def result_that_is_not_a_mapping(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=lambda s: "finished")


@case(failed("a", "invalid_update", "c", also="b c"))
def constraint_holds_for_the_merged_value(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", Order, b={"spent": 3}, c={"spent": 3})


@case(failed("a", "invalid_update", "b", also="b", low=1, high=2, says="low is above high"))
def model_validator_holds(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b -> END", Span, a={"low": 1, "high": 2}, b={"low": 3})


@case(done("a | b c", low=4, high=5))
def model_validator_sees_all_siblings_writes(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> b c -> END", Span, b={"low": 4}, c={"high": 5})


@case(failed("", "node", "a", also="a", says="update"))
def assigning_to_the_state_fails(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", a=lambda s: setattr(s, "n", 1))


@case(
    Run({"index": {"k": [1]}}), failed("", "node", "a", also="a", index={"k": [1]}, says="update")
)
def changing_a_nested_list_fails(kit: Kit) -> Flow[Any]:
    return kit.flow("a -> END", Order, a=lambda s: s.index["k"].append(2))


@case(failed("a", "node", "b", also="b", address=Address(city="Oslo"), says="update"))
def changing_a_nested_model_fails(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> END",
        Order,
        a={"address": Address(city="Oslo")},
        b=lambda s: setattr(s.address, "city", "Rome"),
    )


@case(Run({"index": {"k": [1]}}), done("a", index={"k": [1, 2]}, tags=["default", "default", "x"]))
def copies_are_ordinary(kit: Kit) -> Flow[Any]:
    def a(s: Any) -> Any:
        index, tags = copy.deepcopy(s.index), list(s.tags)
        index["k"].append(2)
        tags.append("x")
        return {"index": index, "tags": tags}

    return kit.flow("a -> END", Order, a=a)


@case(done("a | b", items=[1]))
def a_written_list_is_not_shared_with_its_writer(kit: Kit) -> Flow[Any]:
    mine = [1]
    return kit.flow("a -> b -> END", a=lambda s: {"items": mine}, b=lambda s: mine.append(2))


HELLO, REPLY = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}


@case(
    Run({"messages": [HELLO], "config": 1}),
    paused("a", gate("f:b:1"), messages=[HELLO, REPLY], config=1, configurable=2, result="123"),
    Resume(Approve()),
    done(
        "a | b", messages=[HELLO, REPLY, HELLO], config=1, configurable=2, result="123", state="s"
    ),
)
def fields_that_engines_treat_specially(kit: Kit) -> Flow[Any]:
    return kit.flow(
        "a -> b -> END",
        Reserved,
        a={"messages": REPLY, "configurable": 2, "result": "123"},
        b=node({"messages": [HELLO], "state": "s"}, pause=True),
    )
