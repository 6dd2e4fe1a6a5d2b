"""Packs an installed distribution as a wheel again, for one that no package index has."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable
from importlib.metadata import Distribution, distribution
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from zipfile import ZipFile, ZipInfo

from packaging.utils import canonicalize_name
from packaging.version import Version

from flowc.importing.places import OWN_PACKAGES

_UNIX = 3


class Wheel(NamedTuple):
    name: str
    version: str
    file: str
    content: bytes


def flowc_requirement(extras: list[str]) -> tuple[str, dict[str, bytes]]:
    """A line for pip, and the files that it needs: a wheel, unless flowc came from a git host."""
    installed, wanted = distribution("flowc"), f"[{','.join(extras)}]"
    if url := git_url(installed):
        return f"flowc{wanted} @ {url}", {}
    wheel = repack(installed, OWN_PACKAGES)
    return f"./vendor/{wheel.file}{wanted}", {f"vendor/{wheel.file}": wheel.content}


def direct_origin(installed: Distribution) -> dict[str, Any]:
    """Where it was installed from. Empty if that was an index."""
    if (installed.read_text("INSTALLER") or "").strip() == "conda":  # it names its build folder
        return {}
    return dict(json.loads(installed.read_text("direct_url.json") or "{}"))


def git_url(installed: Distribution) -> str | None:
    """The commit that it was installed from, if that is on a host and needs no password."""
    origin = direct_origin(installed)
    url, commit = urlsplit(origin.get("url", "")), origin.get("vcs_info", {}).get("commit_id")
    if commit and url.scheme == "https" and "@" not in url.netloc:
        folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"git+{url.geturl()}@{commit}{folder}"
    return None


def repack(installed: Distribution, packages: Iterable[str] = (), *, unique: bool = False) -> Wheel:
    """`packages` stand for its files, which an editable install does not list.

    A `unique` version ends in a digest of the content, so no index's namesake can match it.
    """
    content = _package_files(packages) or _listed_files(installed)
    about = {
        name: (installed.read_text(name) or "").encode()
        for name in ("METADATA", "WHEEL", "entry_points.txt")
    }
    version = installed.version
    if unique:
        about["METADATA"] = _with_version(about["METADATA"], Version(version).public)
        digests = repr([(name, _hash(data)) for name, data in (content | about).items()])
        version = f"{Version(version).public}+b{hashlib.sha256(digests.encode()).hexdigest()[:16]}"
        about["METADATA"] = _with_version(about["METADATA"], version)
    name = canonicalize_name(installed.name)
    stem = f"{name.replace('-', '_')}-{version}"
    content |= {f"{stem}.dist-info/{file}": data for file, data in about.items()}
    record = io.StringIO()
    rows = [(file, f"sha256={_hash(data)}", len(data)) for file, data in content.items()]
    csv.writer(record).writerows([*rows, (f"{stem}.dist-info/RECORD", "", "")])
    content[f"{stem}.dist-info/RECORD"] = record.getvalue().encode()
    tags = re.findall(r"^Tag: (\S+)", about["WHEEL"].decode(), re.MULTILINE) or ["py3-none-any"]
    return Wheel(name, version, f"{stem}-{tags[-1]}.whl", _zipped(content))


def _package_files(packages: Iterable[str]) -> dict[str, bytes]:
    content = {}
    for package in sorted(packages):
        folder = Path(str(files(package)))
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            name = file.relative_to(folder.parent)
            if not any(part == "__pycache__" or part.startswith(".") for part in name.parts):
                content[name.as_posix()] = file.read_bytes()
    return content


def _listed_files(installed: Distribution) -> dict[str, bytes]:
    return {
        file.as_posix(): file.read_binary()
        for file in sorted(installed.files or ())
        if not ({"..", "__pycache__"} & {*file.parts} or file.parts[0].endswith(".dist-info"))
    }


def _with_version(metadata: bytes, version: str) -> bytes:
    return re.sub(rb"(?m)^Version: .*$", f"Version: {version}".encode(), metadata, count=1)


def _zipped(content: dict[str, bytes]) -> bytes:
    """Undated, and not compressed, as each build of zlib may compress in its own way."""
    with ZipFile(buffer := io.BytesIO(), "w") as wheel:
        for name, data in content.items():
            entry = ZipInfo(name)
            entry.create_system, entry.external_attr = _UNIX, 0o100644 << 16
            wheel.writestr(entry, data)
    return buffer.getvalue()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
