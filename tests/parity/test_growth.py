"""A store grows with what changes, not with the size of the state at each step."""

from random import Random
from typing import Annotated

from pydantic import BaseModel
from support.databases import sql

from flowc import END, Flow, Merge, compile_flow

STEPS, DOCUMENT, NOTE = 100, 200_000, 2_000


class Reading(BaseModel):
    document: str
    notes: Annotated[list[str], Merge.append] = []


def noise(size, seed):
    return Random(seed).randbytes(size // 2).hex()


async def test_a_large_field_and_a_growing_list_beside_a_loop(target, tmp_path):
    flow = Flow("reading", Reading)
    flow.node("note", lambda s: {"notes": noise(NOTE, len(s.notes))})
    flow.route("note", lambda s: "note", ["note", END], max_loops=STEPS - 1, on_exhausted=END)
    async with compile_flow(flow, target, store=str(tmp_path / "runs.db")) as runner:
        result = await runner.run({"document": noise(DOCUMENT, "document")})
    assert len(result.state.notes) == STEPS
    # SQLite's log holds old copies of pages until its last connection goes, and ADK leaves some
    # connections to the garbage collector.
    assert sql(tmp_path / "runs.db", "PRAGMA wal_checkpoint(TRUNCATE)") == [(0, 0, 0)]
    stored = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
    # The document at each step would take 20 MB, and the whole list at each step 10 MB.
    assert DOCUMENT < stored < 4_000_000
