"""`Call`: a node that calls one tool."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError

from flowc.errors import UsageError, a_type, did_you_mean
from flowc.ir.graph import Action, FlowGraph, Mistake
from flowc.ir.mistakes import field_mistake, signature_mistake
from flowc.kernel.context import Context
from flowc.state.schema import Schema
from flowc.tools.functions import resolved
from flowc.tools.tool import Tool, as_tool


@dataclass(frozen=True)
class Call(Action):
    """Calls `tool` with `args(state)`, and writes its result to `into`, if that is given.

    Without `args`, each argument is the field of the same name. A tool given by name is looked up
    in the executor.
    """

    tool: Any
    _: KW_ONLY
    args: Callable[[Any], Mapping[str, Any]] | Mapping[str, Any] | None = None
    into: str | None = None

    async def run(self, state: Any, ctx: Context) -> Mapping[str, Any] | None:
        tool = ctx.frame.session.executor.find(self._tool)
        if self.args is None:
            args = {
                name: getattr(state, name)
                for name in tool.parameters
                if name in type(state).model_fields
            }
        else:
            args = as_arguments(
                await resolved(self.args(state)) if callable(self.args) else self.args
            )
        result = await ctx.call(tool, **args)
        return None if self.into is None else {self.into: result}

    def mistakes(self, schema: Schema) -> Iterator[Mistake]:
        if self.into is not None:
            yield from field_mistake("into=", self.into, schema.fields)
        if self.args is not None and not isinstance(self.args, Mapping):
            yield from signature_mistake("args=", self.args, {1: "state"})
        if broken := list(tool_mistakes(self.tool, schema)):
            yield from broken
        elif isinstance(self._tool, Tool) and not callable(self.args):
            tool, given = self._tool, schema.fields if self.args is None else self.args
            for name in tool.required:
                if name not in given:
                    fix = f"Give args=lambda state: {{{name!r}: ...}}."
                    yield Mistake(
                        "bad-signature",
                        f"Tool {tool.name!r} needs {name!r}, which it is not given.",
                        fix,
                    )
            for name in () if tool.takes_any else self.args or ():
                if name not in tool.parameters:
                    fix = did_you_mean(name, tool.parameters)
                    yield Mistake(
                        "bad-signature", f"Tool {tool.name!r} has no argument {name!r}.", fix
                    )

    def children(self) -> Sequence[FlowGraph]:
        return self.tool.children() if isinstance(self.tool, Action) else ()

    @cached_property
    def _tool(self) -> Tool[..., Any] | str:
        return self.tool if isinstance(self.tool, str) else as_tool(self.tool)


def as_arguments(returned: Any) -> dict[str, Any]:
    if not isinstance(returned, Mapping):
        raise TypeError(f"args= gave {a_type(returned)}. Return a mapping of the tool's arguments.")
    return dict(returned)


def tool_mistakes(candidate: Any, schema: Schema) -> Iterator[Mistake]:
    if isinstance(candidate, Action) and (found := list(candidate.mistakes(schema))):
        yield from found
    elif not isinstance(candidate, str):
        try:
            as_tool(candidate).check()
        except (UsageError, PydanticUserError) as error:
            yield Mistake("bad-signature", "The tool cannot be called.", str(error))
