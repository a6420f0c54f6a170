"""A throwaway Postgres cluster on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg


def programs():
    """The folder of Postgres's server programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    return found and Path(found).resolve().parent


def _memory():
    """A folder in memory, if it has room. The tests' stores come to tens of thousands of files."""
    folder = "/dev/shm"
    has_room = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 4 * 2**30
    return folder if has_room else None


class Cluster:
    """``with Cluster() as cluster``. Only a ``durable`` one syncs, as a real server does."""

    INITDB = ("--no-sync", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale")

    def __init__(self, *, durable=False, **settings):
        parent = None if durable else _memory()
        self.folder = Path(tempfile.mkdtemp(prefix="lameduck-postgres-", dir=parent))
        self.data = self.folder / "data"
        self._user, self._launcher = {}, []
        if os.name == "posix" and os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self._user = {"user": "nobody", "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._stores = count(1)
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
        } | settings

    def __enter__(self):
        try:
            self._run("initdb", *self.INITDB)
            with open(self.data / "postgresql.conf", "a") as file:
                file.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop(crash=True)
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--log", "log")

    def stop(self, *, crash=False):
        """A crash loses the commits that were not synced."""
        self._run("pg_ctl", "stop", "--mode", "immediate" if crash else "fast")

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def new_store(self):
        """The URL of a store that does not exist yet."""
        return f"{self.url}?schema=store_{next(self._stores)}"

    def new_database(self, name):
        self.sql(f"CREATE DATABASE {name}")
        return f"{self.url.rpartition('/')[0]}/{name}"

    def sql(self, statement, *values):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        done = subprocess.run(
            [*self._launcher, programs() / program, "--pgdata", "data", *arguments],
            cwd=self.folder,
            capture_output=True,
            text=True,
            **self._user,
        )
        if done.returncode:
            log = self.folder / "log"
            raise RuntimeError(done.stderr + (log.read_text()[-2000:] if log.exists() else ""))
