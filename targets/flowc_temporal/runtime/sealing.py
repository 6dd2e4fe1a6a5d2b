"""Seals secrets with a key that all of a run's workers and runners can reach.

That is `FLOWC_SECRET_KEY`. Without it, each process makes a key, and puts a copy in each folder
that it seals for. So processes never race to make one, and a key expires only with its run.
"""

from __future__ import annotations

import json
import secrets
from typing import Any

from flowc.engine import Json, MissingKey, Sealer, digest, is_sealed
from flowc_temporal.runtime.folder import SHARE_IT, Folder, shown_location

_OWN_KEY = secrets.token_urlsafe(32)
_SEALED = "$sealed"
#: Has the keys of clients, who seal before there is a run.
_CLIENTS = Folder("flowc.clients")


def seal(text: str, folder: Folder) -> str:
    name = digest(_OWN_KEY, 8)

    def keep(_: object) -> str:
        if folder.read(f"key-{name}") is None:
            folder.write(f"key-{name}", _OWN_KEY.encode())
        return _OWN_KEY

    return f"{Sealer(keep).seal(text)}@{name}"


def unseal(text: str, folder: Folder) -> str:
    """Text that is not sealed comes back as it is. Raises `MissingKey`."""
    if not is_sealed(text):
        return text
    token, _, name = text.rpartition("@")

    def kept(_: object) -> str | None:
        key = folder.read(f"key-{name}") if name.isalnum() else None
        return key.decode() if key else None

    try:
        return Sealer(kept).unseal(token)
    except MissingKey:
        raise MissingKey(
            "This run holds sealed secrets, and this process lacks their key. Give all clients and "
            "workers the FLOWC_SECRET_KEY that sealed them. If there was none, the key belongs in "
            f"the payload store, {shown_location()!r}. {SHARE_IT} Nothing was changed."
        ) from None


def sealed(data: Any) -> dict[str, str]:
    """An input or answers, for a client to send in a form that only the workers can read.

    `data` is JSON, and may hold a `SecretStr`. This blocks.
    """
    return {_SEALED: seal(json.dumps(data, default=_revealed), _CLIENTS)}


def is_sealed_message(sent: Json) -> bool:
    return isinstance(sent, dict) and sent.keys() == {_SEALED} and is_sealed(sent[_SEALED])


def opened(sent: Json) -> Json:
    """What a client has sent, whether or not through `sealed`. Raises `MissingKey`."""
    return json.loads(unseal(sent[_SEALED], _CLIENTS)) if is_sealed_message(sent) else sent


def _revealed(value: Any) -> Any:
    if not hasattr(value, "get_secret_value"):
        raise TypeError(f"sealed() takes JSON and secrets, not a {type(value).__name__}.")
    return value.get_secret_value()
