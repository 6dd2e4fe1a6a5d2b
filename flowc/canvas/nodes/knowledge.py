"""The knowledge node: a search of the retriever."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from flowc.canvas.nodes.base import Step, Values, discreet_tool, first, needed
from flowc.canvas.retrieval import Query, SqliteRetriever
from flowc.canvas.schemas import checked, from_editor
from flowc.canvas.scope import Scope
from flowc.canvas.settings import NodeError, Settings
from flowc.canvas.values import as_text
from flowc.kernel.context import Context
from flowc.state.codec import plain
from flowc.tools.functions import as_async
from flowc.tools.tool import Tool

_OPTIONS = {
    "properties": {
        "topK": {"type": "integer", "default": 5},
        "finalTopK": {"type": "integer"},
        "delimiter": {"type": "string", "default": "\n\n"},
        "filter": {"type": "object", "default": {}},
    }
}


@dataclass(frozen=True)
class Knowledge(Step):
    needs = (("dataset", "namespace"), ("query",))

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        dataset, text = (as_text(needed(inputs, names)) for names in self.needs)
        parsed = {"filter": from_editor(inputs.get("filter"), {"type": "object"})}
        options = checked(inputs | parsed, _OPTIONS, "inputs")
        kept = options["topK"] if options.get("finalTopK") is None else options["finalTopK"]
        if min(kept, options["topK"]) < 1:
            raise NodeError("topK and finalTopK must be 1 or more.")
        query = {
            "text": text,
            "dataset": dataset,
            "top_k": options["topK"],
            "filter": options["filter"],
            "service_id": first(inputs, ["serviceId"]),
            "embedding_model": first(inputs, ["embeddingModel"]),
        }
        found = await ctx.call(_tool(self.settings), **scope.vault.conceal(query))
        retrieved = scope.vault.reveal(found)
        hits = retrieved[:kept]
        sources = [{key: hit[key] for key in ("id", "source")} for hit in hits]
        return {
            **dict.fromkeys(("matches", "hits", "rerankedHits"), hits),
            **dict.fromkeys(("citations", "sources"), sources),
            "retrievedHits": retrieved,
            "context": options["delimiter"].join(hit["content"] for hit in hits),
            "count": len(hits),
            "trace": {"dataset": dataset, "retrieved": len(retrieved), "kept": len(hits)},
        }


@lru_cache(maxsize=64)
def _tool(settings: Settings) -> Tool[..., Any]:
    search = as_async((settings.retriever or SqliteRetriever()).search)

    async def retrieve(**query: Any) -> Any:
        return plain(await search(Query(**query)))

    return discreet_tool("knowledge", retrieve)
