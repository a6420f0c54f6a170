"""A Postgres cluster whose disk really fills: a small file system that only the server sees."""

import errno
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import cluster

SIZE = "96m"
_HOLD = f"mount -t tmpfs -o size={SIZE} tmpfs data && echo mounted && exec cat"


class SmallDisk(cluster.Cluster):
    """It is mounted in a namespace of its own, which ends with the process that holds it."""

    INITDB = (*cluster.Cluster.INITDB, "--wal-segsize=1")

    def __enter__(self):
        (self.folder / "data").mkdir()
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            if not (shutil.which("unshare") and shutil.which("nsenter") and self._user):
                pytest.skip("needs to be root on Linux")
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = subprocess.Popen(
                ["unshare", "--mount", "sh", "-c", _HOLD], cwd=self.folder, **pipes
            )
            stack.enter_context(holder)
            if not holder.stdout.readline():
                pytest.skip("needs the right to mount a file system")
            self.data = Path(f"/proc/{holder.pid}/cwd/data")
            shutil.chown(self.data, "nobody")
            owner = self.data.stat()
            inside = ["nsenter", f"--target={holder.pid}", "--mount", "--wd"]
            self._launcher = [*inside, f"--setuid={owner.st_uid}", f"--setgid={owner.st_gid}"]
            self._user = {}
            super().__enter__()
            self._holding = stack.pop_all()
        return self

    def __exit__(self, *_):
        with self._holding:
            if (self.data / "postmaster.pid").exists():
                self.stop(crash=True)

    def fill(self, *, leaving=0):
        """Leave so many bytes free."""
        disk = os.statvfs(self.data)
        with open(self.data / "filler", "ab") as filler:
            size = filler.tell() + disk.f_bavail * disk.f_frsize - leaving
            try:
                os.posix_fallocate(filler.fileno(), 0, size)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                self.fill(leaving=leaving)  # The server has just written something.

    def free(self):
        (self.data / "filler").unlink(missing_ok=True)
