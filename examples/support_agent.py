"""A support agent that looks orders up by itself, and refunds only with a person's approval.

    flowc run examples/support_agent.py --thread t1 --input '{"message": "Refund order A100"}'

Runs with one `--thread` share their chat history. It runs offline on a scripted model. Set
OPENAI_API_KEY or OPENAI_BASE_URL, and perhaps OPENAI_MODEL, for a real one.
"""

import json
import re
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel

from flowc import (
    END,
    Agent,
    Context,
    Flow,
    Merge,
    Message,
    ModelRequest,
    OpenAIModel,
    ScriptedModel,
    ToolRequest,
    tool,
)

SYSTEM = "You work in a shop's support. Look an order up before you refund it. Be brief."


class Order(BaseModel):
    id: str
    item: str
    paid: Decimal


ORDERS = {
    "A100": Order(id="A100", item="kettle", paid=Decimal("34.50")),
    "A101": Order(id="A101", item="teapot", paid=Decimal("18.00")),
}
#: Stands in for a payment provider, which pays once for each idempotency key.
PAYMENTS: dict[str, Decimal] = {}


@tool
def find_order(order_id: str) -> Order:
    """Looks an order up by its id, such as A100."""
    if order_id not in ORDERS:
        raise LookupError(f"There is no order {order_id}.")
    return ORDERS[order_id]


@tool(confirm=True)
def refund(order_id: str, amount: Decimal, ctx: Context) -> str:
    """Pays back all or part of an order."""
    order = find_order(order_id)
    if not 0 < amount <= order.paid:
        raise ValueError(f"A refund is above 0, and at most the {order.paid} that was paid.")
    PAYMENTS.setdefault(ctx.idempotency_key, amount)
    return f"Refunded {amount} for the {order.item}."


class Support(BaseModel):
    message: str
    reply: str = ""
    messages: Annotated[list[Message], Merge.append] = []


def offline(request: ModelRequest):
    """Stands in for a model."""
    role, text = request.messages[-1]["role"], request.messages[-1]["content"]
    if role == "user":
        found = re.search(r"A\d+", text)
        return ToolRequest("find_order", {"order_id": found[0]}) if found else "Which order is it?"
    if text.startswith("{"):
        order = json.loads(text)
        return ToolRequest("refund", {"order_id": order["id"], "amount": order["paid"]})
    return "Sorry, I cannot refund that order." if text.startswith("Error") else text


model = OpenAIModel.from_env("gpt-4o-mini") or ScriptedModel(offline)

flow = Flow("support_agent", Support, remember=["messages"])
flow.node(
    "agent",
    Agent(
        model,
        "{message}",
        system=SYSTEM,
        tools=[find_order, refund],
        history="messages",
        into="reply",
    ),
)
flow.edge("agent", END)
