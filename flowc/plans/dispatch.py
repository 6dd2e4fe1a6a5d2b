"""`Dispatch`: the node that runs a plan's tasks, each as soon as its prerequisites allow."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flowc.actions.map import ends_the_run
from flowc.actions.subflow import SubFlow
from flowc.errors import FlowError, did_you_mean
from flowc.ir.graph import END, Action, FlowGraph, Mistake
from flowc.ir.mistakes import signature_mistake
from flowc.kernel.context import Context
from flowc.kernel.outcome import first_halt
from flowc.kernel.tasks import is_cancellation
from flowc.plans.status import unmet_needs
from flowc.plans.tasks import PlanState, Task, TaskResult
from flowc.requests import Paused
from flowc.state.frozen import frozen_list
from flowc.state.merge import Reset
from flowc.state.schema import Schema
from flowc.tools.dependencies import run_in_order
from flowc.tools.functions import AsyncFunction, arity, as_async
from flowc.tools.tool import is_tool

if TYPE_CHECKING:
    from flowc.builder import Flow

#: Functions and `SubFlow`s. To mypy, a dict of functions that differ holds nothing callable.
Handlers = Mapping[str, Any]
#: Runs a task, given its prerequisites' results.
RunTask = Callable[[Task, list[TaskResult]], Awaitable[TaskResult]]


def add_plan_executor(
    flow: Flow[Any],
    handlers: Handlers,
    on_idle: str = END,
    name: str = "dispatch",
    max_fanout: int = 8,
) -> None:
    """Adds a node that runs the state's tasks until none can run, then leads to `on_idle`."""
    flow.node(name, Dispatch(handlers, max_fanout=max_fanout))
    flow.edge(name, on_idle)


@dataclass(frozen=True)
class Dispatch(Action):
    """Runs each task by its kind's handler: `fn(task)`, `fn(task, state, ctx)` or a `SubFlow`.

    A handler returns the task's output, or a `TaskResult`. Its `state.results` holds the results
    of the task's prerequisites and no others.
    """

    handlers: Handlers
    _: KW_ONLY
    max_fanout: int = 8

    async def run(self, state: PlanState, ctx: Context) -> Mapping[str, Any]:
        return await self.schedule(state, lambda task, given: self.run_task(task, given, ctx))

    async def schedule(self, state: PlanState, run_task: RunTask) -> Mapping[str, Any]:
        """Runs every task that can run, and returns the node's writes."""
        tasks = {task.id: task for task in state.tasks}
        place = {id: index for index, id in enumerate(tasks)}
        results = {result.task_id: result for result in state.results}
        halts: dict[str, BaseException] = {}

        def in_proposed_order(ids: Any) -> list[TaskResult]:
            return [results[id] for id in sorted(ids, key=lambda id: (place.get(id, -1), id))]

        async def start(id: str) -> bool:
            task = tasks[id]
            try:
                results[id] = await run_task(task, in_proposed_order(set(task.prerequisites)))
            except (Exception, Paused) as halt:
                halts[id] = halt
                return False
            return not results[id].failed

        await run_in_order(unmet_needs(state), start, self.max_fanout)
        if halts:
            raise first_halt([halts[id] for id in tasks if id in halts])
        ordered, before = in_proposed_order(results), len(state.results)
        # Appending stores only what is new, but a task that had to wait may belong further up.
        appends = all(old is new for old, new in zip(state.results, ordered, strict=False))
        return {"results": ordered[before:] if appends else Reset(ordered)}

    async def run_task(self, task: Task, given: list[TaskResult], ctx: Context) -> TaskResult:
        """One task's result, given those of its prerequisites. Raises `Paused`."""
        freeze = ctx.frame.state.schema.codec.freeze
        result: TaskResult = freeze(await ctx.branch(task.id, self.handle, task, *given))
        return result

    async def handle(self, ctx: Context, task: Task, *given: TaskResult) -> Any:
        state = ctx.frame.state
        freeze = state.schema.codec.freeze
        if task.kind not in self._work:
            fix = did_you_mean(task.kind, self._work)
            return TaskResult(task.id, None, True, f"No handler for kind {task.kind!r}. {fix}")
        seen = state.schema.instance(state.values | {"results": frozen_list(given)})
        try:
            return freeze(_as_result(await self._work[task.kind](task, seen, ctx), task))
        except (Exception, asyncio.CancelledError) as error:
            if is_cancellation(error) or ends_the_run(error):
                raise
            message = (
                error.message
                if isinstance(error, FlowError)
                else ctx.frame.session.secrets.describe(error)
            )
            return TaskResult(task.id, None, True, message)

    def mistakes(self, schema: Schema) -> Iterator[Mistake]:
        if not issubclass(schema.model, PlanState):
            message = f"The state, {schema.model.__name__}, cannot hold a plan."
            yield Mistake("bad-state", message, "Make it a subclass of PlanState.")
        if type(self.max_fanout) is not int or self.max_fanout < 1:
            yield Mistake(
                "bad-option", f"It has max_fanout={self.max_fanout!r}.", "Give 1 or more."
            )
        if not isinstance(self.handlers, Mapping):
            message = f"Its handlers are a {type(self.handlers).__name__}."
            yield Mistake("bad-option", message, "Give a mapping of each kind to its function.")
            return
        for kind, handler in self.handlers.items():
            subject = f"The handler of {kind!r}"
            if is_tool(handler):
                fix = f"Call it: lambda task, state, ctx: ctx.call({handler.name}, **task.input)."
                yield Mistake("bad-signature", f"{subject} is a tool.", fix)
            elif not isinstance(handler, SubFlow):
                yield from signature_mistake(subject, handler, {1: "task", 3: "task, state, ctx"})
            else:
                yield from handler.mistakes(schema)
                if handler.input is not None:
                    yield from signature_mistake(
                        "input=", handler.input, {1: "task", 2: "task, state"}
                    )

    def children(self) -> Sequence[FlowGraph]:
        return [each.graph for each in self.handlers.values() if isinstance(each, SubFlow)]

    @cached_property
    def _work(self) -> dict[str, AsyncFunction]:
        return {kind: _as_work(handler) for kind, handler in self.handlers.items()}


def _as_work(handler: Callable[..., Any] | SubFlow) -> AsyncFunction:
    if isinstance(handler, SubFlow):
        return lambda task, *rest: handler.run_item(task if handler.input else task.input, *rest)
    fn = as_async(handler)
    return fn if arity(handler, 1, 3) == 3 else lambda task, _state, _ctx: fn(task)


def _as_result(returned: Any, task: Task) -> TaskResult:
    if not isinstance(returned, TaskResult):
        return TaskResult(task.id, returned)
    if returned.task_id != task.id:
        raise ValueError(
            f"The handler returned the result of {returned.task_id!r}. "
            "Return TaskResult(task.id, ...), or just the output."
        )
    return returned
