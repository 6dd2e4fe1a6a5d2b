"""Makes a flowc `Model` of whatever stands where a model goes."""

import re
import sys
from importlib import import_module
from typing import Any

from flowc.errors import UsageError, a_type
from flowc.models.protocol import Model
from flowc.tools.foreign import is_instance_of, once_for_each_object

#: A `Model`, text such as "anthropic:NAME", or a model of pydantic-ai, LangChain or ADK.
ModelLike = Any
_NAME = re.compile(r"[\w/-]+:\S+")


def as_model(model: ModelLike, **options: Any) -> Model:
    """`options` are those of every model, such as `retries`, `settings` and `prices`."""
    if isinstance(model, Model):
        if options:
            raise UsageError(f"Give {', '.join(options)} to {type(model).__name__} itself.")
        return model
    if options:
        return _adapted(model, **options)
    return _shared(sys.intern(model) if type(model) is str else model)


def _adapted(model: ModelLike, **options: Any) -> Model:
    if isinstance(model, str) and not _NAME.fullmatch(model):
        raise UsageError('Name the provider before the model, as in "anthropic:NAME".')
    if isinstance(model, str) or is_instance_of(model, "pydantic_ai.models", "Model"):
        module, adapter = "pydantic_ai", "PydanticAIModel"
    elif is_instance_of(model, "google.adk.models.base_llm", "BaseLlm"):
        module, adapter = "adk", "AdkModel"
    elif is_instance_of(
        getattr(model, "bound", model),
        "langchain_core.language_models.chat_models",
        "BaseChatModel",
    ):
        module, adapter = "langchain", "LangChainModel"
    else:
        raise UsageError(
            f'It is {a_type(model)}. Give text such as "anthropic:NAME", a flowc Model, or a chat '
            "model of pydantic-ai, LangChain or ADK."
        )
    made: Model = getattr(import_module(f"flowc.models.adapters.{module}"), adapter)(
        model, **options
    )
    return made


_shared = once_for_each_object(_adapted)
