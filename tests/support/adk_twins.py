"""The flows of `twin_flows`, as an ADK team would write them by hand."""

import json

from google.adk import Event, Workflow
from google.adk.agents import LlmAgent
from google.adk.events import RequestInput
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import FunctionTool
from google.adk.workflow import START, JoinNode, node
from google.genai import types
from pydantic import BaseModel

from support import twin_flows
from support.twin_flows import look_up, next_move, refund, search, summary_of, topics_of


class Scripted(BaseLlm):
    """It streams, and counts tokens, as `ScriptedModel` does."""

    def move(self, asked, results):
        return next_move(asked, results) if self.model == "support" else summary_of(asked)

    async def generate_content_async(self, llm_request, stream=False):
        asked, results, read = "", [], 0
        for content in llm_request.contents:
            for part in content.parts:
                if response := part.function_response:
                    results.append(said := response.response.get("result", "Error"))
                else:
                    said = part.text or ""
                read += len(said.split())
                if part.text and content.role == "user":
                    asked, results = said, []
        if isinstance(move := self.move(asked, results), str):
            words = move.split(" ")
            for word in [*(f"{word} " for word in words[:-1]), words[-1]] if stream else ():
                yield LlmResponse(content=types.ModelContent(word), partial=True)
            part, written = types.Part(text=move), len(words)
        else:
            part, written = types.Part.from_function_call(name=move[0], args=move[1]), 1
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=read,
            candidates_token_count=written,
            total_token_count=read + written,
        )
        yield LlmResponse(
            content=types.ModelContent([part]),
            usage_metadata=usage,
            model_version=self.model,
            finish_reason=types.FinishReason.STOP,
        )


chat = LlmAgent(
    name="agent",
    description="Helps with orders.",
    model=Scripted(model="support"),
    tools=[look_up, FunctionTool(refund, require_confirmation=True)],
)


def plan(node_input: str):
    return [{"topic": topic} for topic in topics_of(node_input)]


def write(node_input: list):
    report = "\n".join(node_input)
    return Event(message=report, state={"report": report}, output={"report": report})


find = node(FunctionTool(search), name="find")
summarise = LlmAgent(name="summarise", instruction="Summarise.", model=Scripted(model="writer"))
study = Workflow(name="study", edges=[(START, find, summarise)])
research = Workflow(
    name="research",
    description="Writes a report.",
    edges=[(START, plan, node(study, parallel_worker=True), write)],
)


class OrderInput(BaseModel):
    item: str
    count: int


class Decision(BaseModel):
    approve: bool


def price(node_input: OrderInput):
    return Event(state=node_input.model_dump() | twin_flows.price(node_input), output=node_input)


def fraud():
    return twin_flows.fraud(None)["checks"]


def stock():
    return twin_flows.stock(None)["checks"]


def merge(node_input: dict):
    return Event(state={"checks": node_input["fraud"] + node_input["stock"]}, output="checked")


@node(rerun_on_resume=True)
async def pay(ctx, item: str, count: int, total: int, checks: list):
    if "pay" not in ctx.resume_inputs:
        yield RequestInput(interrupt_id="pay", payload={"total": total}, response_schema=Decision)
    elif ctx.resume_inputs["pay"]["approve"]:
        paid = twin_flows.pay(twin_flows.Order(item=item, count=count, total=total))
        output = {"total": total, "checks": checks, **paid}
        yield Event(message=json.dumps(output), state=paid, output=output)


pipeline = Workflow(
    name="pipeline",
    input_schema=OrderInput,
    edges=[(START, price, (fraud, stock), JoinNode(name="join"), merge, pay)],
)
