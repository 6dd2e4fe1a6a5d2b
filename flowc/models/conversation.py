"""The one loop behind `generate`, `LLM` and `Agent`: ask, call tools, and ask again."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar, Unpack, overload

from flowc.errors import UsageError
from flowc.kernel.context import Context
from flowc.kernel.frame import all_of
from flowc.models.adapting import ModelLike, as_model
from flowc.models.messages import Prompt, as_message, as_messages, without_broken_pairs, without_id
from flowc.models.output import output_of
from flowc.models.protocol import Message, Model, ModelError, ModelReply, as_reply
from flowc.models.toolbox import Toolbox
from flowc.state.codec import thaw
from flowc.tools.functions import arity, resolved
from flowc.tools.site import MessagePlace

T = TypeVar("T")
#: Gets the messages, and `ctx` if it takes that too. It returns those to send.
Trim = Callable[..., Any]
DEFAULT_OUTPUT_RETRIES = 2
DEFAULT_MAX_TURNS = 10
_SHOWN = 300  # characters of a refusal


class GenerateOptions(TypedDict, total=False):
    system: str | None
    tools: Iterable[Any]
    settings: Mapping[str, Any] | None
    output_retries: int
    max_turns: int
    trim: Trim | None


@overload
async def generate(
    ctx: Context, model: ModelLike, prompt: Prompt, **options: Unpack[GenerateOptions]
) -> str: ...
@overload
async def generate(
    ctx: Context,
    model: ModelLike,
    prompt: Prompt,
    output: type[T],
    **options: Unpack[GenerateOptions],
) -> T: ...
@overload
async def generate(
    ctx: Context, model: ModelLike, prompt: Prompt, output: Any, **options: Unpack[GenerateOptions]
) -> Any: ...
async def generate(
    ctx: Context,
    model: ModelLike,
    prompt: Prompt,
    output: Any = str,
    **options: Unpack[GenerateOptions],
) -> Any:
    """The model's answer, as text or as `output`: what `LLM` and `Agent` do, from a function."""
    answer, _ = await Conversation(as_model(model), output, **options).run(as_messages(prompt), ctx)
    return answer


@dataclass
class Conversation:
    model: Model
    output: Any = str
    system: str | None = None
    tools: Iterable[Any] = ()
    settings: Mapping[str, Any] | None = None
    output_retries: int = DEFAULT_OUTPUT_RETRIES
    max_turns: int = DEFAULT_MAX_TURNS
    trim: Trim | None = None
    #: Raises `ValueError` for an answer that has the right type and still cannot be used.
    accept: Callable[[Any], object] | None = None
    #: The field that its messages will be written to, and how many of the prompt's that has.
    history: str | None = None
    known: int = 0

    async def run(self, prompt: list[Message], ctx: Context) -> tuple[Any, list[Message]]:
        """The answer, and the messages that led to it, without any that were invalid."""
        if not prompt and not self.system:
            raise UsageError("The model has nothing to read. Give a prompt, or some history.")
        toolbox = await Toolbox.of(self.tools, ctx)
        request = {
            "tools": toolbox.descriptions,
            "schema": output_of(self.output).schema,
            "settings": {**(self.model.settings or {}), **(self.settings or {})},
        }
        request = {name: part for name, part in request.items() if part}
        system = [{"role": "system", "content": self.system}] if self.system else []
        messages = system + [without_id(message) for message in prompt]
        start, field = len(messages), ctx.frame.root_field(self.history)
        for position in range(self.known, len(prompt)) if field else ():
            ctx.draft(MessagePlace(field, position), prompt[position])
        for turn in range(1, self.max_turns + 1):
            place = MessagePlace(field, len(messages) - len(system), numbering=len(messages))
            sent = (
                system + await self._trimmed(messages[len(system) :], ctx)
                if self.trim
                else messages
            )
            message, answer = await self._turn(sent, request, place, ctx)
            request = _free_to_answer(request)
            messages.append(message)
            ctx.draft(place, message)
            if "tool_calls" not in message:
                return answer, messages[start:]
            if turn < self.max_turns:  # after the last turn, no model would read their results
                messages += await all_of(
                    toolbox.answer(call, MessagePlace(field, position, call["id"]), ctx)
                    for position, call in enumerate(message["tool_calls"], place.position + 1)
                )
        raise ModelError(
            f"Model {self.model.name!r} still calls tools after {self.max_turns} turns. "
            "Raise max_turns, and resume the run.",
            "turn_limit",
        )

    async def _trimmed(self, messages: list[Message], ctx: Context) -> list[Message]:
        assert self.trim
        given = (thaw(messages), ctx)[: arity(self.trim, 1, 2)]
        kept = as_messages(await resolved(self.trim(*given)) or [])
        if not (kept := without_broken_pairs(kept)):
            raise UsageError(
                "trim= left no message to send. Keep at least the user's last message, and keep "
                "each tool call together with its results."
            )
        return kept

    async def _turn(
        self,
        messages: list[Message],
        request: dict[str, Any],
        place: MessagePlace,
        ctx: Context,
    ) -> tuple[Message, Any]:
        """The model's next message and, unless that calls tools, its answer."""
        corrections: list[Message] = []
        earlier: ModelError | None = None

        def read(result: Any) -> tuple[Message, Any]:
            reply = self._usable(as_reply(result))
            message = as_message(reply, place.numbering)
            try:
                return message, None if reply.tool_calls else self._answer(reply.text)
            except ValueError as error:
                advice = f"That reply is invalid: {error}\nAnswer again, and correct this."
                corrections.extend([message, {"role": "user", "content": advice}])
                # All the tries are in the chain, so that a resume makes them all afresh.
                raise ModelError(
                    f"Model {self.model.name!r} gave invalid output "
                    f"({len(corrections) // 2} of {self.output_retries + 1} tries): {error}",
                    "invalid_output",
                ) from earlier

        def ask() -> Awaitable[tuple[Message, Any]]:
            asked = {"messages": messages + corrections} | request
            return ctx.take_turn(self.model.as_tool(), asked, read, place)

        for _ in range(self.output_retries):
            try:
                return await ask()
            except ModelError as error:
                if error.reason != "invalid_output":
                    raise
                earlier = error
                ctx.progress(str(error))
        return await ask()

    def _answer(self, text: str) -> Any:
        answer = output_of(self.output).read(text)
        if self.accept:
            self.accept(answer)
        return answer

    def _usable(self, reply: ModelReply) -> ModelReply:
        subject = f"Model {self.model.name!r}"
        if reply.finish == "refusal":
            raise ModelError(f"{subject} refused. {reply.text[:_SHOWN]}".strip(), "refusal")
        if reply.finish == "cut_off":
            message = "Raise the limit in settings=, or ask for less."
            raise ModelError(f"{subject} was cut off at its token limit. {message}", "cut_off")
        if not reply.tool_calls and not reply.text.strip():
            raise ModelError(f"{subject} gave an empty reply.", "empty")
        return reply


def _free_to_answer(request: dict[str, Any]) -> dict[str, Any]:
    """A `tool_choice` that forces a call holds for the first turn, or no turn could answer."""
    settings = dict(request.get("settings", {}))
    if settings.pop("tool_choice", "auto") in ("auto", "none"):
        return request
    return {name: part for name, part in (request | {"settings": settings}).items() if part}
