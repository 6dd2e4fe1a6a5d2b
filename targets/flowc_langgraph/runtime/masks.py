"""A client is shown a mask for each secret, and may send that back with an edit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flowc.engine import MASK, Json

MASK_ADVICE = "still has the mask in place of a secret. Give the secret too, or leave it as shown."


def has_mask(data: Any) -> bool:
    if isinstance(data, Mapping):
        return any(map(has_mask, data.values()))
    if isinstance(data, list | tuple):
        return any(map(has_mask, data))
    return isinstance(data, str) and MASK in data


def keeps_mask(given: Any, shown: Json) -> bool:
    """Whether taking the edit would put the mask where a secret was."""
    return has_mask(shown) and has_mask(given)
