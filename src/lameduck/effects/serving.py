"""Whether a thread that a run started is a server, and so is working for others.

It is asked only of a call that would otherwise be refused.
"""

import sys
from traceback import walk_stack

from lameduck.effects import blocks

_SERVERS = (
    *("aiohttp.web_protocol.", "cheroot.", "grpc._server.", "hypercorn.", "socketserver."),
    *("starlette.", "tornado.web.", "uvicorn.", "waitress.", "websockets.sync.server."),
)


def serves_others(block: blocks.Block) -> bool:
    modules = (f"{frame.f_globals.get('__name__')}." for frame, _ in walk_stack(sys._getframe()))
    return block not in blocks.around() and any(one.startswith(_SERVERS) for one in modules)
