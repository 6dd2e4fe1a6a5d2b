"""`Steps`: what generated code builds its `StateGraph` from."""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Command
from typing_extensions import TypedDict

from flowc.engine import Deployment, FlowGraph, StaleCode, Wiring
from flowc_langgraph.compile.analysis import RESERVED
from flowc_langgraph.runtime import channels, compat
from flowc_langgraph.runtime.graph import FlowStateGraph
from flowc_langgraph.runtime.invocation import HANDOVER, Goto, Invocation
from flowc_langgraph.runtime.program import Program
from flowc_langgraph.runtime.recorder import LOG, SIZE
from flowc_langgraph.runtime.state_view import WHOLE

#: LangGraph writes the whole input to `__root__`. To fields, it would drop unknown keys.
_INPUT, _CURRENT = "__root__", "flowc:invocation"
_Work = Callable[[Invocation, Any, RunnableConfig], Awaitable[Goto]]
_choosing_loop = threading.Lock()


class Step(Runnable[Mapping[str, Any], Command[str]]):
    """A LangGraph node that works under both `invoke` and `ainvoke`."""

    def __init__(self, program: Program, name: str, work: _Work) -> None:
        self._program, self.name, self._work = program, name, work

    async def ainvoke(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Command[str]:
        assert config is not None
        invocation: Invocation = input[_CURRENT]
        var_child_runnable_config.set(_for_user_code(config))  # each node has its own context
        return await invocation.step(self._work(invocation, input.get(_INPUT), config), config)

    def invoke(
        self, input: Mapping[str, Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> Command[str]:
        invocation: Invocation = input[_CURRENT]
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


class Steps:
    """A flow's schemas and nodes. `options` are those of a runner, without `store`."""

    def __init__(self, graph: FlowGraph, wiring: Wiring | None = None, **options: Any) -> None:
        program = self._program = Program(Deployment(graph, wiring, **options))
        self.input: Any = Annotated[graph.state, channels.InputChannel]
        current = Annotated[Any, channels.InvocationChannel(partial(Invocation, program))]
        self.state = _schema("Step", {_CURRENT: current, _INPUT: self.input})
        self.state.program = program  # a copy of the graph keeps its schemas, and little else
        types = {name: field.annotation for name, field in graph.schema.fields.items()}
        self.output = _schema(
            graph.state.__name__,
            {
                name: Annotated[t, channels.FieldChannel(t, name)]
                for name, t in types.items()
                if name not in RESERVED
            },
        )

        layout = program.layout
        self.begin = Step(program, layout.begin, Invocation.begin)
        self.merge = Step(program, layout.merge, lambda now, _, config: now.merge(config))
        self.pause = Step(program, layout.pause, lambda now, _, config: now.pause(config))

    def node(self, name: str) -> Step:
        """Runs the flow's node of that name, with its retries, timeout and route."""
        return Step(self._program, name, lambda now, _, config: now.visit(name, config))

    def compile(
        self, builder: StateGraph[Any], checkpointer: Checkpointer, *, name: str
    ) -> CompiledStateGraph[Any]:
        self._check_drawing(builder)
        program = self._program
        if program.layout.pause not in builder.nodes:  # a run may have paused under earlier code
            builder.add_node(program.layout.pause, self.pause)  # type: ignore[type-var]
        fields, is_whole = list(program.graph.schema.fields), program.is_shown_whole
        graph = compat.compile_as(
            FlowStateGraph,
            builder,
            checkpointer,
            name=name,
            hidden={
                LOG: channels.LogChannel(),
                SIZE: channels.SizeChannel(int),
                WHOLE: channels.WholeStateChannel(program.graph.state if is_whole else None),
            },
            replaced={START: channels.StartChannel(self.input)},
            streamed=WHOLE if is_whole else fields,
            returned=WHOLE if is_whole else [*fields, WHOLE],
        )
        # The kernel holds the run to `max_steps` and `concurrency`, so LangGraph's limits go.
        graph.config = {"recursion_limit": sys.maxsize}
        if program.layout.merge in builder.nodes:
            graph.config["max_concurrency"] = 2 * len(builder.nodes)  # with each one's writes
        return graph

    def _check_drawing(self, builder: StateGraph[Any]) -> None:
        """The kernel picks each next node, so a missing edge would mislead the graph's readers."""
        layout = self._program.layout
        runs = {alias: name for name, alias in layout.names.items()}
        lacks = [] if builder.edges == {(START, layout.begin)} else ["one edge from START alone"]
        for name, leads in layout.destinations().items():
            node = builder.nodes.get(name)
            if node is None or getattr(node.runnable, "name", None) != runs.get(name, name):
                lacks.insert(0, f"the node {name!r}")
                continue
            drawn = node.ends or ()
            lacks += [f"an edge from {name!r} to {to!r}" for to in leads if to not in drawn]
        if lacks:
            raise StaleCode(
                f"Flow {layout.graph.name!r} or its generated graph has changed, and now needs "
                f"{lacks[0]}. Run `flowc compile` again."
            )


def _for_user_code(config: RunnableConfig) -> RunnableConfig:
    """A graph that a node calls is traced and streamed, but has its own limits and no checkpoints.

    As a subgraph it would resume where it was, while on other targets it starts afresh.
    """
    inherited, configurable = config.copy(), compat.without_checkpoints(config["configurable"])
    inherited.pop("recursion_limit", None)
    inherited.pop("max_concurrency", None)
    configurable.pop(HANDOVER, None)
    inherited["configurable"] = configurable
    return inherited


def _schema(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields)  # type: ignore[operator]
