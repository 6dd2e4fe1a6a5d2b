"""flowc's own routes, which the page uses: any task's report, events, answers and picture."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from flowc.requests import as_json_reply, reply_from_dict
from flowc.serve.feed import Feed
from flowc.serve.http.messages import read, reply, service_of, takes
from flowc.serve.task import Task, TaskStatus, fields_of
from flowc.state.codec import dumps
from flowc.state.json_data import read_number

router = APIRouter(tags=["Tasks"])
#: A quiet stream sends a comment this often, so that proxies keep it open, in seconds.
_KEEP_ALIVE = 15


class Replies(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answers: dict[str, Any] = Field(
        {},
        description="By request id.",
        examples=[{"ID1": {"approve": True, "edit": {}}, "ID2": {"value": 3}}],
    )
    force: StrictBool = Field(False, description="Go on under a flow that has changed.")
    rerun: list[str] = Field([], description="The ids of finished calls to make again.")


@router.get("/tasks")
async def list_tasks(
    request: Request,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: str | None = None,
    status: TaskStatus | Literal["paused"] | None = None,
    flow: str | None = None,
) -> Response:
    """Newest first. For the next page, give the last task's id as `before`."""
    return reply(await service_of(request).tasks(limit, before=before, status=status, flow=flow))


@router.get("/tasks/{id}")
async def report(request: Request, id: str) -> Response:
    """The task, with each execution of a node and each call. Keys are masked."""
    return reply((await service_of(request).report(id)).to_dict())


@router.get("/tasks/{id}/result")
async def result(
    request: Request, id: str, wait: Annotated[float, Query(ge=0, le=300)] = 0
) -> Response:
    """Waits up to `wait` seconds for the task to end or pause."""
    service = service_of(request)
    task = await service.report(id)
    if wait:
        with suppress(TimeoutError):
            await asyncio.wait_for(service.wait(id), wait)
    outcome = {"result": task.result, "error": task.error, "pending": task.pending}
    return reply(task.heading() | outcome)


@router.post("/tasks/{id}/resume", status_code=202, openapi_extra=takes(Replies))
async def resume(request: Request, id: str) -> Response:
    """Answers a paused task or, with no answers, tries a failed or canceled one again."""
    body = await read(request, Replies, read_number)
    replies = {id: as_json_reply(reply_from_dict(data)) for id, data in body.answers.items()}
    await service_of(request).resume(id, replies, force=body.force, rerun=body.rerun)
    return reply({"id": id}, 202)


@router.post("/tasks/{id}/cancel")
async def cancel(request: Request, id: str) -> Response:
    return reply({"success": await service_of(request).cancel(id)})


@router.get("/tasks/{id}/drawing")
async def drawing(request: Request, id: str) -> Response:
    """The task's flow as SVG."""
    service = service_of(request)
    served = await service.catalog.of(await service.report(id))
    return reply(await asyncio.to_thread(lambda: served.drawing))


@router.get("/tasks/{id}/events", response_class=StreamingResponse)
async def task_events(request: Request, id: str) -> Response:
    """Server-sent events: the `REPORT` as it stands, and then each change until the task ends."""
    service = service_of(request)
    return _stream(_events(service.feed, await service.report(id)))


@router.get("/events", response_class=StreamingResponse)
async def all_events(request: Request) -> Response:
    """Server-sent events: the `TASK_` events of every task."""
    return _stream(_events(service_of(request).feed, None))


def _stream(frames: AsyncIterator[str]) -> Response:
    return StreamingResponse(frames, 200, {"x-accel-buffering": "no"}, "text/event-stream")


async def _events(feed: Feed, task: Task | None) -> AsyncIterator[str]:
    with feed.following(task.id if task else None) as follower:
        ended = bool(task and task.terminated)
        first = {"type": "REPORT", "task": task.id, "data": task.to_dict()} if task else None
        yield _frame(first) if first else ": open\n\n"
        while not ended:
            try:
                events = await asyncio.wait_for(follower.take(), _KEEP_ALIVE)
            except TimeoutError:
                yield ": still open\n\n"
                continue
            yield "".join(_frame(fields_of(event)) for event in events)
            last = (e.type.startswith("TASK_") and e.data["ended"] for e in events)
            ended = not events or bool(task and any(last))


def _frame(event: dict[str, Any]) -> str:
    return f"data: {dumps(event)}\n\n"
