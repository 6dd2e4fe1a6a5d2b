"""A strict flow that takes JSON in every way: as input, as edits, as an answer and from a model."""

from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

from pydantic import BaseModel, ConfigDict

from flowc import END, LLM, Agent, Flow, Merge, ScriptedModel, ToolRequest, tool

DIGITS = "12345678901234567.890123456789"
#: As it is sent, and as a node then sees it.
PAYMENT = f'{{"amount": {DIGITS}, "due": "2027-03-01", "method": "card"}}'
SEEN = f"{DIGITS} 2027-03-01 CARD"


class Method(Enum):
    CARD = "card"


class Payment(BaseModel):
    model_config = ConfigDict(strict=True)
    amount: Decimal
    due: date
    method: Method

    def __str__(self):
        return f"{self.amount} {self.due} {self.method.name}"


class Books(BaseModel):
    model_config = ConfigDict(strict=True)
    payment: Payment | None = None
    seen: Annotated[list[str], Merge.append] = []


@tool(confirm=True)
def pay(payment: Payment | None = None) -> str:
    return str(payment)


async def take(books, ctx):
    return {"seen": [str(books.payment), await ctx.call(pay), str(await ctx.ask("Next?", Payment))]}


flow = Flow("books", Books)
flow.node("open", lambda books: {"seen": str(books.payment), "payment": None})
flow.node("take", take, pause=True)
flow.edge("open", "take")
flow.edge("take", END)


def replies(payment):
    """In JSON, for the gate, the tool and the question."""
    edit = f'{{"approve": true, "edit": {{"payment": {payment}}}}}'
    return [edit, edit, f'{{"value": {payment}}}']


def book(payment: Payment) -> str:
    return str(payment)


def script(request):
    if request.messages[-1]["role"] == "tool":
        return request.messages[-1]["content"]
    return ToolRequest("book", f'{{"payment": {PAYMENT}}}') if request.tools else PAYMENT


modelled = Flow("modelled", Books)
modelled.node("read", LLM(ScriptedModel(script), "Read it.", output=Payment, into="payment"))
modelled.node("book", Agent(ScriptedModel(script), "Book it.", tools=[book], into="seen"))
modelled.edge("read", "book")
modelled.edge("book", END)
