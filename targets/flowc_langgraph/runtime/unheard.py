"""Keeps LangChain's own models and tools from reporting a call that flowc has reported.

A second run would double the call's tokens and cost, and show the secrets that the first masks.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers import LangChainTracer

from flowc_langgraph.runtime import compat


@contextmanager
def unheard_model(config: RunnableConfig) -> Iterator[RunnableConfig]:
    """The config for a chat model's call. One that has its tools bound reads the context's too."""
    silent = config | {"callbacks": CallbackManager(_deaf_tracers(config["callbacks"]))}
    with compat.without_global_handlers(), compat.inside(silent):
        yield silent


@contextmanager
def unheard_tool(config: RunnableConfig) -> Iterator[RunnableConfig]:
    """The tool's run takes the id of flowc's, so the runs inside it are that one's children."""
    heard: Any = config["callbacks"]
    with compat.without_global_handlers():
        yield {"callbacks": _UntilStarted(heard), "run_id": heard.parent_run_id}


class _DeafTracer(LangChainTracer):
    """With LangSmith switched on, LangChain adds a tracer to each call that has none."""

    ignore_agent = ignore_chain = ignore_chat_model = ignore_llm = True


def _deaf_tracers(manager: Any) -> list[BaseCallbackHandler]:
    tracers = (each for each in manager.handlers if isinstance(each, LangChainTracer))
    return [_DeafTracer(client=tracer.client) for tracer in tracers]


class _UntilStarted(CallbackManager):
    """Silent until the tool has started, as its function may pass its config on to a model."""

    def __init__(self, heard: BaseCallbackManager) -> None:
        super().__init__(**vars(heard.copy()))
        self._heard, self._start = heard, _Start()
        self.handlers = [self._start, *_deaf_tracers(heard)]

    def copy(self) -> Any:
        return self._heard.copy() if self._start.has_happened else self


class _Start(BaseCallbackHandler):
    run_inline = True
    has_happened = False

    def on_tool_start(self, *args: Any, **details: Any) -> None:
        self.has_happened = True
