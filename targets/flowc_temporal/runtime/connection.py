"""Reaches the Temporal server, with the SDK's usual settings."""

from __future__ import annotations

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from flowc.engine import UsageError

T = TypeVar("T")
#: How long to wait for the server, in seconds.
_CONNECT_TIMEOUT = 5
#: How long a call is repeated while the server is away, in seconds.
_PATIENCE = 600
_PASSING = {
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.ABORTED,
}


#: The first process to have connected: this one, or one that it was forked from.
_first_connected: list[int] = []


class TemporalUnavailable(UsageError):
    """There is no server, or no worker, to run a flow on."""


async def connect() -> Client:
    """A client, from the `TEMPORAL_*` variables and the `temporal.toml` profile."""
    _first_connected[:] = _first_connected or [os.getpid()]
    if _first_connected != [
        os.getpid()
    ]:  # the SDK's native threads would crash it, sooner or later
        raise TemporalUnavailable(
            "This process was forked from one that had used Temporal, whose SDK does not survive "
            "that. Fork before the first run, or use multiprocessing's 'spawn' method."
        )
    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError) as error:
        raise UsageError(f"Temporal's settings cannot be read: {error}") from None
    address = config.setdefault("target_host", "localhost:7233")
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            client = await Client.connect(**config)
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request)
    except RPCError as error:
        raise TemporalUnavailable(
            f"The Temporal server at {address} refused: {error.message.rstrip('.')}. "
            "Check TEMPORAL_NAMESPACE and TEMPORAL_API_KEY."
        ) from None
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise TemporalUnavailable(
            f"No Temporal server answers at {address}. Start one with `temporal server start-dev`, "
            "or set TEMPORAL_ADDRESS (and TEMPORAL_TLS or TEMPORAL_API_KEY) for yours."
        ) from error
    return client


async def patiently(
    call: Callable[[], Awaitable[T]], also: Callable[[RPCError], bool] = lambda error: False
) -> T:
    """Awaits a call that is safe to repeat, through a restart of the server and `also` errors."""
    failing_since = failed_at = -math.inf
    while True:
        try:
            return await call()
        except RPCError as error:
            now = time.monotonic()
            if now - failed_at > _PATIENCE / 5:  # it has worked in between
                failing_since = now
            if not (error.status in _PASSING or also(error)) or now - failing_since > _PATIENCE:
                raise
            failed_at = now
        await asyncio.sleep(1)


def cause_of(error: BaseException) -> str:
    """The innermost message of a Temporal failure."""
    while error.__cause__:
        error = error.__cause__
    return str(getattr(error, "message", error))
