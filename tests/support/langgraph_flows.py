"""Small flows for the LangGraph target's tests, and their generated graphs."""

from collections import Counter
from typing import Annotated

from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from flowc import END, Flow, Merge, compile_flow

THREAD = {"configurable": {"thread_id": "t"}}
YES, NO = {"approve": True}, {"approve": False}


class Tally(BaseModel):
    n: int = 0
    notes: Annotated[list[str], Merge.append] = []


class Notes(Counter):
    """Makes nodes that note their name, and counts how often each has run."""

    def node(self, name, failures=0):
        async def note(state):
            self[name] += 1
            if self[name] <= failures:
                raise ValueError(f"{name} broke")
            return {"notes": name}

        return note


def line(*, state=Tally, gated=(), remember=(), **nodes):
    flow = Flow("line", state, remember=remember)
    for (name, action), after in zip(nodes.items(), [*list(nodes)[1:], END], strict=True):
        flow.node(name, action, pause=name in gated)
        flow.edge(name, after)
    return flow


def fork(*, state=Tally, gated=(), **branches):
    flow = Flow("fork", state)
    flow.node("split", lambda state: None)
    for name, action in branches.items():
        flow.node(name, action, pause=name in gated)
    flow.join("meet")
    flow.edge("split", list(branches))
    flow.edge(list(branches), "meet")
    flow.edge("meet", END)
    return flow


def plain(flow):
    """The generated `graph`, which has no checkpointer."""
    return compile_flow(flow, "langgraph").module.graph


def saved(flow, saver=None, **options):
    return compile_flow(flow, "langgraph").module.build(saver or InMemorySaver(), **options)


def asked(output):
    """The ids of the requests that an invocation has paused for."""
    (pause,) = output["__interrupt__"]
    return [request["id"] for request in pause.value["requests"]]
