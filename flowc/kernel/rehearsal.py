"""A rehearsal checks the replies that only their own nodes can check, before any takes effect.

A validator function cannot be stored with its request, and a sub-flow's state is not kept. So the
nodes concerned replay, on a copy of the run, as far as those requests. They call nothing.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from flowc.kernel.journal import is_inside
from flowc.tools.tool import Tool


@dataclass(frozen=True)
class Rehearsal:
    #: The requests to get to.
    ids: Collection[str]
    #: False if something stands in for the tools, which must then never really run.
    enters_tools: bool

    def reaches(self, id: str) -> bool:
        """Whether this visit, item or call is one of the requests, or on the way to one."""
        return id in self.ids or self._is_on_the_way(id)

    def enters(self, id: str, tool: Tool[..., Any]) -> bool:
        return (self.enters_tools or tool.kind == "flow") and self._is_on_the_way(id)

    def _is_on_the_way(self, id: str) -> bool:
        # A gate is checked before its node, which must not run for it.
        return any(is_inside(request, id) and request != f"{id}:gate" for request in self.ids)
