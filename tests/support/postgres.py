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


class Server:
    """It stops when this process ends."""

    def __init__(self):
        self._programs, self.port = _programs(), free_port()
        #: Without a database.
        self.url = f"postgresql://flowc:{PASSWORD}@127.0.0.1:{self.port}"
        folder = self._folder = Path(tempfile.mkdtemp(prefix="flowc-postgres-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        (folder / "password").write_text(PASSWORD)
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            for path in (folder, folder / "password"):
                shutil.chown(path, self._user)
        setup = "-D data -U flowc -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        if self._launch("initdb", setup).wait():
            self._fail()
        self.start()
        atexit.register(self.stop)

    def start(self):
        import psycopg

        serve = f"-D data -h 127.0.0.1 -p {self.port} -F -c unix_socket_directories="
        self._process = self._launch("postgres", f"{serve} -c max_connections=100")
        while self._process.poll() is None:
            try:
                return psycopg.connect(f"{self.url}/postgres").close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        self._fail()

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)  # as in a crash, whoever is still connected
        self._process.wait()

    def _launch(self, program, arguments):
        with (self._folder / "log").open("a") as log:
            command = [self._programs / program, *arguments.split()]
            how = {"user": self._user, "cwd": self._folder, "stdout": log, "stderr": log}
            return subprocess.Popen(command, **how)

    def _fail(self):
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text()}")


server = functools.cache(Server)


def server_url():
    return server().url


def query(url, statement, *parameters):
    """The rows, if the statement gives any."""
    import psycopg

    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def fresh_database(options=""):
    name = f"test_{uuid.uuid4().hex}"
    query(f"{server_url()}/postgres", f"CREATE DATABASE {name} {options}")
    return f"{server_url()}/{name}"


@pytest.fixture
def postgres_url():
    """The URL of an empty database."""
    return fresh_database()
