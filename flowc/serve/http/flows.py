"""A route for each flow that the server was given, documented with its input's schema."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import PydanticUserError

from flowc.canvas.masking import is_secret_name
from flowc.ir.graph import FlowGraph
from flowc.serve.http.messages import read_json, reply, service_of, takes
from flowc.state.json_data import JsonData, read_number


def flow_routes(graphs: Collection[FlowGraph]) -> APIRouter:
    router = APIRouter(tags=["Flows"])
    descriptions = {graph.name: graph.description for graph in graphs}
    schemas = {graph.name: _input_schema(graph) for graph in graphs}

    @router.get("/flows")
    async def list_flows() -> Response:
        return reply([{"name": name, "input": schema} for name, schema in schemas.items()])

    for name, schema in schemas.items():
        router.post(
            f"/flows/{name}/run",
            status_code=202,
            summary=f"Start {name}",
            description=descriptions[name],
            operation_id=f"run_{name}",
            response_description="The `id` of the task, which has been stored.",
            openapi_extra=takes(schema),
        )(_starter(name))

    @router.post("/flows/{name}/run", include_in_schema=False)
    async def run_unknown(request: Request, name: str) -> Response:
        return await _starter(name)(request)

    return router


def _starter(name: str) -> Callable[..., Awaitable[Response]]:
    async def run(request: Request, thread: str | None = None) -> Response:
        inputs = JsonData(await read_json(request, read_number))
        id = await service_of(request).run(name, inputs, thread=thread)
        return reply({"id": id}, 202)

    return run


def _input_schema(graph: FlowGraph) -> dict[str, Any]:
    # Its models stay inside it, so those of two flows cannot clash.
    here = f"#/paths/~1flows~1{graph.name}~1run/post/requestBody/content/application~1json/schema"
    try:
        schema = graph.schema.input_model.model_json_schema(ref_template=here + "/$defs/{model}")
    except PydanticUserError:  # a field has no JSON form
        return {"type": "object"}
    for model in (schema, *schema.get("$defs", {}).values()):
        for name, field in model.get("properties", {}).items():
            if is_secret_name(name):
                field.pop("default", None)
    return schema
