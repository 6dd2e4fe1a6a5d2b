"""A folder of the payload store, which all clients and workers share."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from flowc.engine import StoreError, digest

PAYLOADS_VARIABLE = "FLOWC_PAYLOADS"
SHARE_IT = f"Set {PAYLOADS_VARIABLE} to one folder or URL for all clients and workers."


def shown_location() -> str:
    """Without credentials."""
    return _location().rpartition("@")[2].partition("?")[0]


class Folder:
    """Its methods block, and raise `StoreError`. On a disk, only its owner can enter it."""

    def __init__(self, key: str) -> None:
        self._key = key

    def read(self, name: str) -> bytes | None:
        with self.opened() as (files, folder), suppress(FileNotFoundError):
            return bytes(files.cat_file(f"{folder}/{name}"))
        return None

    def write(self, name: str, data: bytes) -> None:
        """The file is durable once this returns, and is never seen half written."""
        with self.opened(create=True) as (files, folder):
            if "file" not in files.protocol:  # an object store shows only whole objects
                files.pipe_file(f"{folder}/{name}", data)
                return
            with open(draft := f"{folder}/.{os.urandom(8).hex()}", "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, f"{folder}/{name}")

    def names(self) -> list[str]:
        with self.opened() as (files, folder), suppress(FileNotFoundError):
            files.invalidate_cache(folder)
            return [path.rpartition("/")[2] for path in files.ls(folder, detail=False)]
        return []

    def delete(self) -> None:
        with self.opened() as (files, folder), suppress(FileNotFoundError):
            files.rm(folder, recursive=True)

    @contextmanager
    def opened(self, *, create: bool = False) -> Iterator[tuple[Any, str]]:
        """The `fsspec` file system, and the folder's path in it."""
        import fsspec

        try:
            files, root = fsspec.url_to_fs(_location())
            folder = f"{root.rstrip('/')}/{digest(self._key, 16)}"
            if create and "file" in files.protocol:
                Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            yield files, folder
        except Exception as error:  # each file system has errors of its own
            raise StoreError(
                f"The payload store {shown_location()!r} cannot be used "
                f"({type(error).__name__}: {error}). {SHARE_IT}"
            ) from error


def _location() -> str:
    return os.environ.get(PAYLOADS_VARIABLE) or "~/.flowc/payloads"
