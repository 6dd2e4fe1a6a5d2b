"""Sub-flows and an Agent, each as a flow and as a graph that is written by hand."""

import operator
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send
from pydantic import BaseModel

from benchmarks.peers import on_flowc, on_langgraph
from flowc import END, Agent, Flow, Map, Merge, Message, ScriptedModel, SubFlow, ToolRequest

CHILD_NODES = 3
ANSWER = " ".join(["word"] * 50)


def nested_flow(size):
    flow = Flow("nested", on_flowc.State)
    for i in range(size):
        flow.node(f"s{i}", SubFlow(on_flowc.chain_flow(CHILD_NODES)))
        flow.edge(f"s{i}", f"s{i + 1}" if i + 1 < size else END)
    return flow


def mapped_flow(size):
    child = SubFlow(
        on_flowc.chain_flow(CHILD_NODES), input=lambda n: {"n": n}, output=lambda s: s.n
    )
    flow = Flow("mapped", on_flowc.State)
    flow.node("each", Map(lambda state: range(size), child, into="items"))
    flow.edge("each", END)
    return flow


class Count(TypedDict):
    n: int


def child_graph():
    nodes = [(f"s{i}", on_langgraph.count) for i in range(CHILD_NODES)]
    return StateGraph(Count).add_sequence(nodes).add_edge(START, "s0").compile()


def nested_graph(size):
    nodes = [(f"s{i}", child_graph()) for i in range(size)]
    return StateGraph(Count).add_sequence(nodes).add_edge(START, "s0")


class Gathered(TypedDict):
    n: int
    items: Annotated[list, operator.add]


def mapped_graph(size):
    child = child_graph()

    async def send(state):
        return [Send("each", {"n": i}) for i in range(size)]

    async def each(state):
        return {"items": [(await child.ainvoke(state))["n"]]}

    return StateGraph(Gathered).add_node(each).add_conditional_edges(START, send)


async def double(n: int) -> int:
    """Doubles a number."""
    return 2 * n


class Chat(BaseModel):
    messages: Annotated[list[Message], Merge.append] = []


def agent_flow(calls):
    def script(request):
        turn = len(request.messages) // 2
        return ToolRequest("double", {"n": turn}) if turn < calls else ANSWER

    flow = Flow("agent", Chat)
    agent = Agent(ScriptedModel(script), history="messages", tools=[double], max_turns=calls + 1)
    flow.node("agent", agent)
    flow.edge("agent", END)
    return flow


class Scripted(BaseChatModel):
    calls: int
    _llm_type = "scripted"

    def reply(self, messages):
        turn = len(messages) // 2
        call = {"name": "double", "args": {"n": turn}, "id": f"call_{turn}"}
        return ("", [call]) if turn < self.calls else (ANSWER, [])

    def _generate(self, messages, *args, **kwargs):
        text, calls = self.reply(messages)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, tool_calls=calls))])

    async def _agenerate(self, messages, *args, **kwargs):
        return self._generate(messages)

    async def _astream(self, messages, *args, **kwargs):
        text, calls = self.reply(messages)
        for word in text.split(" "):
            yield ChatGenerationChunk(message=AIMessageChunk(f"{word} ", tool_calls=calls))


def agent_graph(calls):
    model = Scripted(calls=calls)

    async def agent(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def route(state):
        return tools_condition(state)

    builder = StateGraph(MessagesState).add_node(agent).add_node("tools", ToolNode([double]))
    builder.add_conditional_edges("agent", route)
    return builder.add_edge(START, "agent").add_edge("tools", "agent")
