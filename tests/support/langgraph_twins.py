"""The flows of `twin_flows`, as someone who knows LangGraph would write them."""

import json
import operator
import re
from collections.abc import Callable
from typing import Annotated

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send, interrupt
from pydantic import BaseModel

from support import twin_flows as work


class Scripted(BaseChatModel):
    """Counts tokens and names calls as flowc's `ScriptedModel` does."""

    model_name: str
    script: Callable
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        return generate_from_stream(self._stream(messages))

    def _stream(self, messages, *args, **options):
        move, calls = self.script(messages), []
        words = re.findall(r"\S+\s*", move) if isinstance(move, str) else []
        for word in words:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        if not words:
            calls = [{"id": f"call_{len(messages)}_0", "name": move[0], "index": 0}]
            calls[0]["args"] = json.dumps(move[1])
        read, written = sum(len(each.text.split()) for each in messages), len(words or calls)
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        last = AIMessageChunk(
            "",
            tool_call_chunks=calls,
            usage_metadata=usage,
            response_metadata={"model_name": self.model_name},
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last)


def support_script(messages):
    last = max(n for n, message in enumerate(messages) if message.type == "human")
    return work.next_move(
        messages[last].text, [m.text for m in messages[last:] if m.type == "tool"]
    )


approval = {"refund": {"allowed_decisions": ["approve", "edit", "reject"]}}
chat = create_agent(
    Scripted(name="support", model_name="support", script=support_script),
    [work.look_up, work.refund],
    middleware=[HumanInTheLoopMiddleware(approval)],
    name="chat",
)

writer = Scripted(name="writer", model_name="writer", script=lambda m: work.summary_of(m[-1].text))
search = tool(work.search)


async def find(state):
    return {"found": await search.ainvoke({"topic": state.topic})}


async def summarise(state):
    return {"summary": (await writer.ainvoke(state.found)).text}


topic = StateGraph(work.Topic).add_sequence([find, summarise]).add_edge(START, "find")
topic = topic.add_edge("summarise", END).compile(name="study")


class Question(BaseModel):
    question: str


class Report(BaseModel):
    report: str = ""


class Research(work.Research):
    summaries: Annotated[list[str], operator.add] = []


async def study(state):
    return {"summaries": [(await topic.ainvoke(state))["summary"]]}


builder = StateGraph(Research, input_schema=Question, output_schema=Report)
builder.add_node("plan", lambda state: {"topics": work.topics_of(state.question)})
builder.add_node(study)
builder.add_node("write", lambda state: {"report": "\n".join(state.summaries)})
builder.add_edge(START, "plan")
builder.add_conditional_edges(
    "plan", lambda state: [Send("study", {"topic": each}) for each in state.topics], ["study"]
)
builder.add_edge("study", "write")
builder.add_edge("write", END)
research = builder.compile(name="research")


class Ordered(BaseModel):
    item: str
    count: int


class Paid(BaseModel):
    total: int = 0
    checks: list[str] = []
    receipt: str = ""


class Order(work.Order):
    checks: Annotated[list[str], operator.add] = []


def pay(state):
    return work.pay(state) if interrupt({"total": state.total})["approve"] else None


builder = StateGraph(Order, input_schema=Ordered, output_schema=Paid)
for node in (work.price, work.fraud, work.stock, pay):
    builder.add_node(node)
builder.add_edge(START, "price")
builder.add_edge("price", "fraud")
builder.add_edge("price", "stock")
builder.add_edge(["fraud", "stock"], "pay")
builder.add_edge("pay", END)
pipeline = builder.compile(name="pipeline")
