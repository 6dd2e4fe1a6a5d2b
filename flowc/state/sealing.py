"""Encrypts stored text that holds a secret, so that an engine's clients and traces cannot read it.

The key is `FLOWC_SECRET_KEY`. Without that, flowc makes one: a store keeps its own, and a deployed
graph uses a private file of its user's.
"""

from __future__ import annotations

import base64
import os
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from flowc.errors import MissingKey

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

KEY_VARIABLE = "FLOWC_SECRET_KEY"
_SEALED = "sealed:"
#: How the codec marks a secret. Inside a user's text, these quotes would be escaped.
_SECRET = '"$":"secret"'
#: Gives the key that flowc has made. If there is none, it keeps the one that it is offered, if any.
KeptKey = Callable[[str | None], str | None]


def holds_secret(encoded: str) -> bool:
    return _SECRET in encoded


def is_sealed(text: object) -> bool:
    return isinstance(text, str) and text.startswith(_SEALED)


class Sealer:
    """The first use of a key may read a file or a database, and takes some 50 ms."""

    def __init__(self, kept_key: KeptKey) -> None:
        self._kept_key = kept_key
        self._known: str | None = None

    def require_key(self) -> None:
        """Raises `MissingKey` now if sealing would, before there is work to lose."""
        self.seal("")

    def seal_secrets(self, encoded: str) -> str:
        """The codec's JSON text: sealed if it holds a secret, and otherwise as it is."""
        return self.seal(encoded) if holds_secret(encoded) else encoded

    def seal(self, text: str) -> str:
        key = next(iter(given_keys()), None) or self._own_key(may_make=True)
        assert key is not None
        return _SEALED + _cipher(key).encrypt(text.encode(errors="surrogatepass")).decode()

    def unseal(self, text: str) -> str:
        """Text that is not sealed comes back as it is. Raises `MissingKey`."""
        if not is_sealed(text):
            return text
        for key in given_keys():
            if (opened := _opened(text, key)) is not None:
                return opened
        if (own := self._own_key(may_make=False)) and (opened := _opened(text, own)) is not None:
            return opened
        state = "is another key" if given_keys() else "is not set"
        raise MissingKey(
            f"This run holds sealed secrets, and {KEY_VARIABLE} {state}. Set it to the key that "
            "sealed them. If flowc made that key, it is in the store that the run began in, or "
            f"else in {_key_file()} on that machine. Nothing is lost."
        )

    def forget_key(self) -> None:
        """The kept key is read again when it is next needed."""
        self._known = None

    def _own_key(self, *, may_make: bool) -> str | None:
        # Another thread may look for the key, or forget it, while this one makes it.
        if key := self._known or self._kept_key(secrets.token_urlsafe(32) if may_make else None):
            self._known = key
        return key


def users_sealer() -> Sealer:
    """For runs that no store of flowc's holds."""

    def kept_key(offered: str | None) -> str | None:
        # In a thread, as `langgraph dev` refuses to make a file on its event loop.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_key_in_file, offered).result()

    return Sealer(kept_key)


def given_keys() -> list[str]:
    """The first seals. The others, after commas, are earlier keys that still open."""
    return [key for part in os.environ.get(KEY_VARIABLE, "").split(",") if (key := part.strip())]


def known_keys() -> list[str]:
    """Those that are given, and the one that flowc has made for this user, if any."""
    return [*given_keys(), *filter(None, [_key_in_file(None)])]


def _key_file() -> str:
    from platformdirs import user_data_path

    return str(user_data_path("flowc") / "secret.key")


def _key_in_file(offered: str | None) -> str | None:
    import tempfile

    path = _key_file()
    try:
        if offered and not os.path.exists(path):
            os.makedirs(folder := os.path.dirname(path), mode=0o700, exist_ok=True)
            # A link fails if another process has been first, and never shows half a key.
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
                print(offered, file=draft, flush=True)
                os.fsync(draft.fileno())
                with suppress(FileExistsError):
                    os.link(draft.name, path)
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            key = file.read().strip()
    except OSError as error:
        if offered is None:
            return None
        raise MissingKey(
            f"This flow holds secrets, and flowc cannot keep a key for them in {path} "
            f"({error.strerror}). Set {KEY_VARIABLE} to a long random text."
        ) from None
    if offered and not key:
        raise MissingKey(
            f"This flow holds secrets, and the file of their key, {path}, is empty. Restore it, "
            f"or delete it to get a new key, or set {KEY_VARIABLE} to a long random text."
        )
    return key or None


@lru_cache(maxsize=16)
def _cipher(key: str) -> Fernet:
    from cryptography.fernet import Fernet
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    # Any text can be a key, so it is stretched as a password would be.
    derived = Scrypt(b"flowc sealing", length=32, n=2**14, r=8, p=1).derive(os.fsencode(key))
    return Fernet(base64.urlsafe_b64encode(derived))


def _opened(text: str, key: str) -> str | None:
    from cryptography.fernet import InvalidToken

    token = text.removeprefix(_SEALED).encode(errors="replace")
    try:
        return _cipher(key).decrypt(token).decode(errors="surrogatepass")
    except InvalidToken:
        return None
