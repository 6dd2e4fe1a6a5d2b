"""A LangChain tool as a function with a signature, which is what a flowc tool is made of."""

from __future__ import annotations

from inspect import Parameter, Signature
from keyword import iskeyword
from typing import Annotated, Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter

from flowc.errors import UsageError
from flowc.tools.foreign import around_langchain


def adapted(tool: BaseTool) -> dict[str, Any]:
    """The arguments of `Tool`. LangChain still validates each call, and handles its errors."""
    schema = convert_to_openai_tool(tool)["function"]["parameters"]
    fields = getattr(tool.tool_call_schema, "model_fields", {})
    declared = getattr(tool.args_schema, "model_fields", {})
    if injected := [
        name for name in declared if name not in fields and declared[name].is_required()
    ]:
        raise UsageError(
            f"Tool {tool.name!r} has {injected[0]!r} injected by LangGraph. Wrap its function in a "
            "flowc tool, which gets the deps, the call's id and the engine's runtime from `ctx`."
        )

    def call(**args: Any) -> Any:
        with around_langchain.get()() as config:
            return tool.invoke(args, config)

    async def call_async(**args: Any) -> Any:
        with around_langchain.get()() as config:
            return await tool.ainvoke(args, config)

    # A sync tool stays sync, so that its result is kept if it outlives a timeout.
    is_async = getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)
    fn: Any = call_async if is_async else call
    if fields and fields.keys() == schema["properties"].keys() and all(map(_is_name, fields)):
        fn.__signature__ = Signature([_parameter(name, info) for name, info in fields.items()])
    return {"fn": fn, "name": tool.name, "description": tool.description, "schema": schema}


def _is_name(name: str) -> bool:
    return name.isidentifier() and not iskeyword(name) and name != "ctx"


def _parameter(name: str, info: Any) -> Parameter:
    hint = Annotated[(info.annotation, *info.metadata, None)]
    # In a list, as a class that has a config of its own refuses another.
    adapter = TypeAdapter(list[hint], config=ConfigDict(arbitrary_types_allowed=True))

    def check(value: Any) -> Any:
        """It is passed on as it came, or a validator that changes it would do so twice."""
        adapter.validate_python([value])
        return value

    default = Field(default_factory=info.default_factory) if info.default_factory else info.default
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if info.is_required() else default,
        annotation=Annotated[Any, AfterValidator(check)],
    )
