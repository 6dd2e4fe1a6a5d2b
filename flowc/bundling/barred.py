"""Which files a bundle never takes."""

from __future__ import annotations

import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress
from enum import Enum
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from flowc.state.sealing import known_keys

#: These two match a name in lower case, without what an editor or a copy adds to it.
_ENV_FILE = re.compile(r"\.(env(rc)?|flaskenv)([\W_\d].*)?|.*\.env(rc)?|\.dev\.vars.*", re.DOTALL)
#: `prod.env.local` and `env.prod` are such files, and `app.env.py` and `env.md` are not.
_ENV_STAGE = re.compile(
    r"(.*\.)?env\.(local|dev(elopment)?|prod(uction)?|stag(e|ing)|test|secrets?|list)|env"
    r"|.+\.env\.txt"
)
_CREDENTIALS = re.compile(
    r"[._]netrc|\.(pgpass|pypirc|npmrc|git-credentials|htpasswd|my\.cnf|s3cfg|boto|dockercfg)"
    r"|\.vault-token|kubeconfig|id_(rsa|dsa|ecdsa|ed25519)(_sk)?|\.?secrets\.(toml|ya?ml|json)"
    r"|(.*[._-])?credentials(\.json)?|client_secret.*\.json|.*\.(p12|pfx|jks|keystore|ppk|tfstate)",
    re.DOTALL,
)
_CREDENTIAL_FOLDERS = {".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker"}
#: A private key with its body, as PEM or inside JSON, and Google's file for a signed-in user.
_CREDENTIAL_TEXT = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(\s|\\[rn]|[\w-]+: [^\n]*\n)*+[A-Za-z0-9+/]{40}"
    rb'|"type":\s*"authorized_user"'
)
_LARGEST_CREDENTIAL = 65_536
_COPY_MARK = re.compile(
    r"^(\.?#|\._|copy of )|(#|~|\.~\d+~|\.(bak|backup|old|orig|save|tmp|sw[a-p]|un~|\d+)"
    r"|( -)? copy( \d+)?| \(\d+\))$|(( -)? copy( \d+)?| \(\d+\))(?=\.)"
)
_CACHES = re.compile(
    r"__pycache__|node_modules|\.(git|hg|svn|tox|nox|hypothesis|ipynb_checkpoints|DS_Store)"
    r"|\.(\w+_)?cache"
)
_STORE_FOLDERS = {".flowc", ".adk", ".langgraph_api"}
#: The tables of flowc's store, of LangGraph's saver and of ADK's sessions.
_STORE_TABLES = ({"flowc_runs"}, {"checkpoints", "writes"}, {"app_states", "user_states"})
_SQLITE = b"SQLite format 3\0"
#: How SQLite's write-ahead log and its rollback journal begin.
_SQLITE_JOURNALS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7")
#: A shorter key could be any word in a file.
_SHORTEST_KEY = 12


class Bar(Enum):
    """Why a file is left out, and what to do if the flow needs it."""

    ENV = "is a .env file", "Set its variables where the bundle runs."
    CREDENTIAL = "holds credentials", "Let the deployment supply them, as a secret of its own."
    STORE = "is a store of runs", "A deployment keeps its runs in its engine."
    KEY = "holds flowc's secret key", "Set FLOWC_SECRET_KEY where the bundle runs."
    OPEN = "is a database that is in use", "Close what writes to it."
    ENVIRONMENT = "is in a virtual environment", "Name its package with --require."
    CACHE = "is a cache", "Keep what the flow needs in another place."
    IGNORED = (
        "is ignored by git",
        "If it may be shipped, stop ignoring it. If not, take its path from a variable that "
        "the deployment sets.",
    )

    def __init__(self, reason: str, fix: str) -> None:
        self.reason, self.fix = reason, fix


