"""What a running node can read: earlier nodes' outputs, in its own loop and those around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from flowc.canvas.masking import Vault
from flowc.canvas.values import ABSENT, Ref, resolve

Record = Mapping[str, Any]


@dataclass(slots=True)
class Scope:
    records: Sequence[Record]
    #: Roots that are not nodes: the globals, or a loop's item and index.
    given: Mapping[str, Any]
    outer: Scope | None
    vault: Vault
    #: How many items the outermost loop and those inside it have begun, as a shared cell.
    iterations: list[int]

    def resolve(self, part: Any) -> Any:
        return resolve(part, self.lookup)

    def lookup(self, ref: Ref) -> Any:
        value = self._root(ref.root)
        for step in ref.path:
            if isinstance(value, dict):
                value = value.get(step, ABSENT)
            elif isinstance(value, list) and step == "length":
                value = len(value)
            elif isinstance(value, list) and step.isdecimal() and int(step[:19]) < len(value):
                value = value[int(step[:19])]
            else:
                return ABSENT
        return self.vault.reveal(value)

    def _root(self, id: str) -> Any:
        if id in self.given:
            return self.given[id]
        for record in reversed(self.records):
            if record["id"] == id:
                return record["outputs"]
        return self.outer._root(id) if self.outer else ABSENT


#: The scope that a loop gives its body. Were it in the body's state, each item would store a copy.
enclosing: ContextVar[Scope] = ContextVar("enclosing")
