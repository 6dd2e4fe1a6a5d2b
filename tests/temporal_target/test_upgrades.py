"""Workflows that the first release began, under today's workers.

The fixtures are a development server's database with one paused run, that run's payloads, the
`workflow.py` that served it, and the histories of several runs of `support.archived`.
"""

import gzip
import runpy
import shutil
import uuid
from pathlib import Path

import pytest
from support import archived
from support.temporal import TemporalServer, pending_of, until

from flowc import Executor, UsageError, compile_flow

client_api = pytest.importorskip("temporalio.client")
worker_api = pytest.importorskip("temporalio.worker")
working = pytest.importorskip("flowc_temporal.runtime.worker").working
OLD = Path(__file__).parents[1] / "stored_runs/format-1/native/temporal"
HISTORIES = ["by_runner", "canceled", "done", "failed", "item", "paused"]


def recompiled():
    return compile_flow(archived.flow, "temporal").module


def test_code_that_the_first_release_generated_asks_to_be_compiled_again():
    with pytest.raises(UsageError, match="Run `flowc compile` again"):
        runpy.run_path(str(OLD / "workflow.py.txt"))


async def replay(name):
    text = (OLD / f"histories/{name}.json").read_text(encoding="utf-8")
    history = client_api.WorkflowHistory.from_json(name, text)
    await worker_api.Replayer(workflows=[recompiled().Workflow]).replay_workflow(history)


@pytest.mark.parametrize("name", HISTORIES)
async def test_a_recorded_history_replays(name):
    await replay(name)


async def test_the_replay_notices_a_command_that_is_not_versioned(monkeypatch):
    monkeypatch.setattr("temporalio.workflow.patched", lambda id: True)
    with pytest.raises(Exception, match=r"(?i)nondeterminism"):
        await replay("canceled")


async def test_a_natively_paused_run_resumes_with_its_own_keys(tmp_path, monkeypatch):
    (tmp_path / "temporal.db").write_bytes(gzip.decompress((OLD / "server.db.gz").read_bytes()))
    monkeypatch.setenv("FLOWC_PAYLOADS", str(shutil.copytree(OLD / "payloads", tmp_path / "p")))
    archived.calls.clear()
    module, keys = recompiled(), []
    executor = Executor(before_tool=lambda call: keys.append(call.ctx.idempotency_key))
    with TemporalServer(tmp_path, durable=True) as server:
        client = await client_api.Client.connect(server.address)
        activities = module.Activities(executor=executor)
        async with working(client, module.TASK_QUEUE, module.Workflow, activities):
            handle = client.get_workflow_handle("paused")
            answers = {
                request["id"]: {"value": "B"} if request["kind"] == "input" else {"approve": True}
                for request in await pending_of(handle)
            }
            await handle.execute_update("resume", answers)
            result = await handle.result()
    assert result["state"]["log"] == ["a", "B", "charged 4.50", "thanked"]
    assert archived.calls == ["charge 4.50"]
    assert {key.partition(":")[0] for key in keys} == {"paused"}


async def test_a_worker_leaves_a_later_format_to_newer_workers(temporal, monkeypatch, caplog):
    client, id = await client_api.Client.connect(temporal.address), uuid.uuid4().hex
    module, input = recompiled(), {"placed": "2027-01-02T03:04:00Z", "token": "not a real token"}
    monkeypatch.setattr("flowc_temporal.runtime.reporting.FORMAT", 99)
    archived.calls.clear()
    async with working(client, id, module.Workflow, module.Activities()):
        handle = await client.start_workflow("order", input, id=id, task_queue=id)
        await until(lambda: "A newer flowc has worked on this run" in caplog.text)
        assert archived.calls == []
        monkeypatch.setattr("flowc_temporal.runtime.log.FORMAT", 99)
        assert len(await pending_of(handle)) == 2
