"""What every node does: resolve and check its inputs, work, and record its outputs."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

from flowc.canvas.document import CanvasNode
from flowc.canvas.masking import Vault
from flowc.canvas.schemas import checked, default_of, properties, required, type_of
from flowc.canvas.scope import Scope, enclosing
from flowc.canvas.settings import MIB, NodeError, Settings
from flowc.canvas.values import Named
from flowc.errors import ApprovalDenied, FlowError
from flowc.ir.graph import Action, Mistake
from flowc.kernel.context import Context
from flowc.state import secrets
from flowc.state.codec import plain
from flowc.tools.tool import Tool

Values = dict[str, Any]


@dataclass(frozen=True)
class Step(Action):
    """A node of a canvas. `reads` and `digest` stand for `node` in generated code."""

    id: str
    _: KW_ONLY
    reads: Sequence[str] = ()
    digest: str
    node: CanvasNode = field(repr=False)

    #: The inputs that this type cannot do without, each with its other names.
    needs: ClassVar[Sequence[Sequence[str]]] = ()

    @classmethod
    def parts(cls, data: Values) -> Values:
        """What the type takes from `data`, to be parsed. Raises `NodeError` if it is malformed."""
        return {
            "inputs": bindings(data, "inputsValues"),
            "collect": bindings(data, "outputsValues"),
        }

    @classmethod
    def faults(cls, node: CanvasNode) -> Iterator[Mistake]:
        """What is wrong with the parsed node. Each message goes on from "Node 'id' "."""
        defaults = [n for n, s in properties(node.inputs).items() if default_of(s) is not None]
        given = {*node.parts["inputs"], *defaults}
        own = [[name] for name in required(node.inputs)]
        missing = [names[0] for names in (*own, *cls.needs) if given.isdisjoint(names)]
        for name in dict.fromkeys(missing):
            fix = "Give it a value or a default."
            yield Mistake("missing-input", f"needs the input {name!r}.", fix)

    @abstractmethod
    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        """The node's outputs."""

    def inputs(self, scope: Scope) -> Values:
        return checked(scope.resolve(self.node.parts["inputs"]), self.node.inputs, "inputs")

    def concealed(self, inputs: Values, vault: Vault) -> Values:
        return vault.conceal(inputs)  # type: ignore[no-any-return]

    def writes(self, outputs: Values, vault: Vault) -> Values:
        outputs = checked(outputs, self.node.outputs, "outputs")
        return self.record(vault.conceal_named(outputs, self.node.secret_outputs))

    def record(self, outputs: Values, **more: Any) -> Values:
        return {"canvas_nodes": {"id": self.id, "outputs": outputs, **more}}

    async def run(self, state: Any, ctx: Context) -> Values:
        node, vault = self.node, Vault(self.settings.limits.read_bytes)
        outer = enclosing.get() if node.parent else None
        scope = (
            Scope(state.canvas_nodes, {}, outer, vault, outer.iterations)
            if outer
            else Scope(state.canvas_nodes, node.canvas.globals, None, vault, [0])
        )
        try:
            inputs = self.inputs(scope)
            # Done even if nobody listens, as it tells the vault which keys the outputs may echo.
            shown = self.concealed(inputs, vault)
            if ctx.streaming and shown:
                ctx.progress({"inputs": plain(shown)})
            if vault.read > MIB:  # lets other runs, and a cancellation, in between heavy nodes
                await asyncio.sleep(0)
            return self.writes(await self.work(inputs, scope, ctx), vault)
        except NodeError as error:
            raise FlowError("node", ctx.node, vault.redact(str(error))) from error
        except Exception as error:
            said = secrets.describe(error)
            if isinstance(error, ApprovalDenied | FlowError) or vault.redact(said) == said:
                raise
            raise FlowError("node", ctx.node, vault.redact(said)) from None  # it quotes a key

    def outline(self) -> str:
        return f"{type(self).__name__} {self.digest}"

    @property
    def settings(self) -> Settings:
        return self.node.canvas.settings


def part(data: Mapping[str, Any], key: str, kind: Any) -> Any:
    """`data[key]`, or an empty one. Raises `NodeError` if it is of another kind."""
    value = data.get(key)
    if value is not None and not isinstance(value, kind):
        raise NodeError(f"{key} must be of type {type_of(kind())}, not {type_of(value)}.")
    return value or kind()


def bindings(data: Mapping[str, Any], key: str) -> Named:
    return Named(part(data, key, dict))


def objects(data: Mapping[str, Any], key: str) -> list[Values]:
    items: list[Values] = part(data, key, list)
    if not all(isinstance(item, dict) for item in items):
        raise NodeError(f"{key} must be a list of objects.")
    return items


def first(values: Mapping[str, Any], names: Sequence[str]) -> Any:
    """The value of an input that has several names. Blank text counts as none."""
    return next((values[name] for name in names if values.get(name) not in (None, "")), None)


def needed(values: Mapping[str, Any], names: Sequence[str]) -> Any:
    if (value := first(values, names)) is None:
        raise NodeError(f"The input {names[0]!r} is empty. Give it a value.")
    return value


def discreet_tool(name: str, fn: Callable[..., Awaitable[Any]], **options: Any) -> Tool[..., Any]:
    """A tool that is called with concealed arguments, and conceals its result in turn."""

    async def call(**args: Any) -> Any:
        vault = Vault()
        return vault.conceal(await fn(**vault.reveal(args)))

    return Tool(call, name=name, **options)
