"""A real PostgreSQL server on loopback, started once for each test process.

Import the `postgres_url` fixture into a test module or a conftest.py.
"""

import atexit
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from support import free_port, missing

PASSWORD = "open-sesame"


def _programs():
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))  # it keeps them off PATH
    return debian[-1].parent if debian else missing("PostgreSQL's initdb is not installed")


@functools.cache
def server_url():
    """The server's URL without a database. The server stops when this process ends."""
    import psycopg

    programs, port = _programs(), free_port()
    folder = Path(tempfile.mkdtemp(prefix="flowc-postgres-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "password").write_text(PASSWORD)
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    if user:
        for path in (folder, folder / "password"):
            shutil.chown(path, user)
    with (folder / "log").open("w") as log:
        how = {"user": user, "cwd": folder, "stdout": log, "stderr": log}
        setup = "-D data -U flowc -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        subprocess.run([programs / "initdb", *setup.split()], check=True, **how)
        serve = f"-D data -h 127.0.0.1 -p {port} -F -c unix_socket_directories="
        server = subprocess.Popen([programs / "postgres", *serve.split()], **how)
    atexit.register(_stop, server)
    url = f"postgresql://flowc:{PASSWORD}@127.0.0.1:{port}"
    while server.poll() is None:
        try:
            psycopg.connect(f"{url}/postgres").close()
            return url
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start:\n{(folder / 'log').read_text()}")


def _stop(server):
    server.send_signal(signal.SIGQUIT)  # at once, whoever is still connected
    server.wait()


def fresh_database():
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server_url()}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url()}/{name}"


@pytest.fixture
def postgres_url():
    """The URL of an empty database."""
    return fresh_database()
