"""The default rests on a config key that LangGraph does not document."""

import asyncio

from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel
from support.flows import chain

from flowc import compile_flow


class State(BaseModel):
    n: int = 0


class SlowSaver(InMemorySaver):
    writing = 0

    async def aput(self, *args, **kwargs):
        self.writing += 1
        await asyncio.sleep(0.05)
        self.writing -= 1
        return await super().aput(*args, **kwargs)


async def test_a_node_waits_for_the_last_checkpoint_by_default():
    async def writes_under_way(**options):
        saver, seen = SlowSaver(), []

        async def look(state):
            await asyncio.sleep(0.01)
            seen.append(saver.writing)

        graph = compile_flow(chain(State, look, look, look), "langgraph").module.build(saver)
        await graph.ainvoke({}, {"configurable": {"thread_id": "t"}}, **options)
        return seen

    assert await writes_under_way() == [0, 0, 0]
    assert any(await writes_under_way(durability="async"))
