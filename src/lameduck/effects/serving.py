"""Whether a thread that a run started is working for others, as a server or a queue's worker is.

It is asked only of a call that would otherwise be refused.
"""

import sys
from inspect import getattr_static
from itertools import takewhile
from traceback import walk_stack
from types import FrameType

from lameduck.effects import blocks

_SERVERS = (
    *("aiohttp.web_protocol.", "cheroot.", "grpc._server.", "hypercorn.", "socketserver."),
    *("starlette.", "tornado.web.", "uvicorn.", "waitress.", "websockets.sync.server."),
)
_TAKES = frozenset({"accept", "get", "get_nowait", "recv"})


def serves_others(block: blocks.Block) -> bool:
    """A worker does so only during a step. At other times, the run itself gave it the work."""
    if block in blocks.around():
        return False
    frames = [frame for frame, _ in walk_stack(sys._getframe())]
    if any(_module(frame).startswith(_SERVERS) for frame in frames):
        return True
    own = takewhile(lambda frame: not _module(frame).startswith("concurrent.futures."), frames)
    session = block.session
    return bool(session and session.active.keys) and any(map(_takes_work, own))


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _takes_work(frame: FrameType) -> bool:
    names = frame.f_code.co_names
    if _TAKES.isdisjoint(names):
        return False
    values = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    values += [getattr_static(value, name, None) for value in values for name in names]
    return any(type(value).__name__.endswith(("Queue", "socket")) for value in values)
