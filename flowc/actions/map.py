"""`Map`: a node that does the same work for each item of a list."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

from flowc.actions.call import as_arguments, tool_mistakes
from flowc.actions.subflow import SubFlow
from flowc.errors import ApprovalDenied, FlowError, ReplayError, a_type
from flowc.ir.graph import Action, FlowGraph, Mistake, Several
from flowc.ir.mistakes import field_mistake, signature_mistake
from flowc.kernel.context import Context
from flowc.kernel.frame import all_of
from flowc.kernel.frame_state import KINDS
from flowc.kernel.outcome import first_halt
from flowc.kernel.session import Pacer
from flowc.kernel.tasks import is_cancellation
from flowc.requests import Paused
from flowc.state.codec import digest, plain
from flowc.state.schema import Schema, invalid
from flowc.state.sets import in_order
from flowc.tools.functions import AsyncFunction, arity, as_async, resolved
from flowc.tools.tool import is_tool


class ItemError(BaseModel):
    """A failed item, as `errors_into` records it. A list of dicts or of text takes it too."""

    index: int
    kind: str
    message: str


def ends_the_run(error: BaseException) -> bool:
    """Whether an error is more than one item's failure, so that nothing may record it and go on."""
    if isinstance(error, ApprovalDenied):
        return error.gate
    return isinstance(error, ReplayError) or (
        isinstance(error, FlowError) and error.kind == "replay"
    )


