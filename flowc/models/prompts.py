"""A node's prompt: a template of the state's fields, or a function of the state."""

import re
from collections.abc import Callable, Iterator
from string import Formatter
from typing import Any

from flowc.ir.graph import Mistake
from flowc.ir.mistakes import field_mistake, signature_mistake
from flowc.state.codec import as_text
from flowc.state.schema import Schema
from flowc.tools.functions import resolved

_BRACES = "Write {field} for a field of the state, and double any other brace: {{ and }}."


class _Template(Formatter):
    def get_value(self, key: Any, args: Any, state: Any) -> Any:
        return getattr(state, key)

    def format_field(self, value: Any, format_spec: str) -> str:
        return format(value, format_spec) if format_spec else as_text(value)


async def rendered(prompt: str | Callable[[Any], Any], state: Any) -> Any:
    if isinstance(prompt, str):
        return _Template().vformat(prompt, (), state)
    return await resolved(prompt(state))


def prompt_mistakes(subject: str, prompt: Any, schema: Schema) -> Iterator[Mistake]:
    if not isinstance(prompt, str):
        yield from signature_mistake(subject, prompt, {1: "state"})
        return
    try:
        places = [place for _, place, _, _ in _Template().parse(prompt) if place is not None]
    except ValueError:
        yield Mistake("bad-option", f"{subject} has a brace without its partner.", _BRACES)
        return
    for name in dict.fromkeys(re.split(r"[.\[]", place)[0] for place in places):
        if not name.isidentifier():
            yield Mistake("bad-option", f"{subject} has braces around {name!r}.", _BRACES)
        elif not isinstance(getattr(schema.model, name, None), property):
            yield from field_mistake(subject, name, schema.fields)
