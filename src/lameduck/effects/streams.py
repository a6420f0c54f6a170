"""Follows AnyIO's memory streams as queues. The queue is the state that a stream's ends share."""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakSet

from lameduck.effects import queues
from lameduck.effects.threads import Origin

_HANDED = "_lameduck_handed"


@cache
def _telling(kind: type) -> type:
    """What a waiting receiver becomes with its item. It may have waited since before any run.

    AnyIO reads the item in the worker, once that wakes.
    """
    return type(kind.__name__, (kind,), {"item": property(lambda receiver: receiver.take())})


class _Items:
    """Those that no worker has yet: in the buffer, waiting for room, or handed to a sleeper."""

    def __init__(self, state: Any) -> None:
        self.buffer, self.waiting = state.buffer, state.waiting_senders
        self.handed: WeakSet[Any] = vars(state).setdefault(_HANDED, WeakSet())

    def __len__(self) -> int:
        return len(self.buffer) + len(self.waiting) + len(self.handed)

    def __iter__(self) -> Iterator[object]:
        yield from self.buffer
        yield from self.waiting.values()
        yield from (vars(receiver)["item"] for receiver in self.handed)


def follow(here: Callable[[], Origin]) -> None:
    module = sys.modules["anyio.streams.memory"]
    sender, receiver = module.MemoryObjectSendStream, module.MemoryObjectReceiveStream
    send_nowait, receive_nowait = sender.send_nowait, receiver.receive_nowait

    @wraps(send_nowait)
    def sending(stream: Any, item: object) -> Any:
        state = stream._state
        if not queues.note_put(here, state, item, _Items):
            return send_nowait(stream, item)
        waiting = list(state.waiting_receivers.values())
        result = send_nowait(stream, item)
        if one := next((one for one in waiting if hasattr(one, "item")), None):
            one.take = partial(queues.note_taken, here, state, item)
            one.__class__ = _telling(one.__class__)
            _Items(state).handed.add(one)
        return result

    @wraps(receive_nowait)
    def receiving(stream: Any) -> object:
        return queues.note_taken(here, stream._state, receive_nowait(stream))

    sender.send_nowait, receiver.receive_nowait = sending, receiving
    receiver.receive = queues.beginning_a_turn(here, receiver.receive, lambda one: one._state)
