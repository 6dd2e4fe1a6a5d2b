"""Checks that a flow does the same thing on every target."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowc_parity.checking import Verdict, assert_parity, check
    from flowc_parity.files import load_scenarios
    from flowc_parity.findings import Finding
    from flowc_parity.scenario import Expect, Scenario, Stub, Turn

__all__ = [
    "Expect",
    "Finding",
    "Scenario",
    "Stub",
    "Turn",
    "Verdict",
    "assert_parity",
    "check",
    "load_scenarios",
]


def __getattr__(name: str) -> object:
    # Every pytest run imports this package for its plugin, so nothing loads until it is used.
    if name in __all__:
        for module in ("scenario", "findings", "checking", "files"):
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
