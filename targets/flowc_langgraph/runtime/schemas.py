"""The schemas that LangGraph's tools read: for Studio's forms, and for a graph that is a tool."""

from __future__ import annotations

import dataclasses
from typing import Any

from langchain_core.messages import AnyMessage
from pydantic import BaseModel, create_model
from typing_extensions import TypedDict, is_typeddict

from flowc_langgraph.runtime.program import Program


def typed_dict(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields)  # type: ignore[operator]


def type_of(name: str, program: Program) -> Any:
    """A field's type. Clients tell a chat by a field of LangChain's messages."""
    field = program.graph.schema.fields[name]
    return list[AnyMessage] if name in program.message_fields else field.annotation


def json_schema(model: type[BaseModel], program: Program) -> dict[str, Any]:
    """That of the input's or the output's model."""
    chats: Any = {
        name: (type_of(name, program), info)
        for name, info in model.model_fields.items()
        if name in program.message_fields
    }
    if chats:
        model = create_model(model.__name__, __base__=model, __doc__=model.__doc__, **chats)
    return model.model_json_schema()


def context_schema(program: Program) -> Any:
    """The flow's `deps_type`, if its callers give the deps, and can do so as JSON."""
    kind = program.graph.deps_type
    if not isinstance(kind, type) or program.deployment.own_wiring.deps is not None:
        return None
    is_data = issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind) or is_typeddict(kind)
    return kind if is_data else None
