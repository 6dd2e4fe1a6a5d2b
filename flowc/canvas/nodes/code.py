"""The code node: JavaScript in a sandbox."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from flowc.canvas.nodes.base import Step, Values, discreet_tool, part
from flowc.canvas.sandbox import run_script
from flowc.canvas.scope import Scope
from flowc.canvas.settings import Limits, NodeError
from flowc.kernel.context import Context
from flowc.tools.tool import Tool


@dataclass(frozen=True)
class Code(Step):
    @classmethod
    def parts(cls, data: Values) -> Values:
        script = part(data, "script", dict)
        language = part(script, "language", str)
        if language.lower() not in ("", "javascript", "js"):
            raise NodeError(f"Its script is in {language!r}, and only JavaScript runs.")
        if not (source := part(script, "content", str)).strip():
            raise NodeError("It has no script.content.")
        return super().parts(data) | {"script": source}

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        # A call, so that a script that reads the clock or a random number replays.
        outputs = await ctx.call(
            _tool(self.settings.limits),
            script=scope.vault.conceal(self.node.parts["script"], scan=True),
            params=scope.vault.conceal(inputs),
        )
        return scope.vault.reveal(outputs)  # type: ignore[no-any-return]


@lru_cache(maxsize=64)
def _tool(limits: Limits) -> Tool[..., Any]:
    return discreet_tool("code", partial(run_script, limits=limits))
