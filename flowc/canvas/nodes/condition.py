"""The condition node, in the editor's form, the flat form and as a multi-condition."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from flowc.canvas.comparisons import OPERATORS, holds, operator_name
from flowc.canvas.masking import Vault
from flowc.canvas.nodes.base import Step, Values, first, objects, part
from flowc.canvas.scope import Scope
from flowc.canvas.settings import NodeError
from flowc.canvas.values import as_text
from flowc.errors import did_you_mean
from flowc.kernel.context import Context


def chosen_port(state: Any) -> str:
    """A route sees its own node's record last."""
    return str(state.canvas_nodes[-1]["branch"])


@dataclass(frozen=True)
class Condition(Step):
    @classmethod
    def parts(cls, data: Values) -> Values:
        branches = [
            {"port": _port(rule), "any": False, "rules": [_rule(rule)]}
            for rule in objects(data, "conditions")
        ]
        for index, branch in enumerate(objects(data, "branch")):
            logic = part(branch, "logic", str).lower() or "and"
            rules = [_rule(rule) for rule in objects(branch, "conditions")]
            if logic not in ("and", "or") or not rules:
                raise NodeError(f"branch[{index}] needs rules, and 'and' or 'or' as its logic.")
            branches.append({"port": f"branch.{index}", "any": logic == "or", "rules": rules})
        return super().parts(data) | {"branches": branches}

    async def work(self, inputs: Values, scope: Scope, ctx: Context) -> Values:
        port = self._choose(inputs, scope)
        if port not in self._wired:
            raise NodeError(f"It chose port {port!r}, which has no edge. Connect that port.")
        return inputs | {"branchKey": port}

    def writes(self, outputs: Values, vault: Vault) -> Values:
        return self.record(vault.conceal(outputs), branch=outputs["branchKey"])

    def _choose(self, inputs: Values, scope: Scope) -> str:
        def matches(rule: Values) -> bool:
            sides = scope.resolve(rule["sides"])
            left = inputs.get(rule["input"]) if rule["input"] else sides.get("left")
            return holds(rule["operator"], left, sides.get("right"), typed=rule["typed"])

        for branch in self.node.parts["branches"]:
            if (any if branch["any"] else all)(map(matches, branch["rules"])):
                return str(branch["port"])
        flag = first(inputs, ("passed", "matched", "condition"))
        named = first(inputs, ["branchKey"])
        return as_text(named if named is not None else flag if type(flag) is bool else "else")

    @cached_property
    def _wired(self) -> set[str]:
        return set(self.node.level.ports(self.id))


def _port(rule: Values) -> str:
    if not (port := part(rule, "key", str) or part(rule, "branchKey", str)):
        raise NodeError("Each rule needs a key, which names its port.")
    return str(port)


def _rule(rule: Values) -> Values:
    nested = rule.get("value")
    typed = isinstance(nested, dict) and "operator" not in rule and "left" in nested
    given: Any = nested if typed else rule
    operator = operator_name(part(given, "operator", str))
    if operator not in OPERATORS:
        raise NodeError(f"{operator!r} is not an operator. {did_you_mean(operator, OPERATORS)}")
    names = {"left": ("left", "leftValue"), "right": ("right", "rightValue", "value")}
    sides = {
        side: next((given[key] for key in keys if given.get(key) is not None), None)
        for side, keys in names.items()
    }
    input = part(given, "leftKey", str) or part(given, "inputKey", str)
    if sides["left"] is None and not input and operator != "default":
        raise NodeError(f"The rule {rule.get('key')!r} has nothing on its left.")
    return {"operator": operator, "typed": typed, "input": input, "sides": sides}
