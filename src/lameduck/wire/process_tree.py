"""Ends a server and all that it started, even if this process is killed first.

Launchers such as `npx` and `uvx` put the real server one or two levels down.
"""

import sys

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE
    _EXTENDED_LIMITS = 9
    _KILL_ON_CLOSE = 0x2000
    _SET_QUOTA_AND_TERMINATE = 0x0101

    class ProcessTree:
        """A job object, which Windows empties when its last handle closes."""

        def __init__(self, pid: int) -> None:
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only LimitFlags is set.
            limits = (wintypes.DWORD * (36 if sys.maxsize > 2**32 else 28))()
            limits[4] = _KILL_ON_CLOSE
            _kernel.SetInformationJobObject(
                self._job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)
            )
            process = wintypes.HANDLE(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
            _kernel.AssignProcessToJobObject(self._job, process)
            _kernel.CloseHandle(process)

        def terminate(self) -> None:
            _kernel.TerminateJobObject(self._job, 1)

        def kill(self) -> None:
            _kernel.CloseHandle(self._job)

else:
    import os
    import signal
    import subprocess
    from contextlib import suppress

    # `read` returns when this process's end of the pipe closes, however it came to that.
    _WATCH = 'read _; sleep 1; kill -s TERM -- "-$0" && sleep 1 && kill -s KILL -- "-$0"'

    class ProcessTree:
        """A process group, and a shell that waits to end it."""

        def __init__(self, pid: int) -> None:
            self._group = pid
            self._watcher: subprocess.Popen[bytes] | None = None
            with suppress(FileNotFoundError):  # A container image may have no shell.
                self._watcher = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCH, str(pid)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                    start_new_session=True,
                )

        def terminate(self) -> None:
            self._signal(signal.SIGTERM)

        def kill(self) -> None:
            self._signal(signal.SIGKILL)
            if self._watcher:
                with self._watcher:
                    self._watcher.kill()

        def _signal(self, number: int) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._group, number)
