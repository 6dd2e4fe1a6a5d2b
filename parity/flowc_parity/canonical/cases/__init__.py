"""The cases, in a module for each part of the rules."""

from importlib import import_module

from flowc_parity.canonical.script import Case

GROUPS = [
    "supersteps",
    "state",
    "merging",
    "routes",
    "joins",
    "loops",
    "failures",
    "maps",
    "gates",
    "questions",
    "tools",
    "journal",
    "finished",
    "branches",
    "races",
    "values",
    "changes",
    "deploys",
    "secrets",
    "stopping",
    "events",
    "subflows",
    "plans",
    "threads",
    "models",
    "conversations",
    "interface",
]

CASES: tuple[Case, ...] = tuple(
    value
    for group in GROUPS
    for value in vars(import_module(f"{__name__}.{group}")).values()
    if isinstance(value, Case)
)
