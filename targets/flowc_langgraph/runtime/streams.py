"""Makes a call's stream read as that of a graph without helpers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowc.engine import Values
from flowc_langgraph.runtime.calls import GraphCall
from flowc_langgraph.runtime.writes import NodeInput

_INTERRUPT = "__interrupt__"


class Chunks:
    """Reads and makes the chunks of one call, whose form depends on its options."""

    def __init__(self, call: GraphCall, options: Mapping[str, Any], default_mode: str) -> None:
        modes = options.get("stream_mode")
        self._call, self._modes = call, default_mode if modes is None else modes
        self._is_typed = options.get("version") == "v2"
        self._has_namespace = bool(options.get("subgraphs"))
        self._has_mode = isinstance(self._modes, list)
        #: The last `values` of the graph itself, and their namespace.
        self._values: Any = None
        self._namespace: tuple[str, ...] | None = None

    def admit(self, chunk: Any) -> bool:
        """Whether the caller gets this chunk, which it may have changed."""
        namespace, mode, data = self._parts(chunk)
        self._call.has_stopped |= self._is_typed and bool(chunk.get("interrupts"))
        if not isinstance(data, dict):
            return True
        self._call.has_stopped |= _INTERRUPT in data
        if mode == "updates":
            unfinished = self._call.unfinished
            if unfinished and (key := (namespace, next(iter(data), ""))) in unfinished:
                unfinished.remove(key)
                return False
        elif mode == "values":
            if self._namespace in (None, namespace):
                self._namespace, self._values = namespace, data
        elif mode in ("tasks", "debug"):
            task = data.get("payload", data)
            if isinstance(state := task.get("input"), NodeInput):
                task["input"] = {name: state[name] for name in state if name in state.outputs}
        return True

    def last(self, values: Values) -> list[Any]:
        """A chunk with the final values, if the stream has not shown them."""
        if self._values is None or _INTERRUPT in self._values or self._values == values:
            return []
        if self._is_typed:
            return [{"type": "values", "ns": self._namespace, "data": values, "interrupts": ()}]
        head = [self._namespace] * self._has_namespace + ["values"] * self._has_mode
        return [(*head, values) if head else values]

    def _parts(self, chunk: Any) -> tuple[tuple[str, ...], Any, Any]:
        if self._is_typed:
            return chunk["ns"], chunk["type"], chunk["data"]
        if self._has_mode:
            return chunk[0] if self._has_namespace else (), chunk[-2], chunk[-1]
        namespace, data = chunk if self._has_namespace else ((), chunk)
        return namespace, self._modes, data
