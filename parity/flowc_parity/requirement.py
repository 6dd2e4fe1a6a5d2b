"""How a project's CI gets the flowc that is running now. It is on no package index."""

from __future__ import annotations

import base64
import hashlib
import io
import json
from importlib.metadata import Distribution, distribution
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

_PACKAGES = ("flowc", "flowc_adk", "flowc_langgraph", "flowc_parity", "flowc_temporal")


def requirement(extras: list[str]) -> tuple[str, dict[str, bytes]]:
    """A line for pip, and the files that it needs: a wheel, unless flowc came from a git host."""
    installed, wanted = distribution("flowc"), f"[{','.join(extras)}]"
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    url, commit = urlsplit(origin.get("url", "")), origin.get("vcs_info", {}).get("commit_id")
    if commit and url.scheme == "https" and "@" not in url.netloc:
        return f"flowc{wanted} @ git+{url.geturl()}@{commit}", {}
    path = f"vendor/flowc-{installed.version}-py3-none-any.whl"
    return f"./{path}{wanted}", {path: _wheel(installed)}


def _wheel(installed: Distribution) -> bytes:
    content: dict[str, bytes] = {}
    for package in _PACKAGES:
        folder = Path(str(files(package)))
        for file in sorted(folder.rglob("*")):
            if file.is_file() and file.parent.name != "__pycache__":
                content[file.relative_to(folder.parent).as_posix()] = file.read_bytes()
    info = f"flowc-{installed.version}.dist-info"
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        content[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    record = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in content.items()]
    content[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with ZipFile(buffer := io.BytesIO(), "w") as wheel:
        for name, data in content.items():
            wheel.writestr(ZipInfo(name), data, ZIP_DEFLATED)  # undated, so always the same
    return buffer.getvalue()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
