"""What model and tool calls have in common, as ADK's events and plugins see them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextvars import ContextVar
from typing import Any

from google.adk import Context

from flowc.engine import Json, Proceed, ToolCall, shown
from flowc_adk.runtime import compat
from flowc_adk.runtime.invocation import Invocation

#: That of the call whose work is running.
current_exchange = ContextVar["Exchange | None"]("current_exchange", default=None)


def has_plugins(ctx: Context) -> bool:
    """Whether the app has any but flowc's own, which leave calls alone."""
    plugins = ctx.get_invocation_context().plugin_manager.plugins
    return not all(type(plugin).__module__.startswith("flowc_adk.") for plugin in plugins)


class Exchange(ABC):
    """One call. Events and plugins get JSON, in which the run's secrets are masked."""

    #: False for a call that validation, a guard or a plugin's error has stopped.
    is_admitted = False

    def __init__(self, call: ToolCall, invocation: Invocation, has_plugins: bool) -> None:
        self.call, self.invocation, self.has_plugins = call, invocation, has_plugins
        self.outbox, self.secrets = (
            invocation.outbox_of(call.ctx.path),
            invocation.run.session.secrets,
        )
        self._context: Context | None = None
        node = self.outbox.ctx
        # As for an `LlmAgent`. ADK would take the events of "user" for messages.
        if call.message and node.node and node.node.name != "user":
            node.event_author = node.node.name

    @abstractmethod
    async def before(self) -> Any:
        """A plugin's answer in the call's place, or None."""

    @abstractmethod
    async def around(self, proceed: Proceed[Any]) -> Any: ...

    @property
    def result_is_private(self) -> bool:
        """A result is plain until a node has validated it, and may then turn out to be a secret.

        So a flow with secrets stores only those that it keeps in a history of messages anyway.
        """
        has_secrets = self.invocation.run.session.codec.classes.include_secrets
        return has_secrets and not (self.call.message and self.call.message.field)

    def masked(self, value: Any) -> Json:
        return shown(self.secrets.redact_within(value, afresh=True))

    def context(self, function_call_id: str | None = None) -> Context:
        """What the call's callbacks get."""
        self._context = self._context or compat.callback_context(self.outbox.ctx, function_call_id)
        return self._context

    async def callback(self, name: str, **arguments: Any) -> Any:
        """Runs the plugins' callbacks. The node's next event stores what they write."""
        context, node = self.context(), self.outbox.ctx
        run = getattr(context.get_invocation_context().plugin_manager, f"run_{name}_callback")
        try:
            return await run(**arguments)
        finally:
            node.actions.state_delta.update(context.actions.state_delta)
            node.actions.artifact_delta.update(context.actions.artifact_delta)
            context.actions.artifact_delta.clear()


def with_changes(original: Any, before: Json, after: Any) -> Any:
    """`after`, but with the `original` values wherever a plugin has left their JSON as it was."""
    if after == before:
        return original
    if all(isinstance(each, dict) for each in (original, before, after)):
        return {
            key: with_changes(original[key], before.get(key), value) if key in original else value
            for key, value in after.items()
        }
    lists = (original, before, after)
    if all(isinstance(each, list) and len(each) == len(after) for each in lists):
        return list(map(with_changes, *lists))
    return after