@dataclass(frozen=True)
class Map(Action):
    """Runs `worker` on each item of `over`, a field's name or a function of the state.

    The worker is a tool, `fn(item)`, `fn(item, state, ctx)` or a `SubFlow`. The results go to
    `into` in item order. Without `into`, each result is a mapping of writes.
    """

    over: str | Callable[[Any], Iterable[Any]]
    worker: Any
    _: KW_ONLY
    into: str | None = None
    args: Callable[..., Mapping[str, Any]] | None = None
    flatten: bool = False
    concurrency: int = 8
    errors_into: str | None = None

    async def run(self, state: Any, ctx: Context) -> Several:
        items = await self.items(state, ctx)
        results: list[Any] = [None] * len(items)
        halts: dict[int, BaseException] = {}
        waiting = iter(enumerate(items))

        async def work() -> None:
            pacer = Pacer()
            for index, item in waiting:
                if pacer.due():
                    await pacer.rest()
                try:
                    results[index] = await ctx.branch(str(index), self.run_item, index, item)
                except (Exception, Paused, asyncio.CancelledError) as halt:
                    if is_cancellation(halt):
                        raise
                    halts[index] = halt

        await all_of(work() for _ in range(min(self.concurrency, len(items))))
        if halts:
            halt = first_halt([halts[index] for index in sorted(halts)])
            index = next((index for index in sorted(halts) if halts[index] is halt), None)
            if index is not None and not isinstance(halt, FlowError):
                halt.add_note(f"in item {index}")
            raise halt
        return self.collect(results, ctx.frame.state.schema)

    async def items(self, state: Any, ctx: Context) -> list[Any]:
        found = (
            getattr(state, self.over)
            if isinstance(self.over, str)
            else await resolved(self.over(state))
        )
        if isinstance(found, str | bytes | Mapping | BaseModel) or not isinstance(found, Iterable):
            raise TypeError(f"A Map needs a list of items, and got {a_type(found)}.")
        items = in_order(found) if isinstance(found, Set) else list(found)
        if not isinstance(self.over, str):  # finished items replay by position
            session, id, mark = ctx.frame.session, ctx.scope.claim("items"), digest(plain(items))
            journal = session.journal
            if journal.get(id).get("value", mark) != mark:
                if not session.is_forced:
                    raise ReplayError(
                        "The Map ran again, but `over` gave other items. Make it depend on the "
                        "state alone, or write the items to a field first, using `ctx.once` there."
                    )
                for key in filter(str.isdecimal, list(journal.scopes[ctx.id])):
                    journal.put(ctx.scope.claim(key), None)
            journal.put(id, {"value": mark})
        return items

    async def run_item(self, ctx: Context, index: int, item: Any) -> Any:
        """One item's entry for `collect`: `[result]`, or its error if that is to be recorded."""
        try:
            return [self._checked(await self._work(item, ctx.frame.state.view, ctx), ctx)]
        except Exception as error:
            if self.errors_into is None or ends_the_run(error):
                raise
            if isinstance(error, FlowError):
                return {"index": index, "kind": error.kind, "message": error.message}
            kind = "denied" if isinstance(error, ApprovalDenied) else KINDS.get(type(error), "node")
            return {
                "index": index,
                "kind": kind,
                "message": ctx.frame.session.secrets.describe(error),
            }

    def collect(self, entries: Sequence[Any], schema: Schema) -> Several:
        results = [entry[0] for entry in entries if isinstance(entry, list)]
        if self.flatten:
            results = [element for result in results for element in result]
        writes = Several(results if self.into is None else [{self.into: results}])
        if self.errors_into is not None:
            errors: list[Any] = [entry for entry in entries if isinstance(entry, dict)]
            if schema.fields[self.errors_into].element is str:
                errors = [f"item {error['index']}: {error['message']}" for error in errors]
            writes.append({self.errors_into: errors})
        return writes

    def mistakes(self, schema: Schema) -> Iterator[Mistake]:
        if isinstance(self.over, str):
            yield from field_mistake("The Map", self.over, schema.fields)
        else:
            yield from signature_mistake("The Map's `over`", self.over, {1: "state"})
        for option, name in (("into=", self.into), ("errors_into=", self.errors_into)):
            if name is not None:
                yield from field_mistake(option, name, schema.fields)
        if self.errors_into in schema.fields and not _takes_errors(schema, self.errors_into):
            message = f"errors_into= names {self.errors_into!r}, which cannot hold the errors."
            yield Mistake("bad-option", message, "Make it a list of ItemError, dict or str.")
        if type(self.concurrency) is not int or self.concurrency < 1:
            yield Mistake(
                "bad-option", f"The Map has concurrency={self.concurrency!r}.", "Give 1 or more."
            )
        yield from self._worker_mistakes(schema)

    def children(self) -> Sequence[FlowGraph]:
        return self.worker.children() if isinstance(self.worker, Action) else ()

    def _worker_mistakes(self, schema: Schema) -> Iterator[Mistake]:
        worker, by_item = self.worker, {1: "item", 2: "item, state"}
        if isinstance(worker, str) or is_tool(worker):
            yield from tool_mistakes(worker, schema)
            if self.args is not None:
                yield from signature_mistake("args=", self.args, by_item)
            return
        if self.args is not None:
            yield Mistake(
                "bad-option", "args= is for a worker that is a tool.", "Remove it, or use @tool."
            )
        if not isinstance(worker, SubFlow):
            yield from signature_mistake(
                "The Map's worker", worker, {1: "item", 3: "item, state, ctx"}
            )
            return
        yield from worker.mistakes(schema)
        if worker.input is not None:
            yield from signature_mistake("input=", worker.input, by_item)

    def _checked(self, result: Any, ctx: Context) -> Any:
        """Fails the item, rather than the node, if its result cannot be used."""
        if self.flatten and not isinstance(result, list | tuple):
            raise TypeError(
                f"With flatten=True each result is a list, and one is {a_type(result)}."
            )
        state, results = ctx.frame.state, result if self.flatten else [result]
        if self.into is None:
            for writes in results:
                state.schema.check(writes, state.values)
        elif (field := state.schema.fields[self.into]).takes_plain_items:
            try:
                field.validate_parts(list(results))
            except ValidationError as error:
                raise invalid(self.into, error) from None
        return result

    @cached_property
    def _work(self) -> AsyncFunction:
        if isinstance(self.worker, SubFlow):
            return self.worker.run_item
        if isinstance(self.worker, str) or is_tool(self.worker):
            return self._call_tool
        fn = as_async(self.worker)
        return fn if arity(self.worker, 1, 3) == 3 else lambda item, _state, _ctx: fn(item)

    @cached_property
    def _args_arity(self) -> int | None:
        return arity(self.args, 1, 2)

    async def _call_tool(self, item: Any, state: Any, ctx: Context) -> Any:
        tool = ctx.frame.session.executor.find(self.worker)
        if self.args is not None:
            args = as_arguments(await resolved(self.args(*(item, state)[: self._args_arity])))
        elif isinstance(item, Mapping):
            args = dict(item)
        elif tool.parameters and len(tool.required) <= 1:
            args = {(tool.required or list(tool.parameters))[0]: item}
        else:
            raise TypeError(
                f"Tool {tool.name!r} does not take one argument. Give args=lambda item: {{...}}."
            )
        return await ctx.call(tool, **args)


def _takes_errors(schema: Schema, name: str) -> bool:
    field = schema.fields[name]
    try:
        field.validate_type(
            ["text" if field.element is str else {"index": 0, "kind": "", "message": ""}]
        )
    except ValueError:
        return False
    return True
