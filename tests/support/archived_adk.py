"""The flows of the sessions in tests/stored_runs/format-1/native/adk. Their shape must not change.

Each session was stored by that format's generated `root_agent`, on ADK's `SqliteSessionService`:

| Session | Flow | Holds |
|---|---|---|
| `first` | `thread` | A paused run |
| `second` | `thread` | A finished run, and a paused one with a secret |
| `failed` | `thread` | A finished run, and a failed one |
| `twice` | `single` | Two runs that wait under one request id, the second with a secret |
"""

from typing import Annotated

from pydantic import BaseModel, SecretStr

from flowc import END, Flow, Merge, tool

calls = []


class Payment(BaseModel):
    who: str
    pin: SecretStr | None = None
    paid: Annotated[list[str], Merge.append] = []


@tool
def quote(who: str) -> int:
    calls.append(f"quote {who}")
    return len(who)


@tool(confirm=True)
def pay(who: str, amount: int) -> str:
    calls.append(f"pay {who}")
    return f"{amount} to {who}"


def check(state):
    calls.append(f"check {state.who}")
    if state.who == "nobody":
        raise ValueError("There is no such payee.")


def audit(state):
    calls.append(f"audit {state.who}")


async def settle(state, ctx):
    receipt = await ctx.call(pay, who=state.who, amount=await ctx.call(quote, who=state.who))
    return {
        "paid": f"{receipt}, pin {state.pin.get_secret_value()[::-1]}" if state.pin else receipt
    }


def payments(name, remember):
    flow = Flow(name, Payment, remember=remember)
    flow.node("check", check)
    flow.node("audit", audit)
    flow.node("settle", settle)
    flow.edge("check", ["audit", "settle"])
    flow.edge(["audit", "settle"], END)
    return flow


thread, single = payments("thread", ["paid"]), payments("single", [])
