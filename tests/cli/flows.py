"""The user's file in the command line's tests."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, SecretStr

from flowc import END, Executor, Flow, Map, Merge, SubFlow, tool


class State(BaseModel):
    n: int = 0
    log: Annotated[list[str], Merge.append] = []
    key: SecretStr = SecretStr("")
    paid: list[int] = []


def chain(name, *, remember=(), options=None, **nodes):
    flow = Flow(name, State, remember=remember)
    for (node, action), after in zip(nodes.items(), [*list(nodes)[1:], END], strict=True):
        flow.node(node, action, **(options or {}).get(node, {}))
        flow.edge(node, after)
    return flow


def add(state):
    return {"n": state.n + 1}


@tool(confirm=True, cost=0.25)
def pay(amount: int) -> int:
    with open("payments", "a") as payments:
        print(amount, file=payments)
    return amount


async def refund(state, ctx):
    name = await ctx.ask("Who is it for?", str)
    return {"log": f"{name} got {await ctx.call(pay, amount=state.n)}"}


async def interview(state, ctx):
    age = await ctx.ask("How old?", int)
    sure = await ctx.ask("Sure?", bool)
    return {"n": age, "log": str(sure), "key": await ctx.ask("Password?", SecretStr)}


def shout(state):
    print("from print")
    os.write(1, b"from the descriptor\n")
    subprocess.run([sys.executable, "-S", "-c", "print('from a child')"], check=True)


def leak(state):
    if not Path("fixed").exists():
        raise ValueError(f"bad key {state.key.get_secret_value()} \x1b[2J")


def note_first(state):
    with open("firsts", "a") as firsts:
        firsts.write("x")
    return {"log": "first"}


async def wait_for_go(state):
    Path("waiting").touch()
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return {"log": "second"}


async def sleep_in_a_thread(state):
    await asyncio.to_thread(time.sleep, 1000)


async def speak(state, ctx):
    ctx.progress("warming \x1b[2J[bold]up")
    for word in ("Hello", " from", f" {state.n}"):
        ctx.token(word)
        await asyncio.sleep(0)
    while state.key.get_secret_value() and not Path("go").exists():
        await asyncio.sleep(0.01)


@asynccontextmanager
async def connection():
    yield "connected"
    Path("closed").touch()


deps = "the module's"
trusting = Executor(before_tool=lambda call: -1)

simple = chain("simple", add=add)
gated = chain("gated", add=add, send=add, options={"send": {"pause": lambda s: {"n": s.n}}})
refunds = chain("refunds", refund=refund)
payouts = chain("payouts", each=Map(lambda s: [1, 2], pay, into="paid"))
questions = chain("questions", interview=interview)
noisy = chain("noisy", shout=shout)
failing = chain("failing", add=add, leak=leak)
exiting = chain("exiting", leave=lambda s: sys.exit(0))
slow = chain("slow", first=note_first, second=wait_for_go)
stuck = chain("stuck", nap=lambda s: time.sleep(1000), options={"nap": {"timeout": 0.05}})
stuck_too = chain("stuck_too", nap=sleep_in_a_thread, options={"nap": {"timeout": 0.05}})
speaker = chain("speaker", speak=speak)
voice = SubFlow(speaker, input=lambda n: {"n": n}, output=lambda s: {})
choir = chain("choir", sing=Map(lambda s: [1, 2], voice))
chat = chain("chat", remember=["log"], reply=lambda s: {"log": "hi"})
needy = chain("needy", use=lambda s, ctx: {"log": ctx.deps})


def fetch():
    """Its first result cannot be stored."""
    is_first = not Path("fetched").exists()
    Path("fetched").touch()
    return object() if is_first else 5


async def fetching(state, ctx):
    return {"n": await ctx.call(fetch)}


unusable = chain("unusable", fetching=fetching)


def slow_payment() -> int:
    with open("payments", "a") as payments:
        print("paid", file=payments)
    while not Path("go").exists():
        time.sleep(0.01)
    return 7


async def paying_slowly(state, ctx):
    return {"n": await ctx.call(slow_payment)}


late = chain("late", pay=paying_slowly, options={"pay": {"timeout": 1}})
