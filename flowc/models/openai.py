"""The adapter for any server that speaks OpenAI's chat completions."""

import asyncio
import os
from dataclasses import dataclass, field, replace
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, Self
from urllib.parse import parse_qsl

from pydantic import SecretStr

from flowc.errors import MissingExtra
from flowc.models.chat_completions import ReplyReader, request_body
from flowc.models.connections import Connections
from flowc.models.failures import as_model_error
from flowc.models.prices import list_price
from flowc.models.protocol import Model, ModelError, ModelReply, ModelRequest, OnToken
from flowc.state.secrets import Secrets

_CONNECT_TIMEOUT = 10.0
_OUR_HEADERS = ("accept", "authorization", "content-type", "user-agent")


def _sdk() -> Any:
    try:
        import openai
    except ImportError:
        raise MissingExtra("OpenAIModel", "openai") from None
    return openai


# Models with different keys share these connections, so no cookie may pass between them.
_SHARED = Connections(
    lambda: _sdk().DefaultAsyncHttpxClient(
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    )
)


@dataclass(eq=False, kw_only=True)
class OpenAIModel(Model):
    """A model on OpenAI's API, or on a compatible server.

    Without `base_url`, OPENAI_BASE_URL and OPENAI_API_KEY apply. With it, only `api_key` does, so
    that a key never goes to a server that it was not meant for.
    """

    provider = "openai"

    base_url: str | None = field(default=None, repr=False)
    api_key: str | SecretStr | None = field(default=None, repr=False)
    #: An `httpx2.AsyncClient`, which stays the caller's, or a function that makes one per loop.
    http_client: Any = field(default=None, repr=False)
    #: False for a server that cannot stream.
    stream: bool = True
    #: False for a server that refuses `response_format`. The prompt has the schema either way.
    json_schema: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.api_key, str):
            self.api_key = SecretStr(self.api_key)
        self._connections = Connections(self.http_client) if callable(self.http_client) else _SHARED

    @classmethod
    def from_env(cls, name: str, **options: Any) -> Self | None:
        """OPENAI_MODEL, or else `name`. None if neither a key nor a base URL is set."""
        if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
            return cls(os.environ.get("OPENAI_MODEL") or name, **options)
        return None

    async def complete(self, request: ModelRequest, on_token: OnToken | None) -> ModelReply:
        pool = self.http_client
        if pool is None or callable(pool):
            pool = await self._connections.client()
        client = await asyncio.to_thread(self._client, pool)  # the first import takes a while
        openai = _sdk()
        # The SDK adds headers from the environment, which are not meant for a server named here.
        withheld = [name for name in client.default_headers if name.lower() not in _OUR_HEADERS]
        streams = self.stream and on_token is not None
        body = request_body(self.name, request, stream=streams, json_schema=self.json_schema)
        reader = ReplyReader(on_token)
        try:
            response = await client.post(
                "/chat/completions",
                body=body,
                cast_to=object,
                options={"headers": dict.fromkeys(withheld if self.base_url else (), openai.omit)},
                stream=streams,
                stream_cls=openai.AsyncStream[object],
            )
            if not streams:
                reader.read(response)
            else:
                async with response:
                    async for chunk in response:
                        reader.read(chunk)
            reply = reader.reply()
        except (openai.APIError, ValueError) as error:
            # Not chained, as a server's own words may repeat the key.
            raise self._failure(error, client) from None
        tokens = reply.input_tokens, reply.output_tokens, reader.cached_tokens
        return replace(reply, cost=await list_price(self.name, *tokens, str(client.base_url)))

    def _client(self, pool: Any) -> Any:
        openai = _sdk()
        key = self.api_key.get_secret_value() if isinstance(self.api_key, SecretStr) else ""
        if not (base_url := self.base_url):
            base_url = os.environ.get("OPENAI_BASE_URL", "").strip()
            key = key or os.environ.get("OPENAI_API_KEY", "")
        if not (key := key.strip()) and not base_url:
            message = f"Model {self.name!r} has no key. Set OPENAI_API_KEY, or give api_key=."
            raise ModelError(message, retryable=False)
        if not (key.isascii() and key.isprintable()):
            message = f"The key of model {self.name!r} has a character that no key has. Retype it."
            raise ModelError(message, retryable=False)
        if base_url and not base_url.lower().startswith(("http://", "https://")):
            message = f"The base URL of model {self.name!r} must start with http:// or https://."
            raise ModelError(message, retryable=False)
        key = key or "no-key-given"
        base_url, _, query = (base_url or "https://api.openai.com/v1").partition("?")
        return openai.AsyncOpenAI(
            base_url=base_url,
            default_query=dict(parse_qsl(query, keep_blank_values=True)),
            api_key=key,
            default_headers={"Authorization": f"Bearer {key}"} if self.base_url else None,
            http_client=pool,
            max_retries=0,  # retries and timeouts are the executor's
            timeout=openai.Timeout(None, connect=_CONNECT_TIMEOUT),
        )

    def _failure(self, error: Exception, client: Any) -> ModelError:
        subject = f"Model {self.name!r} at {client.base_url.host}"
        failure = as_model_error(error, subject, Secrets(SecretStr(client.api_key)))
        if failure.status == 401 and self.base_url and not self.api_key:
            fix = "With base_url=, give api_key= too: OPENAI_API_KEY is not sent there."
            failure.args = (f"{failure} {fix}",)
        return failure
