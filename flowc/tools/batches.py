"""Several calls at once. A failure never cancels the others, and is raised as itself."""

from __future__ import annotations

import asyncio
import graphlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from flowc.errors import UsageError, did_you_mean
from flowc.tools.clock import Clock
from flowc.tools.dependencies import run_in_order
from flowc.tools.functions import as_async
from flowc.tools.retry import DEFAULT_BACKOFF, with_retries
from flowc.tools.tool import Tool

#: A tool or its name, with its arguments.
CallSpec = tuple[Any, Mapping[str, Any]]
Work = Callable[[], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Step:
    """A call in `run_plan`. `args` may be a function of the results of `depends_on`, by id."""

    id: str
    tool: Any
    args: Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]] = field(
        default_factory=dict
    )
    depends_on: Sequence[str] = ()


class StepResult(NamedTuple):
    status: Literal["done", "failed", "skipped"]
    value: Any = None
    error: Exception | None = None


class Batches(ABC):
    """The executor's methods for more than one call."""

    clock: Clock

    @abstractmethod
    def find(self, tool: Any) -> Tool[..., Any]: ...

    @abstractmethod
    async def run_spec(self, spec: Any, args: Mapping[str, Any] | None = None, /) -> Any: ...

    async def run_many(
        self, calls: Iterable[CallSpec], concurrency: int = 8, *, return_errors: bool = False
    ) -> list[Any]:
        """The results in input order. All calls finish, then the first error is raised."""
        return await _in_input_order(self._work(calls), concurrency, return_errors)

    async def as_completed(
        self, calls: Iterable[CallSpec], concurrency: int = 8, *, return_errors: bool = False
    ) -> AsyncGenerator[tuple[int, Any], None]:
        """Yields each `(index, result)` as it comes. Closing it early cancels the rest."""
        results: asyncio.Queue[tuple[int, Any] | None] = asyncio.Queue()
        work = self._work(calls)
        task = asyncio.create_task(_each(work, concurrency, return_errors, results.put_nowait))
        task.add_done_callback(lambda _: results.put_nowait(None))
        try:
            while result := await results.get():
                yield result
            await task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def run_plan(self, steps: Iterable[Step], concurrency: int = 8) -> dict[str, StepResult]:
        """Runs each step once those it depends on are done. A failure skips its dependents."""
        plan = _checked_plan(list(steps))
        tools = {id: self.find(step.tool) for id, step in plan.items()}
        results = dict.fromkeys(plan, StepResult("skipped"))

        async def start(id: str) -> bool:
            args = plan[id].args
            try:
                if callable(args):
                    args = args({other: results[other].value for other in plan[id].depends_on})
                results[id] = StepResult("done", await self.run_spec(tools[id], args))
            except Exception as error:
                results[id] = StepResult("failed", error=error)
            return results[id].status == "done"

        needs = {id: step.depends_on for id, step in plan.items()}
        await run_in_order(needs, start, _checked_cap(concurrency))
        return results

    async def parallel(
        self,
        *work: Callable[[], Any],
        concurrency: int = 8,
        retries: int = 0,
        timeout: float | None = None,
        backoff: float = DEFAULT_BACKOFF,
        return_errors: bool = False,
    ) -> list[Any]:
        """Like `run_many`, for functions that are not tools: no hooks, guards or ledger."""
        if not all(map(callable, work)):
            raise UsageError("parallel takes functions, so that it can retry: `lambda: f(x)`.")

        def attempts(fn: Callable[[], Any]) -> Work:
            policy, run = Tool(fn, retries=retries, timeout=timeout, backoff=backoff), as_async(fn)
            return partial(with_retries, lambda _attempt: run(), policy, self.clock)

        return await _in_input_order(list(map(attempts, work)), concurrency, return_errors)

    def _work(self, calls: Iterable[CallSpec]) -> list[Work]:
        return [partial(self.run_spec, self.find(tool), args) for tool, args in calls]


async def _each(
    work: Sequence[Work],
    concurrency: int,
    return_errors: bool,
    deliver: Callable[[tuple[int, Any]], None],
) -> None:
    async def start(index: int) -> bool:
        try:
            result = await work[index]()
        except Exception as error:
            if not return_errors:
                raise
            result = error
        deliver((index, result))
        return True

    await run_in_order(dict.fromkeys(range(len(work)), ()), start, _checked_cap(concurrency))


async def _in_input_order(work: Sequence[Work], concurrency: int, return_errors: bool) -> list[Any]:
    results: list[Any] = [None] * len(work)
    await _each(work, concurrency, return_errors, lambda done: results.__setitem__(*done))
    return results


def _checked_cap(concurrency: int) -> int:
    if type(concurrency) is not int or concurrency < 1:
        raise UsageError(f"concurrency={concurrency!r} must be a whole number, 1 or more.")
    return concurrency


def _checked_plan(steps: Sequence[Step]) -> dict[str, Step]:
    plan = {step.id: step for step in steps}
    if len(plan) < len(steps):
        ((id, _),) = Counter(step.id for step in steps).most_common(1)
        raise UsageError(f"Two steps have the id {id!r}. Rename one.")
    for step in steps:
        if isinstance(step.depends_on, str):
            raise UsageError(f"Give step {step.id!r} a list: depends_on=[{step.depends_on!r}].")
        for other in step.depends_on:
            if other not in plan:
                fix = did_you_mean(other, plan)
                raise UsageError(f"Step {step.id!r} depends on an unknown step, {other!r}. {fix}")
    try:
        graphlib.TopologicalSorter({id: step.depends_on for id, step in plan.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise UsageError(f"The plan has a cycle, {cycle}. Remove one dependency.") from None
    return plan
