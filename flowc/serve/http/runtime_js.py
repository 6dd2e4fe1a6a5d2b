"""The protocol of FlowGram's own Node.js server, which its editor speaks."""

from __future__ import annotations

import time
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from flowc.canvas.executions import Execution
from flowc.canvas.settings import MIB
from flowc.serve.http.messages import millis, problem_text, read, reply, service_of, takes
from flowc.serve.http.reports import Standing, by_node, nodes_of
from flowc.serve.scheduler import UnknownTask
from flowc.serve.task import Task
from flowc.state.codec import dumps

router = APIRouter(tags=["FlowGram: runtime-js"])


class Submission(BaseModel):
    canvas: str = Field(alias="schema", description="The canvas, as JSON text.")
    inputs: dict[str, Any] | None = None


class Named(BaseModel):
    taskID: str


@router.post("/api/task/run", openapi_extra=takes(Submission))
async def run(request: Request) -> Response:
    body = await read(request, Submission)
    return reply({"taskID": await service_of(request).run_canvas(body.canvas, body.inputs)})


@router.get("/api/task/report")
async def report(request: Request, taskID: str) -> Response:
    service = service_of(request)
    try:
        task = await service.report(taskID)
    except UnknownTask:
        return Response()
    return reply(_report(task, await nodes_of(service, task)))


@router.get("/api/task/result")
async def result(request: Request, taskID: str) -> Response:
    """The outputs. The reply is empty until the task has ended."""
    try:
        task = await service_of(request).report(taskID)
    except UnknownTask:
        return Response()
    return reply(task.result or {}) if task.terminated else Response()


@router.post("/api/task/validate", openapi_extra=takes(Submission))
async def validate(request: Request) -> Response:
    body = await read(request, Submission)
    errors = list(map(problem_text, await service_of(request).validate(body.canvas, body.inputs)))
    return reply({"valid": False, "errors": errors} if errors else {"valid": True})


@router.put("/api/task/cancel", openapi_extra=takes(Named))
async def cancel(request: Request) -> Response:
    body = await read(request, Named)
    try:
        return reply({"success": await service_of(request).cancel(body.taskID)})
    except UnknownTask:
        return reply({"success": False})


@router.get("/info")
@router.get("/api/info", include_in_schema=False)
async def info() -> Response:
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    about = {"name": "flowc", "title": "flowc", "description": "flowc's task server"}
    return reply(about | {"runtime": "python", "version": version("flowc"), "time": now})


def _report(task: Task, nodes: dict[str, dict[str, Any]]) -> dict[str, Any]:
    reports = {
        id: {
            "id": id,
            **_status(Standing.of_node(executions), task),
            "snapshots": _snapshots(executions, nodes.get(id, {})),
        }
        for id, executions in by_node(task.executions.values()).items()
    }
    return {
        "id": task.id,
        "inputs": task.inputs,
        "outputs": task.outputs,
        "workflowStatus": _status(Standing.of_task(task), task),
        "reports": reports,
        "messages": _messages(task),
    }


def _status(standing: Standing, task: Task) -> dict[str, Any]:
    start, end = standing.started or task.created, standing.ended
    return _present(
        status=standing.status,
        terminated=standing.terminated,
        startTime=millis(start),
        endTime=millis(end),
        timeCost=round((end or time.time()) * 1000) - round(start * 1000),
    )


def _snapshots(executions: list[Execution], data: dict[str, Any]) -> list[dict[str, Any]]:
    """Each repeats the node's settings, unless a long loop would make the report huge that way."""
    repeated = {} if len(executions) > 1 and len(dumps(data)) * len(executions) > MIB else data
    return [_snapshot(each, repeated if index else data) for index, each in enumerate(executions)]


def _snapshot(execution: Execution, data: dict[str, Any]) -> dict[str, Any]:
    return _present(
        id=execution.id,
        nodeID=execution.node,
        inputs=execution.inputs,
        outputs=execution.outputs,
        data=data,
        branch=execution.branch,
    )


def _messages(task: Task) -> dict[str, list[dict[str, Any]]]:
    found = {("error", e.node, e.error): e.ended for e in task.executions.values() if e.error}
    if task.error:
        found.setdefault(("error", task.error["node"], task.error["message"]), task.ended)
    for each in task.executions.values():
        if each.status == "paused":
            found["info", each.node, "It waits for a reply, on the server's page."] = each.started
    messages: dict[str, list[dict[str, Any]]] = {
        type: [] for type in ("log", "info", "debug", "error", "warning")
    }
    for index, ((type, node, text), at) in enumerate(found.items()):
        id, timestamp = f"{task.id}:{index}", millis(at or task.created)
        messages[type].append(
            _present(id=id, type=type, message=text, nodeID=node, timestamp=timestamp)
        )
    return messages


def _present(**fields: Any) -> dict[str, Any]:
    """This protocol's optional fields are never null."""
    return {name: value for name, value in fields.items() if value is not None}
