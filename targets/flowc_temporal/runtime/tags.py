"""Keeps an answer from reaching a later run under the same workflow id, which asks the same ids."""

from __future__ import annotations

from datetime import timedelta

from temporalio import activity
from temporalio.service import RPCError

from flowc.engine import StoreError, as_async, request_tag
from flowc_temporal.runtime.folder import Folder

_LIST_TIMEOUT = timedelta(seconds=5)


async def tag_for_current_run() -> str:
    """Nothing if the activity's run is the first under its workflow id. In doubt, it is not."""
    info = activity.info()
    id, execution = str(info.workflow_id), str(info.workflow_run_id)
    marks = Folder(f"flowc.asked/{info.workflow_namespace}/{id}")
    try:
        # The server's list lags and forgets. The marks expire, and runs of format 1 left none.
        if await as_async(_is_only_mark)(marks, execution) and await _is_only_listed(id, execution):
            return ""
    except (StoreError, RPCError) as error:
        activity.logger.warning("This run may not be the first under its id: %s", error)
    return request_tag(execution)


def _is_only_mark(marks: Folder, execution: str) -> bool:
    if names := marks.names():
        return names == [execution]
    marks.write(execution, b"")
    return True


async def _is_only_listed(id: str, execution: str) -> bool:
    if not id.isprintable() or {*id} & {'"', "\\"}:  # the server's search finds no such id
        return False
    query = f"WorkflowId = \"{id}\" AND ExecutionStatus != 'ContinuedAsNew'"
    listed = activity.client().list_workflows(query, limit=2, rpc_timeout=_LIST_TIMEOUT)
    return all([each.run_id == execution async for each in listed])
