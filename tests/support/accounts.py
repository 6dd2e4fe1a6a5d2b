"""A flow whose models hide some of their fields."""

from pydantic import BaseModel, Field, field_serializer

from flowc import tool
from support.flows import chain


class Card(BaseModel):
    number: str = "4242424242421881"
    cvc: str = Field("cvc-737", exclude=True)

    @field_serializer("number")
    def last_digits(self, number):
        return f"...{number[-4:]}"


class Account(BaseModel):
    password: str = Field("", exclude=True)
    cards: list[Card] = []


@tool(confirm=True)
def charge(card: Card) -> None: ...


@tool
def find_card() -> Card:
    return Card()


async def sign_in(state, ctx):
    return {"password": "hunter2", "cards": [await ctx.call(find_card)]}


async def pay(state, ctx):
    await ctx.call(charge, card=state.cards[0])


def check_hidden(shown):
    assert "...1881" in shown
    assert [text for text in ("hunter2", "cvc-737", "42424242") if text in shown] == []


flow = chain(Account, sign_in, pay)
