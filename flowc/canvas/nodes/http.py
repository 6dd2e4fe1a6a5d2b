"""The http node."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from flowc.canvas.masking import Vault
from flowc.canvas.nodes.base import Step, Values, bindings, discreet_tool, first, part
from flowc.canvas.schemas import checked, is_number, schema_faults, strict_json
from flowc.canvas.scope import Scope
from flowc.canvas.settings import NodeError, Settings
from flowc.canvas.values import Template, as_text
from flowc.errors import TimedOut, did_you_mean
from flowc.kernel.context import Context
from flowc.tools.tool import Tool

#: For each type of body: where `data.body` may hold it, and its content type.
_BODIES: dict[str, tuple[tuple[str, ...], str | None]] = {
    "none": ((), None),
    "json": (("json",), "application/json"),
    "raw-text": (("rawText", "json"), "text/plain; charset=utf-8"),
    "binary": (("binary",), "application/octet-stream"),
    "form-data": (("formDataValues",), None),
    "x-www-form-urlencoded": (("xWwwFormUrlencodedValues",), None),
}
_MAPPINGS = ("headers", "params")


@dataclass(frozen=True)
class Http(Step):
    @classmethod
    def parts(cls, data: Values) -> Values:
        api, body, timing = (part(data, key, dict) for key in ("api", "body", "timeout"))
        kind = part(body, "bodyType", str) or "none"
        if kind.lower() not in _BODIES:
            raise NodeError(f"{kind!r} is not a bodyType. {did_you_mean(kind, _BODIES)}")
        timeout, retries = timing.get("timeout") or 10_000, timing.get("retryTimes") or 0
        if not (is_number(timeout) and timeout > 0 and type(retries) is int and retries >= 0):
            raise NodeError("timeout must be above 0, and retryTimes a whole number from 0.")
        for key in _MAPPINGS:
            if fault := next(schema_faults(part(data, key, dict), key), None):
                raise NodeError(f"{fault}.")
        return super().parts(data) | {
            "url": api.get("url"),
            "body": first(body, _BODIES[kind.lower()][0]),
            "request": {
                "method": part(api, "method", str).upper() or "GET",
                **{key: bindings(data, f"{key}Values") for key in _MAPPINGS},
                "bodyType": kind,
                "retryTimes": retries,
                "timeout": timeout,
            },
        }

    def inputs(self, scope: Scope) -> Values:
        parts = self.node.parts
        request: Values = scope.resolve(parts["request"])
        for key in _MAPPINGS:
            request[key] = checked(request[key], self.node.data.get(key) or {}, key)
        url = as_text(_filled(parts["url"], scope, _url_filler())).strip()
        if not url:
            raise NodeError("The URL is empty. Give api.url a value.")
        kind = request["bodyType"].lower()
        body = _filled(parts["body"], scope, _json_filler() if kind == "json" else None)
        if "form" in kind and not isinstance(body, dict):
            return request | {"url": url, "body": {}}
        return request | {"url": url, "body": body if "form" in kind else as_text(body)}

    def concealed(self, inputs: Values, vault: Vault) -> Values:
        return vault.conceal(inputs, scan=True)  # type: ignore[no-any-return]

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        request = self.concealed(inputs, scope.vault)
        tool = _tool(
            self.settings, min(request.pop("retryTimes"), self.settings.limits.http_retries)
        )
        return scope.vault.reveal(await ctx.call(tool, **request))  # type: ignore[no-any-return]


#: Is given each piece of a template in turn, and whether it is a value, and returns its text.
Filler = Callable[[Any, bool], str]


def _filled(value: Any, scope: Scope, fill: Filler | None) -> Any:
    if fill is None or not isinstance(value, Template):
        return scope.resolve(value)
    return "".join(
        fill(piece, False) if isinstance(piece, str) else fill(scope.lookup(piece), True)
        for piece in value.pieces
    )


def _url_filler() -> Filler:
    """Escapes the values of a query's parameters, so that `&` and `#` in them stay text."""
    in_query = in_value = False

    def fill(piece: Any, is_value: bool) -> str:
        nonlocal in_query, in_value
        if is_value:
            return quote(as_text(piece), safe="") if in_value else as_text(piece)
        in_query = in_query or "?" in piece
        if in_query and (marks := re.findall("[?&=]", piece)):
            in_value = marks[-1] == "="
        return str(piece)

    return fill


def _json_filler() -> Filler:
    """Escapes values, so that a quote in one cannot break the JSON or add fields to it."""
    in_string = False

    def fill(piece: Any, is_value: bool) -> str:
        nonlocal in_string
        if not is_value:
            in_string ^= re.sub(r"\\.", "", piece).count('"') % 2 == 1
            return str(piece)
        text = as_text(piece)
        if in_string:
            return json.dumps(text, ensure_ascii=False)[1:-1]
        try:
            strict_json(text)
        except ValueError:
            return json.dumps(piece if isinstance(piece, str) else None, ensure_ascii=False)
        return text

    return fill


@lru_cache(maxsize=256)
def _tool(settings: Settings, retries: int) -> Tool[..., Any]:
    return discreet_tool("http", partial(_send, settings), retries=retries, backoff=0.5)


async def _send(settings: Settings, **request: Any) -> Values:
    import httpx2

    from flowc.canvas.transport import guarded_client

    seconds = min(request["timeout"] / 1000, settings.limits.http_seconds)
    try:
        url = httpx2.URL(request["url"])
        if params := _texts(request["params"]):
            url = url.copy_merge_params(params)
        async with asyncio.timeout(seconds), guarded_client(settings) as client:
            response = await client.request(request["method"], url, **_payload(request))
    except TimeoutError:
        raise TimedOut(f"{url.host} did not answer in {seconds:g} s.") from None
    except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError):
        # The library's message would quote the value, which may be a key.
        raise NodeError(
            "The method, the URL or a header is malformed. Look for line breaks and stray spaces."
        ) from None
    except httpx2.HTTPError as error:
        reason = str(error) or type(error).__name__
        raise ConnectionError(f"The request to {url.host} failed: {reason}") from None
    return {
        "statusCode": response.status_code,
        "headers": dict(response.headers),
        "body": response.text,
        "contentType": response.headers.get("content-type", ""),
    }


def _payload(request: Values) -> Values:
    kind, body = request["bodyType"].lower(), request["body"]
    headers = {name.lower(): text.encode() for name, text in _texts(request["headers"]).items()}
    if not body or request["method"] in ("GET", "HEAD"):
        return {"headers": headers}
    if content_type := _BODIES[kind][1]:
        return {"headers": {"content-type": content_type, **headers}, "content": body.encode()}
    if kind == "form-data":
        return {"headers": headers, "files": {k: (None, v) for k, v in _texts(body).items()}}
    return {"headers": headers, "data": _texts(body)}


def _texts(values: Values) -> dict[str, str]:
    return {name: as_text(value) for name, value in values.items() if value is not None}
