"""What a flow asks of a model as ADK's `LlmRequest`, and what plugins make of that."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.adk.models.llm_request import LlmRequest
from google.adk.tools.base_tool import BaseTool
from google.genai import types

from flowc.engine import Json, Message
from flowc_adk.runtime.contents import as_content, as_messages, text_of

#: ADK's name for each of the settings that it knows.
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed")},
    **{name: name for name in ("frequency_penalty", "presence_penalty")},
    "max_tokens": "max_output_tokens",
    "stop": "stop_sequences",
}


class ModelRequest:
    """`masked` is `args` without secrets. What plugins leave alone goes to the model as it was."""

    def __init__(self, model: str, args: Mapping[str, Any], masked: Mapping[str, Json]) -> None:
        self._args = args
        pairs = list(zip(args["messages"], masked["messages"], strict=True))
        first = pairs[0][1] if pairs else {}
        has_system = first.get("role") == "system" and isinstance(first.get("content"), str)
        self._system = [pairs.pop(0)[0]] if has_system else []
        self._instruction = first["content"] if has_system else ""  # `adk eval` fails on None
        calls = (call for _, message in pairs for call in message.get("tool_calls") or ())
        self._tool_names = {call["id"]: call["function"]["name"] for call in calls}
        self._pairs = pairs
        self._contents = [as_content(message, self._tool_names) for _, message in pairs]
        tools = masked.get("tools") or ()
        config = types.GenerateContentConfig(
            system_instruction=self._instruction,
            tools=[types.Tool(function_declarations=[*map(_declaration, tools)])]
            if tools
            else None,
            response_json_schema=masked.get("schema"),
        )
        self._settings = masked.get("settings") or {}
        for name in self._settings.keys() & _SETTINGS.keys():
            setattr(config, _SETTINGS[name], self._settings[name])
        self.for_adk = LlmRequest(model=model, contents=list(self._contents), config=config)
        self.for_adk.tools_dict = {
            tool["name"]: BaseTool(name=tool["name"], description=tool.get("description") or "")
            for tool in tools
        }

    def as_changed(self) -> dict[str, Any]:
        """The call's arguments, with the plugins' changes."""
        args, config = dict(self._args), self.for_adk.config
        args["messages"] = [*self._system_message(config.system_instruction), *self._messages()]
        if args.get("tools"):
            lists = (getattr(tool, "function_declarations", None) for tool in config.tools or ())
            left = {declared.name for each in lists for declared in each or ()}
            args["tools"] = [tool for tool in args["tools"] if tool["name"] in left]
        for name, in_adk in _SETTINGS.items():
            if (value := getattr(config, in_adk)) != self._settings.get(name):
                others = {k: v for k, v in (args.get("settings") or {}).items() if k != name}
                args["settings"] = others if value is None else others | {name: value}
        return args

    def _system_message(self, instruction: Any) -> list[Message]:
        if instruction == self._instruction:
            return self._system
        text = _as_text(instruction)
        return [{"role": "system", "content": text}] if text else []

    def _messages(self) -> list[Message]:
        origins = dict(zip(map(id, self._contents), self._pairs, strict=True))
        messages: list[Message] = []
        for content in self.for_adk.contents:
            # A plugin may have copied the contents, or changed one in place.
            candidates = [origins[id(content)]] if id(content) in origins else self._pairs
            same = (
                m for m, masked in candidates if as_content(masked, self._tool_names) == content
            )
            original = next(same, None)
            messages += as_messages(content) if original is None else [original]
        return messages


def _declaration(tool: Mapping[str, Any]) -> types.FunctionDeclaration:
    return types.FunctionDeclaration(
        name=tool["name"],
        description=tool.get("description"),
        parameters_json_schema=tool.get("parameters"),
    )


def _as_text(instruction: Any) -> str:
    if isinstance(instruction, list):
        return "\n\n".join(map(_as_text, instruction))
    if isinstance(instruction, types.Content):
        return text_of(instruction.parts or ())
    return str(getattr(instruction, "text", instruction) or "")
