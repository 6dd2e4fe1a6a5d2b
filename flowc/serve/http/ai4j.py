"""The protocol of ai4j's FlowGram server."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from flowc.canvas.executions import Execution
from flowc.serve.http.messages import AI4J, millis, problem_text, read, reply, service_of, takes
from flowc.serve.http.reports import Standing, by_node, nodes_of
from flowc.serve.task import VERBS, Call, Task, usage

router = APIRouter(prefix=AI4J, tags=["FlowGram: ai4j"])


class Submission(BaseModel):
    canvas: Any = Field("", alias="schema", description="The canvas, as an object or as JSON text.")
    inputs: dict[str, Any] | None = None


@router.post("/run", openapi_extra=takes(Submission))
async def run(request: Request) -> Response:
    body = await read(request, Submission)
    return reply({"taskId": await service_of(request).run_canvas(body.canvas, body.inputs)})


@router.post("/validate", openapi_extra=takes(Submission))
async def validate(request: Request) -> Response:
    body = await read(request, Submission)
    errors = list(map(problem_text, await service_of(request).validate(body.canvas, body.inputs)))
    return reply({"valid": not errors, "errors": errors})


@router.get("/{id}/report")
async def report(request: Request, id: str) -> Response:
    task, nodes = await _task(request, id)
    return reply(
        {
            "taskId": id,
            "inputs": task.inputs,
            "outputs": task.outputs,
            "workflow": _status(Standing.of_task(task), _error(task)),
            "nodes": {node: _node(executions) for node, executions in nodes.items()},
            "trace": _trace(task, nodes),
        }
    )


@router.get("/{id}/result")
async def result(request: Request, id: str) -> Response:
    task, nodes = await _task(request, id)
    return reply(
        {
            "taskId": id,
            "status": _word(task.status),
            "terminated": task.terminated,
            "error": _error(task),
            "result": task.result or {},
            "trace": _trace(task, nodes),
        }
    )


@router.post("/{id}/cancel")
async def cancel(request: Request, id: str) -> Response:
    return reply({"success": await service_of(request).cancel(id)})


async def _task(request: Request, id: str) -> tuple[Task, dict[str, list[Execution]]]:
    service = service_of(request)
    task = await service.report(id)
    unvisited: dict[str, list[Execution]] = {node: [] for node in await nodes_of(service, task)}
    return task, unvisited | by_node(task.executions.values())


def _word(status: str) -> str:
    return "success" if status == "succeeded" else status


def _error(task: Task) -> str | None:
    return task.error["message"] if task.error else None


def _status(standing: Standing, error: str | None) -> dict[str, Any]:
    return {
        "status": _word(standing.status),
        "terminated": standing.terminated,
        "startTime": millis(standing.started),
        "endTime": millis(standing.ended),
        "error": error,
    }


def _node(executions: Sequence[Execution]) -> dict[str, Any]:
    latest = executions[-1] if executions else Execution("", "", [], 0)
    values = {"inputs": latest.inputs, "outputs": latest.outputs or {}}
    return _status(Standing.of_node(executions), latest.error) | values


def _trace(task: Task, nodes: dict[str, list[Execution]]) -> dict[str, Any]:
    calls = by_node(task.calls.values())
    standings = {node: Standing.of_node(executions) for node, executions in nodes.items()}
    statuses = [standing.status for standing in standings.values()]
    summary = {
        "totalNodeCount": len(nodes),
        "terminatedNodeCount": sum(standing.terminated for standing in standings.values()),
        "successNodeCount": statuses.count("succeeded"),
        "failedNodeCount": statuses.count("failed"),
        "metrics": _metrics(task.calls.values()),
    }
    traced = {
        node: {"nodeId": node, **_span(standing), "metrics": _metrics(calls.get(node, ()))}
        for node, standing in standings.items()
    }
    whole = {"taskId": task.id, **_span(Standing.of_task(task))}
    return whole | {"summary": summary, "events": _events(task), "nodes": traced}


def _span(standing: Standing) -> dict[str, Any]:
    times = {"startedAt": millis(standing.started), "endedAt": millis(standing.ended)}
    return {"status": _word(standing.status), **times}


def _metrics(calls: Iterable[Call]) -> dict[str, Any]:
    sent, received, cost = usage(calls).values()
    tokens = {"promptTokens": sent, "completionTokens": received, "totalTokens": sent + received}
    return tokens | {"totalCost": cost}


def _events(task: Task) -> list[dict[str, Any]]:
    spans: list[tuple[str | None, Any, str | None]] = [(None, task, _error(task))]
    spans += [(each.node, each, each.error) for each in task.executions.values()]
    moments = [(span.started, node, "processing", None) for node, span, _ in spans]
    moments += [(span.ended, node, span.status, error) for node, span, error in reversed(spans)]
    return [
        {
            "type": f"{'TASK' if node is None else 'NODE'}_{VERBS[status]}",
            "timestamp": millis(at),
            "nodeId": node,
            "status": _word(status),
            "message": message,
        }
        for at, node, status, message in sorted((m for m in moments if m[0]), key=lambda m: m[0])
    ]
