"""`Steps`: what generated code builds its `StateGraph` from."""

from __future__ import annotations

import sys
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from typing import Annotated, Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.constants import CONF, CONFIG_KEY_CHECKPOINTER
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer, Command
from typing_extensions import TypedDict

from flowc.engine import FlowGraph, KeptLoop, Options, Record, Shape, StaleCode, shape_of
from flowc_langgraph.compile.analysis import RESERVED, Layout
from flowc_langgraph.runtime.channels import Current, Input, Log, View, Whole
from flowc_langgraph.runtime.invocation import HANDOVER, Goto, Invocation
from flowc_langgraph.runtime.recorder import LOG
from flowc_langgraph.runtime.state_view import WHOLE

#: LangGraph writes the whole input to `__root__`. To fields, it would drop unknown keys.
_INPUT, _CURRENT = "__root__", "flowc:invocation"
#: Where a config holds the default of `durability=`. LangGraph's own lets steps outrun storage.
_DURABILITY = "__pregel_durability"
_Work = Callable[[Invocation, Any, RunnableConfig], Awaitable[Goto]]
_choosing_loop = threading.Lock()


class Step(Runnable[Mapping[str, Any], Command[str]]):
    """A LangGraph node that works under both `invoke` and `ainvoke`."""

    def __init__(self, steps: Steps, name: str, work: _Work) -> None:
        self._steps, self.name, self._work = steps, name, work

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
            if not goes_on and loop is not self._steps.loop:
                loop.close()


class Steps:
    """A flow's schemas and nodes. `options` are those of a runner, without `store`."""

    def __init__(self, graph: FlowGraph, **options: Any) -> None:
        self.graph, self.layout = graph, Layout(graph)
        self.options = Options(**{k: v for k, v in options.items() if v is not None})
        #: For `graph.invoke`, which calls nodes from plain threads: see `Invocation.loop`.
        self.loop = KeptLoop()
        types = {name: field.annotation for name, field in graph.schema.fields.items()}
        #: A field that cannot have a channel of its name is shown with the others, in one.
        self.shown_whole = not types or not RESERVED.isdisjoint(types)

        self.input: Any = Annotated[graph.state, Input]
        current = Annotated[Any, Current(partial(Invocation, self))]
        self.state = _schema("Step", {_CURRENT: current, _INPUT: self.input})
        self.output = _schema(
            graph.state.__name__,
            {
                name: Annotated[t, View(t, name)]
                for name, t in types.items()
                if name not in RESERVED
            },
        )

        layout = self.layout
        self.begin = Step(self, layout.begin, Invocation.begin)
        self.merge = Step(self, layout.merge, lambda now, _, config: now.merge(config))
        self.pause = Step(self, layout.pause, lambda now, _, config: now.pause(config))

    def node(self, name: str) -> Step:
        """Runs the flow's node of that name, with its retries, timeout and route."""
        return Step(self, name, lambda now, _, config: now.visit(name, config))

    @cached_property
    def shape(self) -> Shape:
        return shape_of(self.graph)

    @property
    def shape_record(self) -> Record:
        return {"type": "shape", "shape": dict(self.shape)}

    def compile(
        self, builder: StateGraph[Any], checkpointer: Checkpointer, *, name: str
    ) -> CompiledStateGraph[Any]:
        if missing := self.layout.nodes - builder.nodes.keys():
            raise StaleCode(
                f"Flow {self.graph.name!r} has changed, and now needs the node {min(missing)!r}. "
                "Run `flowc compile` again."
            )
        builder.channels[LOG] = Log()
        builder.channels[WHOLE] = Whole(self.graph.state if self.shown_whole else None)
        graph = builder.compile(checkpointer, name=name)
        fields = list(self.graph.schema.fields)
        graph.stream_channels = WHOLE if self.shown_whole else fields
        graph.output_channels = WHOLE if self.shown_whole else [*fields, WHOLE]
        # The kernel holds the run to `max_steps` and `concurrency`, so LangGraph's limits go.
        graph.config = {"recursion_limit": sys.maxsize}
        if self.layout.merge in builder.nodes:
            graph.config["max_concurrency"] = 2 * len(builder.nodes)  # with each one's writes
        if checkpointer:
            graph.config[CONF] = {_DURABILITY: "sync"}
        return graph


def _for_user_code(config: RunnableConfig) -> RunnableConfig:
    """A graph that a node calls is traced and streamed, but has its own limits and no checkpoints.

    As a subgraph it would resume where it was, while on other targets it starts afresh.
    """
    inherited, configurable = config.copy(), config[CONF].copy()
    inherited.pop("recursion_limit", None)
    inherited.pop("max_concurrency", None)
    for key in (CONFIG_KEY_CHECKPOINTER, _DURABILITY, HANDOVER):
        configurable.pop(key, None)
    inherited[CONF] = configurable
    return inherited


def _schema(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields)  # type: ignore[operator]
