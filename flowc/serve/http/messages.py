"""Reads requests, and writes replies and refusals in each protocol's form."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import Request, Response
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from flowc.canvas.schemas import MAX_DEPTH, is_too_deep
from flowc.errors import (
    FlowDefinitionError,
    InputError,
    Problem,
    ResumeError,
    StoreError,
    UsageError,
)
from flowc.parsing import parse_json
from flowc.serve.bounds import Busy
from flowc.serve.catalog import UnknownFlow
from flowc.serve.scheduler import UnknownTask
from flowc.serve.service import TaskService
from flowc.state.codec import dumps

M = TypeVar("M", bound=BaseModel)
AI4J = "/flowgram/tasks"
_STATUSES: dict[type | Any, int] = {
    UnknownTask | UnknownFlow: 404,
    ResumeError: 409,
    Busy: 429,
    UsageError | FlowDefinitionError: 400,
    StoreError: 503,
}
_AI4J_CODES = {401: "ACCESS_DENIED", 403: "ACCESS_DENIED", 404: "TASK_NOT_FOUND", 429: "BUSY"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


class BadBody(InputError):
    def __init__(self, errors: Sequence[Any]) -> None:
        """`errors` are pydantic's."""
        places = (f"{'.'.join(map(str, e['loc'])) or 'body'}: {e['msg']}" for e in errors[:5])
        super().__init__(f"The request is invalid: {'; '.join(places)}.")
        self.issues = [
            {"code": "invalid_type", "path": found["loc"], "message": found["msg"]}
            for found in errors[:20]
        ]


def service_of(request: Request) -> TaskService:
    return request.app.state.service  # type: ignore[no-any-return]


async def read_json(request: Request, number: Callable[[str], Any] = float) -> Any:
    """Whatever the content type says. An empty body is an empty object."""
    limit, body = service_of(request).bounds.body_bytes, bytearray()
    size = int(request.headers.get("content-length") or 0)
    if size <= limit:
        async for chunk in request.stream():
            body += chunk
            if (size := len(body)) > limit:
                break
    if size > limit:
        fix = "Send less, or raise --max-body."
        raise HTTPException(413, f"The request is over {limit:,} bytes. {fix}")
    data = parse_json(bytes(body) or "{}", "The request", number)
    if is_too_deep(data):
        raise InputError(f"The request is nested over {MAX_DEPTH} deep. Flatten it.")
    return data


async def read(request: Request, model: type[M], number: Callable[[str], Any] = float) -> M:
    try:
        return model.model_validate(await read_json(request, number))
    except ValidationError as error:
        raise BadBody(error.errors()) from None


def takes(schema: type[BaseModel] | dict[str, Any]) -> dict[str, Any]:
    """Documents the body of a route that reads it itself."""
    shown = schema if isinstance(schema, dict) else schema.model_json_schema()
    return {"requestBody": {"content": {"application/json": {"schema": shown}}}}


def reply(data: Any, status: int = 200) -> Response:
    return Response(dumps(data), status, _HEADERS.get(status), "application/json")


def refusal(path: str, status: int, message: str, issues: Any = None) -> Response:
    if path.startswith(AI4J):
        code = _AI4J_CODES.get(status, "BAD_REQUEST" if status < 500 else "RUNTIME_ERROR")
        body = {"code": f"FLOWGRAM_{code}", "message": message, "details": issues}
        return reply(body | {"timestamp": millis(time.time())}, status)
    code = "PAYLOAD_TOO_LARGE" if status == 413 else HTTPStatus(status).name
    return reply(
        {"code": code, "message": message} | ({"issues": issues} if issues else {}), status
    )


async def refuse(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if isinstance(error, HTTPException):
        if error.status_code in (404, 405) and path.startswith("/api/"):
            return refusal(path, 404, "Not found")
        return refusal(path, error.status_code, error.detail)
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    if isinstance(error, FlowDefinitionError):
        issues = [{"message": problem_text(p), "nodeID": p.node} for p in error.problems]
        return refusal(path, status, problem_text(error.problems[0]), issues)
    return refusal(path, status, str(error), getattr(error, "issues", None))


def problem_text(problem: Problem) -> str:
    return f"{problem.message} {problem.fix}".strip()


def millis(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)
