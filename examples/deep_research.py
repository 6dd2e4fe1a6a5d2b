"""Clarifies a question over several turns, researches its topics side by side, and reports.

    flowc run examples/deep_research.py --input '{"question": "How should I heat my house?"}'

It runs offline on a scripted model. Set OPENAI_API_KEY or OPENAI_BASE_URL, and perhaps
OPENAI_MODEL, for a real one. `search` reads a few built-in notes: put a search engine there.
"""

import json
import re
from typing import Annotated

from pydantic import BaseModel, Field

from flowc import (
    END,
    LLM,
    Call,
    Context,
    Flow,
    Map,
    Merge,
    ModelRequest,
    OpenAIModel,
    ScriptedModel,
    SubFlow,
    generate,
    tool,
)

CLARIFY = "Ask one question that would sharpen this research. If it is clear, ask nothing."
PLAN = "Split this research into topics, each a short search query."
REFLECT = "If the notes leave a gap in the topic, give one more search query. Else leave it empty."
REPORT = "Write a short report that answers the question from the findings alone."
NOTES = [
    "A heat pump moves warmth from outdoors, and gives more heat than the electricity it uses.",
    "Larger radiators let a heating system run cooler, and so more efficiently.",
    "Loft insulation is often the cheapest way to cut heat loss.",
    "Sealing draughts helps, as long as the house is still ventilated.",
]


class Clarification(BaseModel):
    question: str | None = None


class Topics(BaseModel):
    topics: list[str] = Field(min_length=1, max_length=4)


class Finding(BaseModel):
    topic: str
    notes: list[str]


class FollowUp(BaseModel):
    query: str


class Topic(BaseModel):
    topic: str
    query: str
    notes: Annotated[list[str], Merge.keyed(str.casefold)] = []


class Research(BaseModel):
    question: str
    details: Annotated[list[str], Merge.append] = []
    clear: bool = False
    topics: list[str] = []
    findings: list[Finding] = []
    report: str = ""


@tool(retries=2, timeout=10)
async def search(query: str, ctx: Context) -> list[str]:
    ctx.progress(f"Searching for {query}")
    words = set(re.findall(r"\w{4,}", query.lower()))
    return [note for note in NOTES if words & set(re.findall(r"\w+", note.lower()))]


async def clarify(state: Research, ctx: Context):
    known = "\n".join([state.question, *state.details])
    question = (await generate(ctx, model, known, Clarification, system=CLARIFY)).question
    if not question:
        return {"clear": True}
    return {"details": f"Q: {question} A: {await ctx.ask(question, str)}"}


def offline(request: ModelRequest):
    """Stands in for a model."""
    task, prompt = (message["content"] for message in request.messages[:2])
    if task == CLARIFY:
        questions = ["How old is the house?", "What is your budget?"]
        return {"question": next((q for q in questions if q not in prompt), None)}
    if task == PLAN:
        return {"topics": ["pump", "insulation"]}
    if task == REFLECT:
        gap = "radiators" if prompt.startswith("Topic: pump") else "draughts"
        return {"query": "" if gap in prompt else gap}
    findings = json.loads(prompt.rpartition("\nFindings: ")[2])
    return "\n".join(f"{found['topic']}: {' '.join(found['notes'])}" for found in findings)


model = OpenAIModel.from_env("gpt-4o-mini") or ScriptedModel(offline)

researcher = Flow("researcher", Topic)
researcher.node("search", Call(search, into="notes"))
researcher.node(
    "reflect", LLM(model, "Topic: {topic}\nNotes: {notes}", system=REFLECT, output=FollowUp)
)
researcher.edge("search", "reflect")
researcher.route(
    "reflect", lambda s: bool(s.query), {True: "search", False: END}, max_loops=2, on_exhausted=END
)
research_topic = SubFlow(
    researcher,
    input=lambda topic: {"topic": topic, "query": topic},
    output=lambda s: Finding(topic=s.topic, notes=s.notes),
)

flow = Flow("deep_research", Research)
flow.node("clarify", clarify)
flow.node("plan", LLM(model, "{question}\n{details}", system=PLAN, output=Topics))
flow.node("research", Map("topics", research_topic, into="findings"))
flow.node(
    "write", LLM(model, "{question}\n{details}\nFindings: {findings}", system=REPORT, into="report")
)
flow.route(
    "clarify", lambda s: s.clear, {True: "plan", False: "clarify"}, max_loops=3, on_exhausted="plan"
)
flow.edge("plan", "research")
flow.edge("research", "write")
flow.edge("write", END)
