"""Three flows that each engine's tests run beside a twin written by hand for that engine.

The twins share the functions that do the work, so that only the engine's side differs.
"""

from typing import Annotated

from pydantic import BaseModel

from flowc import (
    END,
    LLM,
    Agent,
    Flow,
    Map,
    Merge,
    Message,
    ScriptedModel,
    SubFlow,
    ToolRequest,
    tool,
)

# A chat agent with an approval


def look_up(order: str) -> str:
    """Finds an order."""
    return f"{order} cost 40"


def refund(order: str, amount: int) -> str:
    """Refunds an order."""
    return f"refunded {amount} for {order}"


def next_move(asked: str, results: list[str]) -> str | tuple[str, dict]:
    """What the model does, given the user's last message and the tools' results since."""
    if "refund" not in asked:
        return f"You said {asked}"
    moves = [("look_up", {"order": "A1"}), ("refund", {"order": "A1", "amount": 40})]
    return moves[len(results)] if len(results) < len(moves) else f"Done: {results[-1]}"


def _support_script(request):
    last = max(n for n, message in enumerate(request.messages) if message["role"] == "user")
    asked, *since = request.messages[last:]
    move = next_move(str(asked["content"]), [m["content"] for m in since if m["role"] == "tool"])
    return move if isinstance(move, str) else ToolRequest(*move)


class Chat(BaseModel):
    messages: Annotated[list[Message], Merge.append] = []


SUPPORT_MODEL = ScriptedModel(_support_script, name="support")
approved_refund = tool(refund, confirm=True)

chat = Flow("chat", Chat, remember=["messages"], description="Helps with orders.")
chat.node("agent", Agent(SUPPORT_MODEL, history="messages", tools=[look_up, approved_refund]))
chat.edge("agent", END)

# Research with mapped sub-flows


def topics_of(question: str) -> list[str]:
    return [f"{question} {aspect}" for aspect in ("history", "today")]


def search(topic: str) -> str:
    """Searches for a topic."""
    return f"facts on {topic}"


def summary_of(prompt: str) -> str:
    return f"In short: {prompt}"


class Topic(BaseModel):
    topic: str
    found: str = ""
    summary: str = ""


class Research(BaseModel):
    question: str
    topics: list[str] = []
    summaries: list[str] = []
    report: str = ""


async def find(state, ctx):
    return {"found": await ctx.call(search, topic=state.topic)}


WRITER = ScriptedModel(lambda request: summary_of(request.messages[-1]["content"]), name="writer")

study = Flow("study", Topic)
study.node("find", find)
study.node("summarise", LLM(WRITER, "{found}", into="summary"))
study.edge("find", "summarise")
study.edge("summarise", END)

research = Flow(
    "research", Research, inputs=["question"], outputs=["report"], description="Writes a report."
)
research.node("plan", lambda state: {"topics": topics_of(state.question)})
research.node(
    "study",
    Map(
        "topics",
        SubFlow(study, input=lambda topic: {"topic": topic}, output=lambda child: child.summary),
        into="summaries",
    ),
)
research.node("write", lambda state: {"report": "\n".join(state.summaries)})
research.edge("plan", "study")
research.edge("study", "write")
research.edge("write", END)

# A gated pipeline


class Order(BaseModel):
    item: str
    count: int
    total: int = 0
    checks: Annotated[list[str], Merge.append] = []
    receipt: str = ""


def price(state):
    return {"total": 5 * state.count}


def fraud(state):
    return {"checks": ["no fraud"]}


def stock(state):
    return {"checks": ["in stock"]}


def pay(state):
    return {"receipt": f"paid {state.total} for {state.item}"}


pipeline = Flow("pipeline", Order, inputs=["item", "count"], outputs=["total", "checks", "receipt"])
pipeline.node(price)
pipeline.node(fraud)
pipeline.node(stock)
pipeline.join(pay, pause=lambda state: {"total": state.total})
pipeline.edge("price", ["fraud", "stock"])
pipeline.edge(["fraud", "stock"], "pay")
pipeline.edge("pay", END)
