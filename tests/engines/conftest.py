import asyncio
import shutil
import socket
import subprocess
import time

import pytest
from temporalio.client import Client

from tests.support import CACHE, require


@pytest.fixture(scope="package")
def temporal_address():
    """A Temporal dev server on loopback, with its data in memory."""
    program = shutil.which("temporal") or shutil.which("temporal", path=CACHE / "conda" / "bin")
    require(program, "the Temporal command line (temporalio-cli on conda-forge)")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--headless", "--ip", "127.0.0.1", "--port", str(port), "--log-level", "never"]
    # Timeouts and retries are otherwise held back by up to a second each.
    options += ["--dynamic-config-value", 'history.timerProcessorMaxTimeShift="20ms"']
    address, give_up = f"127.0.0.1:{port}", time.monotonic() + 60
    with subprocess.Popen([program, "server", "start-dev", *options]) as server:
        try:
            while not asyncio.run(_serves(address)):
                assert server.poll() is None and time.monotonic() < give_up
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


async def _serves(address):
    try:
        await (await Client.connect(address)).count_workflows()
    except Exception:
        return False
    return True
