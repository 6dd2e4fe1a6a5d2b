"""`SubFlow`: a flow inside another, as a node, a Map's worker or a tool."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Unpack

from pydantic import Field

from flowc.errors import FlowDefinitionError, InputError, ReplayError
from flowc.ir.graph import Action, FlowGraph, FlowLike, Mistake
from flowc.ir.mistakes import signature_mistake
from flowc.ir.shape import shape_of
from flowc.kernel.context import Context
from flowc.kernel.frame import Frame
from flowc.kernel.refit import refitted_state
from flowc.state.codec import digest, thaw
from flowc.state.schema import Schema, Valid, Values, invalid
from flowc.state.state import State
from flowc.state.validators import Functions
from flowc.tools.functions import arity, resolved
from flowc.tools.tool import Tool, ToolOptions


@dataclass(frozen=True)
class SubFlow(Action):
    """Runs `flow` on its own state.

    `input` gets the parent's state (in a Map: the item, or item and state; as a tool: the
    arguments by name) and returns the child's input. `output` gets the child's final state and
    returns the node's writes (or else the item's or the call's result).

    Without `input`, a node passes the child's inputs that both states have, and an item or the
    arguments are the input. Without `output`, a node writes what the child changed of its outputs
    that both have, and an item's result is the child's state. So is a call's, unless the child
    declares `outputs`: then it is a dict of those.
    """

    flow: FlowLike
    _: KW_ONLY
    input: Callable[..., Any] | None = None
    output: Callable[[Any], Any] | None = None

    @cached_property
    def graph(self) -> FlowGraph:
        return self.flow.validate()

    async def run(self, state: Any, ctx: Context) -> Mapping[str, Any] | None:
        if self.input is not None:
            writes = await self._result(ctx, partial(self.input, state))
            return writes if self.output else None
        parent, child = ctx.frame.state.schema.fields, self.graph.schema.fields
        passed = {name: getattr(state, name) for name in self.graph.schema.inputs if name in parent}
        # Validators that change a value, as by escaping it, must not get it a second time.
        valid = {k: value for k, value in passed.items() if child[k].takes_as_valid(parent[k])}
        shared = partial(self.graph.schema.shared_validators, other=ctx.frame.state.schema)
        given = {
            k: Valid(value, shared(k)) if shared(k) else value
            for k, value in passed.items()
            if k not in valid
        }
        first, final = await self._driven(ctx, lambda: given, valid)
        if self.output:
            return await resolved(self.output(final))  # type: ignore[no-any-return]
        before = {k: passed.get(k, first[k]) for k in self.graph.schema.outputs if k in parent}
        writes = {
            name: parent[name].rule.write_for(value, getattr(final, name))
            for name, value in before.items()
            # The parent's own value of a field that it has not passed may be any.
            if getattr(final, name) != value
            or (name not in passed and parent[name].kind in ("replace", "last"))
        }
        for name, write in writes.items():
            if parent[name].takes_as_valid(child[name]):
                writes[name] = Valid(write)
            elif shared(name):
                writes[name] = Valid(write, shared(name))
        return writes

    async def run_item(self, item: Any, state: Any, ctx: Context) -> Any:
        given = (item, state)[: self._item_arity]
        return await self._result(ctx, lambda: self.input(*given) if self.input else item)

    def as_tool(self, **options: Unpack[ToolOptions]) -> Tool[..., Any]:
        """A tool whose arguments are those of `input`, or else the child's inputs."""
        return self._make_tool(options) if options else self._default_tool

    def mistakes(self, schema: Schema) -> Iterator[Mistake]:
        if not hasattr(self.flow, "validate"):
            yield Mistake(
                "bad-signature",
                f"SubFlow was given a {type(self.flow).__name__}.",
                "Give it a Flow.",
            )
            return
        try:
            self.flow.validate()
        except FlowDefinitionError as error:
            for problem in error.problems:
                where = f"Its sub-flow, at {problem.file}:{problem.line}"
                yield Mistake(problem.code, f"{where}: {problem.message}", problem.fix)
        if self.output is not None:
            yield from signature_mistake("output=", self.output, {1: "child_state"})

    def node_mistakes(self, schema: Schema) -> Iterator[Mistake]:
        yield from self.mistakes(schema)
        if self.input is not None:
            yield from signature_mistake("input=", self.input, {1: "state"})

    def children(self) -> Sequence[FlowGraph]:
        return [self.graph]

    def histories(self) -> Sequence[str]:
        """Those that pass through it, both ways."""
        schema, is_plain = self.graph.schema, self.input is None and self.output is None
        passing = schema.inputs.keys() & schema.outputs.keys() if is_plain else set()
        return sorted(self.graph.histories & passing)

    async def _result(self, ctx: Context, make_input: Callable[[], Any]) -> Any:
        _, final = await self._driven(ctx, make_input)
        return await resolved(self.output(final)) if self.output else final

    async def _driven(
        self, ctx: Context, make_input: Callable[[], Any], valid: Values | None = None
    ) -> tuple[Values, Any]:
        """The child's first values and its final state. Only a node passes `valid` ones."""
        session, schema = ctx.frame.session, self.graph.schema
        session.codec.classes.learn(schema.model)
        # The first state is journaled, as `input` and the model's defaults may vary.
        id = ctx.scope.claim("input")
        if stored := session.journal.get(id):
            # The run's own shape has only the sub-flows that its nodes name, and not those called.
            if stored.get("shape", self._shape) != self._shape and not session.is_forced:
                raise ReplayError(
                    f"The sub-flow {self.graph.name!r} has changed since it was called. Undo the "
                    "change and resume, or resume with force=True (--force)."
                )
            state = State(schema, dict(schema.codec.freeze(session.codec.decode(stored["value"]))))
        else:
            input, checked = _checked_apart(schema, await resolved(make_input()), valid or {})
            state = session.clock.first_state(ctx.id, schema, input, checked)
        # Only a forced resume gets here under a changed model, and it may not have come this far.
        if stored and (session.is_forced or state.values.keys() != schema.fields.keys()):
            state, stored = refitted_state(schema, state.values), {}
        if not stored:
            session.journal.put(
                id, {"value": session.codec.encode(state.values), "shape": self._shape}
            )
        frame = Frame(session, self.graph, state, None, f"{ctx.id}/", f"{ctx.path}/", ctx.retrying)
        first: Values = {}
        if valid is not None:
            first, outer = dict(state.values), ctx.frame
            frame.order = outer.order_of(ctx.node)
            frame.root_fields = {*filter(outer.root_field, self._histories)} & outer.graph.histories
        async with ctx.slot.lent() if ctx.slot else nullcontext():
            await frame.drive()
        return first, schema.instance(thaw(state.values), frozen=False)

    @cached_property
    def _histories(self) -> Sequence[str]:
        return self.histories()

    @cached_property
    def _shape(self) -> str:
        return digest(shape_of(self.graph), 4)

    @cached_property
    def _item_arity(self) -> int | None:
        return arity(self.input, 1, 2)

    @cached_property
    def _checked_as_arguments(self) -> dict[str, Functions]:
        schema = self.graph.schema
        return {name: found for name in schema.inputs if (found := schema.type_validators(name))}

    @cached_property
    def _default_tool(self) -> Tool[..., Any]:
        return self._make_tool({})

    def _make_tool(self, options: ToolOptions) -> Tool[..., Any]:
        async def call(ctx: Context, **args: Any) -> Any:
            if not isinstance(ctx, Context):
                raise TypeError(
                    f"Sub-flow {self.graph.name!r} is a tool only inside a run. Use a runner."
                )
            given = {name: value for name, value in args.items() if value is not _DEFAULT}
            for name in () if self.input else given.keys() & self._checked_as_arguments.keys():
                given[name] = Valid(given[name], self._checked_as_arguments[name])
            result = await self._result(ctx, lambda: self.input(**given) if self.input else given)
            if self.output or self.graph.outputs is None:
                return result
            return {name: getattr(result, name) for name in self.graph.schema.outputs}

        keyword = inspect.Parameter.KEYWORD_ONLY
        if self.input:
            parameters = list(inspect.signature(self.input, eval_str=True).parameters.values())
        else:
            parameters = [
                inspect.Parameter(
                    name,
                    keyword,
                    annotation=Annotated[info.annotation, Field(description=info.description)],
                    default=inspect.Parameter.empty if info.is_required() else _DEFAULT,
                )
                for name, info in self.graph.schema.input_model.model_fields.items()
            ]
        parameters = sorted([*parameters, inspect.Parameter("ctx", keyword)], key=lambda p: p.kind)
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        description = inspect.getdoc(self.input) if self.input else self.graph.state.__doc__
        described: ToolOptions = {
            "name": self.graph.name,
            "description": self.graph.description or description or "",
            **options,
        }
        return Tool(call, kind="flow", **described)


_DEFAULT = object()  # leaves a field to the model's own default


def _checked_apart(schema: Schema, input: Any, valid: Values) -> tuple[Any, Values]:
    """Takes the `Valid` values out of a child's input, and puts them through the checks left."""
    if type(input) is not dict:
        return input, valid
    rest, checked = {k: v for k, v in input.items() if type(v) is not Valid}, dict(valid)
    for name in [name for name in schema.fields if name in input and name not in rest]:
        try:
            value, beside = input[name], rest | checked
            checked[name] = schema.whole_after(name, value.write, beside, value.passed)
        except ValueError as error:
            raise InputError(f"Invalid input: {invalid(name, error)}") from None
    return rest, checked
