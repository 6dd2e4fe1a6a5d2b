"""The flow of the paused Agents in tests/stored_runs. Its shape must never change.

`python -m support.archived_agents FOLDER/agents`, from tests/, stores new runs for a new format.
"""

import asyncio
import sys
from pathlib import Path

from pydantic import BaseModel

from flowc import END, Agent, Flow, ScriptedModel, Tool, ToolRequest, compile_flow, tool
from support.archived import archive

calls = []


class Claim(BaseModel):
    reply: str = ""
    tickets: list[str] = []


def mail(to: str) -> str:
    calls.append(f"mail {to}")
    return "sent"


@tool(confirm=True)
def refund(cents: int) -> str:
    calls.append(f"refund {cents}")
    return "refunded"


@tool
def ticket(reference: int) -> str:
    calls.append(f"ticket {reference}")
    return f"T{reference}"


def script(request):
    calls.append("model")
    mails = [ToolRequest("mail", {"to": to}) for to in ("customer", "accounts")]
    turn = sum(message["role"] == "assistant" for message in request.messages)
    return [mails, ToolRequest("refund", {"cents": 450}), request.messages[0]["content"]][turn]


async def file(claim, ctx):
    async def branch(reference):
        return await ctx.call(ticket, reference=await ctx.once("reference", lambda: reference))

    tickets = await asyncio.gather(branch(1), branch(2))
    return {"tickets": [*tickets, await ctx.ask("Any other?")]}


def flow(wording):
    tools = [Tool(mail, description=wording), refund]
    built = Flow("claim", Claim)
    built.node("start", lambda claim: None)
    built.node("agent", Agent(ScriptedModel(script), wording, tools=tools, into="reply"))
    built.node("file", file)
    built.edge("start", ["agent", "file"])
    built.edge(["agent", "file"], END)
    return built


async def store_runs(target, file):
    async with compile_flow(flow("Settle it."), target, store=file) as runner:
        for run_id in ("same", "reworded"):
            await runner.run(run_id=run_id)


if __name__ == "__main__":
    from support import archived_agents  # under the name that the tests know its classes by

    archive(Path(sys.argv[1]), archived_agents.store_runs)
