"""A call's stored result, replayed under a class that has changed since."""

from dataclasses import dataclass, field
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, PrivateAttr, create_model, model_validator

from flowc import END, Answer, Flow, FlowError, FlowRunner, Tool


class State(BaseModel):
    text: str = ""


def runner_for(cls, read, store):
    cls.__qualname__, cls.__module__ = "Quote", "quotes"

    def quote():
        return cls(cents=5)

    quote.__annotations__["return"] = cls

    async def node(state, ctx):
        found = await ctx.call(Tool(quote))
        await ctx.ask("Go?")
        return {"text": repr(read(found))}

    flow = Flow("flow", State)
    flow.node(node)
    flow.edge("node", END)
    return FlowRunner(flow, store=store)


@pytest.fixture
def replayed(tmp_path):
    async def replayed(cls, read):
        store = str(tmp_path / "runs.db")
        async with runner_for(create_model("Quote", cents=int), read, store) as runner:
            (request,) = (await runner.run(run_id="r")).pending
        async with runner_for(cls, read, store) as runner:
            return (await runner.resume("r", {request.id: Answer("")})).state.text

    return replayed


async def test_a_new_private_attribute_has_its_default(replayed):
    class Quote(BaseModel):
        cents: int
        _rate: int = PrivateAttr(3)

    assert await replayed(Quote, lambda quote: quote._rate) == "3"


async def test_a_new_default_is_validated_if_it_asks_for_that(replayed):
    Quote = create_model("Quote", cents=int, fee=(Decimal, Field("1.5", validate_default=True)))
    assert await replayed(Quote, lambda quote: quote.fee) == "Decimal('1.5')"


async def test_a_new_field_is_derived_by_a_validator(replayed):
    class Quote(BaseModel):
        cents: int
        double: int = 0

        @model_validator(mode="after")
        def derive(self):
            self.double = 2 * self.cents
            return self

    assert await replayed(Quote, lambda quote: quote.double) == "10"


async def test_a_new_field_is_derived_after_init(replayed):
    @dataclass
    class Quote:
        cents: int
        double: int = field(default=0, init=False)

        def __post_init__(self):
            self.double = 2 * self.cents

    assert await replayed(Quote, lambda quote: quote.double) == "10"


async def test_a_type_may_widen(replayed):
    assert await replayed(create_model("Quote", cents=int | None), lambda q: q.cents) == "5"


async def test_a_type_that_refuses_the_stored_value_stops_the_run(replayed):
    with pytest.raises(FlowError, match=r"Quote\.cents has a new type"):
        await replayed(create_model("Quote", cents=Decimal), lambda quote: quote.cents)
