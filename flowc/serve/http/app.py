"""Puts the routes, the page and the guard together."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from flowc.errors import FlowcError
from flowc.serve.access import Access
from flowc.serve.http import ai4j, runtime_js, tasks
from flowc.serve.http.flows import flow_routes
from flowc.serve.http.guard import Guard
from flowc.serve.http.messages import BadBody, refusal, refuse
from flowc.serve.service import TaskService

_PAGE = Path(__file__).parent.parent / "page"


def create_app(service: TaskService, access: Access | None = None) -> FastAPI:
    """An ASGI application, whose lifespan opens and closes the service unless it is open."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if service.is_open:
            yield
        else:
            async with service:
                yield

    # It supplies Swagger UI's files. Its docs page has an inline script, so ours stands in.
    app = FastAPIOffline(None, None, title="flowc", version=version("flowc"), lifespan=lifespan)
    app.state.service = service
    flows = flow_routes([graph for graph, _ in service.catalog.flows.values()])
    for router in (runtime_js.router, ai4j.router, flows, tasks.router):
        app.include_router(router)

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(_PAGE / "docs.html")

    @app.exception_handler(RequestValidationError)
    async def bad_query(request: Request, error: RequestValidationError) -> Response:
        return await refuse(request, BadBody(error.errors()))

    @app.exception_handler(ClientDisconnect)
    async def cut_short(request: Request, _: Exception) -> Response:
        return refusal(request.scope["path"], 400, "The request was cut short.")

    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_exception_handler(FlowcError, refuse)
    app.add_exception_handler(HTTPException, refuse)
    app.add_middleware(Guard, access or Access())
    return app