class Barred:
    def __init__(self, project: Path) -> None:
        """`project` is the flow's own folder, which may well be inside a cache or hold a venv."""
        self._around = {project, *project.parents}
        self._keys = [os.fsencode(key) for key in known_keys() if len(key) >= _SHORTEST_KEY]
        #: By content, as a copy or a hard link may have any name.
        self._copies = {
            _start_of(file): bar
            for file in [*project.glob("*"), *Path.cwd().glob("*")]
            if (bar := _name_bar(file.name)) and file.is_file()
        }
        self._ignored_in = cache(_ignored_in_checkout)
        self._rules_of = cache(_ignore_rules)
        self._folder_bar = cache(_folder_bar)

    def why(self, path: Path) -> Bar | None:
        """For a file or a folder. A link is judged both as itself and as what it leads to."""
        spellings = dict.fromkeys([path, path.parent.resolve() / path.name, path.resolve()])
        for each in spellings:
            if not each.is_dir() and (bar := _name_bar(each.name)):
                return bar
            for part in (each, *each.parents):
                if part not in self._around and (bar := self._folder_bar(part)):
                    return bar
        if path.is_file() and (bar := _database_bar(path.resolve()) or self._text_bar(path)):
            return bar
        return Bar.IGNORED if any(map(self._is_ignored, spellings)) else None

    def holds_key(self, content: bytes) -> bool:
        return any(key in content for key in self._keys)

    def _text_bar(self, file: Path) -> Bar | None:
        if _CREDENTIAL_TEXT.search(text := _start_of(file)):
            return Bar.CREDENTIAL
        return self._copies.get(text) if text.strip() else None

    def _is_ignored(self, path: Path) -> bool:
        checkout = next((up for up in path.parents if (up / ".git").exists()), None)
        if checkout and (ignored := self._ignored_in(checkout)) is not None:
            return not ignored.isdisjoint([path, *path.parents])
        inside = [
            each for each in (path, *path.parents) if not checkout or checkout in each.parents
        ]
        return any(self._rules_ignore(each, checkout) for each in inside)

    def _rules_ignore(self, path: Path, checkout: Path | None) -> bool:
        for folder in path.parents:  # the nearest .gitignore that has a say decides
            name = path.relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
            if (verdict := self._rules_of(folder).check_file(name).include) is not None:
                return verdict
            if folder == checkout:
                break
        return False


def _name_bar(name: str) -> Bar | None:
    """A backup or a swap file is judged as the file that it was made from."""
    names = [name.lower()]
    while (plainer := _COPY_MARK.sub("", names[-1])) != names[-1]:
        names.append(plainer)
    if len(names) > 1:
        names.append(names[-1].removeprefix("."))  # Vim hides its swap files
    if any(_ENV_FILE.fullmatch(each) or _ENV_STAGE.fullmatch(each) for each in names):
        return Bar.ENV
    return Bar.CREDENTIAL if any(map(_CREDENTIALS.fullmatch, names)) else None


def _start_of(file: Path) -> bytes:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_LARGEST_CREDENTIAL)
    return b""


def _folder_bar(path: Path) -> Bar | None:
    if path.name in _CREDENTIAL_FOLDERS:
        return Bar.CREDENTIAL
    if path.name in _STORE_FOLDERS:
        return Bar.STORE
    if any(os.path.exists(path / sign) for sign in ("pyvenv.cfg", "conda-meta")):
        return Bar.ENVIRONMENT
    return (
        Bar.CACHE if _CACHES.fullmatch(path.name) or os.path.exists(path / "CACHEDIR.TAG") else None
    )


def _database_bar(file: Path) -> Bar | None:
    with file.open("rb") as opened:
        start = opened.read(len(_SQLITE))
    if start.startswith(_SQLITE_JOURNALS) or file.name.endswith(("-wal", "-shm")):
        return Bar.STORE
    if start != _SQLITE:
        return None
    # As immutable, it is read without locks, and no file is made beside it.
    with (
        closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as database,
        suppress(sqlite3.DatabaseError),
    ):
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if any(signs <= tables for signs in _STORE_TABLES):
            return Bar.STORE
    log = Path(f"{file}-wal")
    return Bar.OPEN if log.exists() and log.stat().st_size else None


def _ignored_in_checkout(checkout: Path) -> set[Path] | None:
    """Git also knows the user's global rules, and what is tracked. None if it cannot say."""
    command = [
        "git",
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
    ]
    try:
        listed = subprocess.run(command, cwd=checkout, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    return {checkout / name for name in os.fsdecode(listed).split("\0") if name}


def _ignore_rules(folder: Path) -> GitIgnoreSpec:
    file = folder / ".gitignore"
    text = file.read_text("utf-8-sig", "replace") if os.path.isfile(file) else ""
    return GitIgnoreSpec.from_lines(text.splitlines())
