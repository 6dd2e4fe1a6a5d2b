"""The graph that LangGraph runs for a flow.

Each of the flow's nodes is a node of it, and answers with a `Command` to the nodes that are due.
LangGraph's own edges would differ in when joins run, and in what a failure or a pause holds back.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Annotated, Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph import START, StateGraph
from langgraph.types import Checkpointer, Command

from flowc_langgraph.runtime import channels, compat
from flowc_langgraph.runtime.graph import FlowStateGraph
from flowc_langgraph.runtime.invocation import CURRENT, Goto, Invocation
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.recorder import LOG, SIZE
from flowc_langgraph.runtime.schemas import context_schema, type_of, typed_dict
from flowc_langgraph.runtime.settings import HANDOVER
from flowc_langgraph.runtime.state_view import WHOLE
from flowc_langgraph.runtime.subgraphs import subgraph, subgraphs_of
from flowc_langgraph.runtime.transcripts import IDS
from flowc_langgraph.runtime.writes import NodeInput

#: Has the input in a thread that format 1 left before `begin`, which was then a step of its own.
_INPUT = "__root__"
#: A tool may make a sub-flow anew for each call, so the number that are kept is bounded.
_SUBGRAPHS_KEPT = 1024
_Work = Callable[[Invocation, RunnableConfig], Awaitable[Goto]]
_choosing_loop = threading.Lock()


class Step(Runnable[NodeInput, Command[str]]):
    """A LangGraph node that works under both `invoke` and `ainvoke`."""

    def __init__(self, program: Program, name: str, work: _Work) -> None:
        self._program, self._work, self._node = program, work, name
        self.name = name

    async def ainvoke(
        self, input: NodeInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Command[str]:
        assert config is not None
        invocation: Invocation = input.owner
        var_child_runnable_config.set(_for_user_code(config))  # each node has its own context
        return await invocation.step(self._node, self._work(invocation, config), config)

    def invoke(
        self, input: NodeInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Command[str]:
        invocation: Invocation = input.owner
        invocation.blocking, goes_on = True, False
        with _choosing_loop:  # siblings come from threads of their own
            loop = invocation.loop
        try:
            command = loop.run(self.ainvoke(input, config))
            goes_on = bool(command.goto)
            return command
        finally:
            if not goes_on and loop is not self._program.loop:
                loop.close()


def lowered(
    program: Program, stated: StateGraph[Any], checkpointer: Checkpointer
) -> FlowStateGraph:
    flow, layout, is_whole = program.graph, program.layout, program.is_shown_whole
    program.subgraph_of = lru_cache(_SUBGRAPHS_KEPT)(partial(subgraph, program=program))
    input: Any = Annotated[Any, channels.InputChannel]
    current = Annotated[Any, channels.InvocationChannel(program)]
    builder = StateGraph(
        typed_dict("Step", {CURRENT: current, _INPUT: input}),
        context_schema(program),
        input_schema=input,
    )
    # A run may have paused under earlier code, so `pause` is there even if this flow cannot.
    work: dict[str, _Work] = {layout.begin: Invocation.begin, layout.pause: Invocation.pause}
    if layout.merge in layout.nodes:
        work[layout.merge] = Invocation.merge
    work |= {alias: partial(Invocation.visit, name=name) for name, alias in layout.names.items()}
    for name in work:
        builder.add_node(name, Step(program, name, work[name]))  # type: ignore[type-var]
    builder.add_edge(START, layout.begin)

    builder.channels |= {
        LOG: channels.LogChannel(),
        SIZE: channels.SizeChannel(int),
        WHOLE: channels.WholeStateChannel(dict, program.outputs),
    }
    if program.message_fields:
        builder.channels[IDS] = channels.IdsChannel(Any)
    for name in () if is_whole else program.outputs:
        builder.channels[name] = channels.FieldChannel(type_of(name, program), name)
    graph = compat.compile_as(
        FlowStateGraph,
        builder,
        checkpointer,
        name=flow.name,
        replaced={START: channels.StartChannel(Any)},
        read=CURRENT,
        shown=WHOLE if is_whole else list(program.outputs),
        subgraphs=subgraphs_of(layout, program),
        helpers=[layout.begin, layout.merge, layout.pause],
        hidden=[layout.begin, layout.merge],  # an interrupt would be hidden with its node
        first=layout.begin,
    )
    graph.builder = stated
    # The kernel holds the run to `max_steps` and `concurrency`, so LangGraph's limits go.
    graph.config = {"recursion_limit": sys.maxsize}
    if layout.merge in work:
        graph.config["max_concurrency"] = 2 * len(work)  # with each one's writes
    return graph


def _for_user_code(config: RunnableConfig) -> RunnableConfig:
    """A graph that a node calls is traced and streamed, but has its own limits and no checkpoints.

    With checkpoints it would resume where it was, while on other targets it starts afresh.
    """
    inherited, configurable = config.copy(), compat.without_checkpoints(config["configurable"])
    inherited.pop("recursion_limit", None)
    inherited.pop("max_concurrency", None)
    configurable.pop(HANDOVER, None)
    inherited["configurable"] = configurable
    return inherited
