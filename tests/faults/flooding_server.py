"""The scripted server, which writes one line many times before it answers a call to ``send``."""

import runpy
import sys
from pathlib import Path

scripted = runpy.run_path(str(Path(__file__).parents[1] / "proxy" / "server.py"))
handle = scripted["Server"].handle


def flood(self, message, send):
    if message.get("params", {}).get("name") == "send":
        for _ in range(int(sys.argv[3])):
            send(sys.argv[2].encode())
    handle(self, message, send)


scripted["Server"].handle = flood
scripted["main"]()
