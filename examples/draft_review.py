"""A model drafts, and a person's own words drive each revision.

    flowc run examples/draft_review.py --input '{"brief": "Announce our move to Leeds"}'

Answer "ok" to accept a draft, or say what to change. It runs offline on a scripted model. Set
OPENAI_API_KEY or OPENAI_BASE_URL, and perhaps OPENAI_MODEL, for a real one.
"""

from typing import Annotated

from pydantic import BaseModel

from flowc import END, LLM, Context, Flow, Merge, ModelRequest, OpenAIModel, ScriptedModel

DRAFT = """Brief: {brief}
Last draft: {draft}
Feedback: {feedback}"""


class Letter(BaseModel):
    brief: str
    draft: str = ""
    feedback: Annotated[list[str], Merge.append] = []
    accepted: bool = False


async def review(state: Letter, ctx: Context):
    text = await ctx.ask('Say "ok", or what to change.', str, payload=state.draft)
    if text.strip(" .!\r\n").casefold() == "ok":
        return {"accepted": True}
    return {"feedback": text}


def offline(request: ModelRequest):
    """Stands in for a model."""
    brief, *_, feedback = request.messages[-1]["content"].splitlines()
    return f"Dear all: {brief.removeprefix('Brief: ')}. ({feedback})"


model = OpenAIModel.from_env("gpt-4o-mini") or ScriptedModel(offline)

flow = Flow("draft_review", Letter)
flow.node(
    "write",
    LLM(model, DRAFT, system="Write a short letter that heeds all the feedback.", into="draft"),
)
flow.node("review", review)
flow.edge("write", "review")
flow.route(
    "review", lambda s: s.accepted, {True: END, False: "write"}, max_loops=5, on_exhausted=END
)
