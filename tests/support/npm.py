import os
import subprocess
from pathlib import Path

from filelock import FileLock

from support import missing, program


def npm_install(name, *packages):
    """A folder with these packages, which is kept from run to run under that name."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "flowc", name).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "installed").exists():
            options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--prefix", folder]
            if subprocess.run([program("npm"), "install", *options, *packages]).returncode:
                missing(f"npm could not install {', '.join(packages)}")
            (folder / "installed").touch()
    return folder
