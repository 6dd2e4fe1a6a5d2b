"""`LLM` and `Agent`: nodes that ask a model, and write its answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, PydanticUserError

from flowc.actions.call import tool_mistakes
from flowc.errors import UsageError
from flowc.ir.graph import Action, FlowGraph, Mistake
from flowc.ir.mistakes import field_mistake, signature_mistake
from flowc.kernel.context import Context
from flowc.models.adapting import ModelLike, as_model
from flowc.models.conversation import (
    DEFAULT_MAX_TURNS,
    DEFAULT_OUTPUT_RETRIES,
    Conversation,
    Trim,
)
from flowc.models.messages import as_messages
from flowc.models.output import output_of
from flowc.models.prompts import prompt_mistakes, rendered
from flowc.models.protocol import Model
from flowc.models.toolbox import Toolbox, Toolset
from flowc.state.annotations import alternatives
from flowc.state.schema import Schema
from flowc.tools.tool import as_tool


@dataclass(frozen=True)
class LLM(Action):
    """Asks `model`, and writes its answer to `into`.

    `prompt` and `system` are templates of the state's fields, or functions of the state. The
    answer is an `output`, by default of the type of `into`. Without `into`, the fields of an
    `output` model are the writes. The messages in `history` go first, and the new ones join them.
    Before each turn, `trim(messages)` or `trim(messages, ctx)` may choose what is sent.
    """

    model: ModelLike
    prompt: str | Callable[[Any], Any] | None = None
    _: KW_ONLY
    system: str | Callable[[Any], Any] | None = None
    history: str | None = None
    into: str | None = None
    output: Any = None
    output_retries: int = DEFAULT_OUTPUT_RETRIES
    settings: Mapping[str, Any] | None = None
    trim: Trim | None = None

    async def run(self, state: Any, ctx: Context) -> Mapping[str, Any]:
        schema, values = ctx.frame.state.schema, ctx.frame.state.values
        past = [] if self.history is None else getattr(state, self.history) or []
        asked = [] if self.prompt is None else as_messages(await rendered(self.prompt, state))
        conversation = Conversation(
            self._model,
            self._output(schema),
            None if self.system is None else await rendered(self.system, state),
            settings=self.settings,
            output_retries=self.output_retries,
            trim=self.trim,
            accept=lambda answer: schema.check(self._writes(answer), values),
            history=self.history,
            known=len(past),
            **self._loop(),
        )
        answer, replies = await conversation.run(as_messages(past) + asked, ctx)
        writes = self._writes(answer)
        if self.history is not None:
            kept = past if schema.fields[self.history].kind in ("replace", "last") else []
            writes[self.history] = [*kept, *asked, *replies]
        return writes

    def mistakes(self, schema: Schema) -> Iterator[Mistake]:
        try:
            _ = self._model
        except UsageError as error:
            yield Mistake("bad-option", "Its model cannot be used.", str(error))
        if self.trim is not None:
            yield from signature_mistake("trim=", self.trim, {1: "messages", 2: "messages, ctx"})
        for option, prompt in (("The prompt", self.prompt), ("system=", self.system)):
            if prompt is not None:
                yield from prompt_mistakes(option, prompt, schema)
        if self.prompt is None and self.history is None and self.system is None:
            yield Mistake("bad-option", "It has nothing to ask.", "Give a prompt, or history=.")
        yield from _count_mistake("output_retries", self.output_retries, 0)
        if self.history is not None:
            yield from field_mistake("history=", self.history, schema.fields)
        if self.history in schema.fields and not _holds_messages(schema, self.history):
            message = f"history= names {self.history!r}, which cannot hold messages."
            yield Mistake("bad-option", message, "Make it Annotated[list[Message], Merge.append].")
        yield from self._output_mistakes(schema)

    def histories(self) -> Sequence[str]:
        return [self.history] if self.history else []

    @cached_property
    def _model(self) -> Model:
        return as_model(self.model)

    def _output_mistakes(self, schema: Schema) -> Iterator[Mistake]:
        if self.into is not None and self.into not in schema.fields:
            yield from field_mistake("into=", self.into, schema.fields)
            return
        if self.into is not None and self.into == self.history:
            yield Mistake("bad-option", "into= and history= name one field.", "Remove into=.")
        elif self.into is None and _is_model(self.output):
            for name in self.output.model_fields:
                yield from field_mistake("Without into=, its output", name, schema.fields)
        elif self.into is None and self.history is None:
            yield Mistake("bad-option", "Its answer would go nowhere.", "Give into= a field.")
        try:
            output_of(self._output(schema))
        except PydanticUserError:
            message = "Its output has no JSON schema."
            yield Mistake("bad-option", message, "Give output= a pydantic model, or str.")

    def _loop(self) -> dict[str, Any]:
        """The options of the tool loop."""
        return {}

    def _output(self, schema: Schema) -> Any:
        if self.output is not None or self.into is None:
            return self.output or str
        field = schema.fields[self.into]
        if field.kind in ("append", "keyed") and field.element is str:
            return str
        kinds = [kind for kind in alternatives(field.annotation) if kind is not type(None)]
        if len(kinds) == 1 and _is_model(kinds[0]):
            return kinds[0]
        return str if kinds in ([str], [Any]) else field.annotation

    def _writes(self, answer: Any) -> dict[str, Any]:
        if self.into is not None:
            return {self.into: answer}
        return dict(answer) if _is_model(self.output) else {}


@dataclass(frozen=True, kw_only=True)
class Agent(LLM):
    """An `LLM` that may call `tools`, and is asked again with their results, `max_turns` times.

    A turn's calls run at once. A call's error or denial goes back to the model.
    """

    is_agent = True

    tools: Sequence[Any] = ()
    max_turns: int = DEFAULT_MAX_TURNS

    def mistakes(self, schema: Schema) -> Iterator[Mistake]:
        yield from super().mistakes(schema)
        yield from _count_mistake("max_turns", self.max_turns, 1)
        if not isinstance(self.tools, list | tuple):
            message = f"Its tools are a {type(self.tools).__name__}."
            yield Mistake("bad-option", message, "Give a list, as in tools=[search].")
            return
        box = Toolbox()
        for candidate in self.tools:
            if isinstance(candidate, str | Toolset):
                continue
            if broken := list(tool_mistakes(candidate, schema)):
                yield from broken
                continue
            try:
                box.add(as_tool(candidate))
            except (UsageError, PydanticUserError) as error:
                yield Mistake("bad-signature", "A tool cannot be shown to the model.", str(error))

    def children(self) -> Sequence[FlowGraph]:
        return [flow for tool in self.tools if isinstance(tool, Action) for flow in tool.children()]

    def _loop(self) -> dict[str, Any]:
        return {"tools": self._tools, "max_turns": self.max_turns}

    @cached_property
    def _tools(self) -> list[Any]:
        return [each if isinstance(each, str | Toolset) else as_tool(each) for each in self.tools]


def _is_model(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, BaseModel)


def _count_mistake(option: str, count: Any, least: int) -> Iterator[Mistake]:
    if type(count) is not int or count < least:
        yield Mistake("bad-option", f"It has {option}={count!r}.", f"Give {least} or more.")


def _holds_messages(schema: Schema, name: str) -> bool:
    try:
        schema.fields[name].validate_type([{"role": "assistant", "content": "text"}])
    except ValueError:
        return False
    return True
