"""A model writes a graph of tasks. When one fails, it learns why and plans a way round.

    flowc run examples/plan_replan.py --input '{"goal": "Price a trip to Paris, with a hotel"}'

It runs offline on a scripted model. Set OPENAI_API_KEY or OPENAI_BASE_URL, and perhaps
OPENAI_MODEL, for a real one.
"""

import re

from flowc import (
    END,
    LLM,
    Context,
    Flow,
    ModelRequest,
    OpenAIModel,
    PlanState,
    ScriptedModel,
    Task,
    add_plan_executor,
    plan_blockers,
    plan_stalled,
    tool,
)

PLANNER = """Plan the goal as tasks of these kinds:
- quote: its input is "flight", "train" or "hotel", and it gives a price.
- total: it has no input, and adds the prices of its prerequisites.
A task that has finished never runs again, so give a replacement a new id.
To repair a blocked task, propose it again with its own id and other prerequisites."""
PRICES = {"train": 120, "hotel": 210}


class Trip(PlanState):
    goal: str
    answer: str = ""


@tool
async def get_price(item: str) -> int:
    if item not in PRICES:
        raise LookupError(f"No {item} is available.")
    return PRICES[item]


async def quote(task: Task, state: Trip, ctx: Context) -> int:
    return await ctx.call(get_price, item=task.input)


async def total(task: Task, state: Trip, ctx: Context) -> int:
    return sum(result.output for result in state.results)  # those of its prerequisites


def situation(state: Trip) -> str:
    lines = [f"Goal: {state.goal}"]
    lines += [f"Proposed: {task}" for task in state.tasks]
    lines += [f"Finished: {result}" for result in state.results]
    lines += [f"Blocked: {id}, as {why}" for id, why in plan_blockers(state).items()]
    return "\n".join(lines)


def offline(request: ModelRequest):
    """Stands in for a model."""
    prompt = request.messages[-1]["content"]
    if request.schema is None:
        cost = re.findall(r"'sum', output=(\d+)", prompt)[0]
        return f"No flight is available. By train, the trip costs {cost}."
    if "Blocked" in prompt:
        return [Task("train", "quote", "train"), Task("sum", "total", None, ["train", "hotel"])]
    return [
        Task("flight", "quote", "flight"),
        Task("hotel", "quote", "hotel"),
        Task("sum", "total", None, ["flight", "hotel"]),
    ]


model = OpenAIModel.from_env("gpt-4o-mini") or ScriptedModel(offline)

flow = Flow("plan_replan", Trip)
flow.node("plan", LLM(model, situation, system=PLANNER, into="tasks"))
add_plan_executor(flow, {"quote": quote, "total": total}, on_idle="check")
flow.join("check")
flow.node("report", LLM(model, situation, system="Report the outcome in a line.", into="answer"))
flow.edge("plan", "dispatch")
flow.route(
    "check", plan_stalled, {True: "plan", False: "report"}, max_loops=3, on_exhausted="report"
)
flow.edge("report", END)
