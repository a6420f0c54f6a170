"""Who put the item that a worker has taken from a `queue.Queue` or an `asyncio.Queue`.

Only the program's own queues count. Those of libraries carry logs, traces and connections.
The items are left as they are, and the hooks are the methods that Python's queues have for their
subclasses, since a worker may be waiting in `get` already.
"""

import inspect
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from types import FrameType
from typing import Any, Protocol
from weakref import WeakValueDictionary, ref

from lameduck.effects import threads
from lameduck.effects.flow import context
from lameduck.effects.threads import Origin

_SENDERS = "_lameduck_senders"
"""On a queue that a run has used."""
_PASS_IT_ON = (
    *("queue", "asyncio.queues", "anyio.streams.memory", "anyio.abc._streams"),
    *(__name__, "lameduck.effects.streams"),
)
_CALL_FOR_ANYONE = ("asyncio.", "concurrent.futures.thread", "lameduck.effects.")
_MOST_QUEUES = 4
_Here = Callable[[], Origin]
packages: set[str] = set()
"""Those that declare tools, which are the program's own even if they are installed."""


class _Held(Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[object]: ...


class _Senders(dict[int, deque[Origin]]):
    """Who put each item of a queue, by its `id`."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Senders, ()  # A queue that is copied or pickled has other items.


class Turn:
    """From a worker's call of ``get`` until its next call, or `task_done`."""

    def __init__(self, queue: Any, worker: Any, call: int) -> None:
        self.queue = ref(queue)
        self.worker = worker
        """A thread or a task."""
        self.step = context.get()
        """Whose own code called ``get``, if any."""
        self.call = call
        """The `id` of the frame that it ends with. A pool's thread serves others afterwards."""
        self.frame: FrameType | None = None
        """That frame, kept for a run's item so that no other gets its `id`."""
        self.item = 0
        """The `id` of what it took."""
        self.sender: Origin | None = None
        self.is_over = False
        _all_turns[id(self)] = self

    def is_beneath(self, frame: FrameType | None) -> bool:
        while frame and id(frame) != self.call:
            frame = frame.f_back
        return frame is not None

    def has_lapsed(self) -> bool:
        return self.worker is threading.current_thread() and not self.is_beneath(sys._getframe())


_turns: ContextVar[tuple[Turn, ...]] = ContextVar("lameduck.turns", default=())
"""One for each queue. A worker may get a reply, or borrow a connection, for the item in hand."""
_all_turns: WeakValueDictionary[int, Turn] = WeakValueDictionary()


def has_an_item() -> bool:
    for turn in _turns.get():  # noqa: SIM110 (each `put` and each send on a socket asks)
        if turn.sender:
            return True
    return False


def in_hand() -> Iterator[tuple[Origin, object]]:
    """The sender of each item that the running code works on, and the worker that took it."""
    for turn in _turns.get():
        if turn.sender and not turn.has_lapsed():
            # A task that was started for the item keeps it.
            is_done = turn.is_over and turn.worker is threads.current_worker()
            if not (is_done and turn.sender.block):
                yield turn.sender, turn.worker


def hold_work_of(step: object) -> bool:
    """Whether a worker has an item of the step, or will come to one. The run itself is none."""
    frames = sys._current_frames()
    for turn in filter(None, [alive() for alive in _all_turns.valuerefs()]):
        waiting = list(getattr(turn.queue(), _SENDERS, {}).values())
        senders = [sender for same in waiting for sender in same.copy()]
        senders += [turn.sender] if turn.sender and turn.item and not turn.is_over else []
        has_work = any(one.context is step and one.entered_by is not turn.worker for one in senders)
        if has_work and _goes_on(turn, frames):
            return True
    return False


def _goes_on(turn: Turn, frames: dict[int, FrameType]) -> bool:
    """The main thread or task is no worker: it may be the one that waits for the step."""
    worker, main = turn.worker, threading.main_thread()
    if worker is main or not main.is_alive():
        return False
    if isinstance(worker, threading.Thread):
        return turn.is_beneath(frames.get(worker.ident or 0))
    is_running = not worker.done() and worker.get_loop().is_running()
    return is_running and "run_until_complete" not in repr(worker)


def follow_threads(here: _Here) -> None:
    def asking(size: Callable[[Any], int]) -> Callable[[Any], int]:
        @wraps(size)
        def ask(queue: Any) -> int:
            if sys._getframe(1).f_code.co_name == "get":  # It begins by asking for the size.
                _begin(here, queue, threading.current_thread())
            return size(queue)

        return ask

    for kind in _follow(sys.modules["queue"], here):
        kind._qsize = asking(kind._qsize)


def follow_tasks(here: _Here) -> None:
    kind = _follow(sys.modules["asyncio.queues"], here)[0]
    kind.get = beginning_a_turn(here, kind.get, lambda queue: queue)


def beginning_a_turn(here: _Here, get: Callable[[Any], Any], queue_of: Callable[[Any], Any]) -> Any:
    """An async ``get`` that notes who calls it, since `wait_for` may await it in another task."""

    @wraps(get)
    def ask(end: Any) -> Any:
        _begin(here, queue_of(end), threads.current_worker())
        return get(end)

    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(ask)
    else:
        vars(ask)["_is_coroutine"] = vars(import_module("asyncio.coroutines"))["_is_coroutine"]
    return ask


def _follow(module: Any, here: _Here) -> list[Any]:
    kinds = [module.Queue, module.LifoQueue, module.PriorityQueue]
    task_done = module.Queue.task_done

    @wraps(task_done)
    def ending(queue: Any) -> Any:
        if _SENDERS in vars(queue):
            _end(queue)
        return task_done(queue)

    module.Queue.task_done = ending
    for kind in kinds:
        kind._put = _putting(here, kind._put)
        kind._get = _taking(here, kind._get, newest_first=kind is module.LifoQueue)
    return kinds


def _putting(here: _Here, put: Callable[[Any, object], None]) -> Callable[[Any, object], None]:
    @wraps(put)
    def putting(queue: Any, item: object) -> None:
        note_put(here, queue, item, _items_in)
        put(queue, item)

    return putting


def _items_in(queue: Any) -> _Held:
    items = vars(queue).get("queue", vars(queue).get("_queue"))
    return items if isinstance(items, deque | list) else ()


def note_put(here: _Here, queue: Any, item: object, items_in: Callable[[Any], _Held]) -> bool:
    """Before the item goes in. False if its sender is of no interest."""
    sender = here()
    if (sender.is_a_stranger and _SENDERS not in vars(queue)) or not _own_caller():
        return False
    _remember(_sender_of(sender.now(), queue, item), queue, item, items_in(queue))
    return True


def _sender_of(sender: Origin, queue: Any, item: object) -> Origin:
    turn = _turn_at(queue)
    if turn and turn.item == id(item) and not turn.is_over:  # It was borrowed, or is tried again.
        sender = turn.sender or threads.NOWHERE
        _end(queue)
    elif turn and turn.step and turn.step is sender.context:  # A step takes from it: it is a pool.
        sender = threads.NOWHERE
    elif _turns in sender.variables:  # They would keep each earlier item's sender alive.
        sender = sender._replace(variables=sender.variables.copy())
        sender.variables.run(_turns.set, ())
    return sender


def _remember(sender: Origin, queue: Any, item: object, items: _Held) -> None:
    """Items may have gone without a ``get``: cleared by hand, or dropped for newer ones."""
    senders: _Senders = vars(queue).setdefault(_SENDERS, _Senders())
    if len(senders) > 2 * len(items):
        for gone in senders.keys() - map(id, items):
            del senders[gone]
    same = senders.setdefault(id(item), deque())
    if len(same) > len(items):
        same.popleft()
    same.append(sender)


def _taking(here: _Here, get: Callable[[Any], object], newest_first: bool) -> Callable[..., object]:
    @wraps(get)
    def taking(queue: Any) -> object:
        return note_taken(here, queue, get(queue), newest_first=newest_first)

    return taking


def note_taken(here: _Here, queue: Any, item: object, *, newest_first: bool = False) -> object:
    """In the worker. Returns the item."""
    sender, senders = None, vars(queue).get(_SENDERS)
    if senders is None:
        return item
    if same := senders.get(id(item)):
        sender = same.pop() if newest_first else same.popleft()
        if not same:
            del senders[id(item)]
    turn = _turn_at(queue)
    if turn is None or turn.item or turn.has_lapsed():
        turn = _begin(here, queue, threads.current_worker(), anew=True)
    if turn:
        turn.item, turn.sender = id(item), sender
        if sender and not sender.is_a_stranger and isinstance(turn.worker, threading.Thread):
            turn.frame = _outermost(_own_caller())
    return item


def _turn_at(queue: object) -> Turn | None:
    for turn in _turns.get():
        if turn.queue() is queue:
            return turn
    return None


def _end(queue: object) -> None:
    if turn := _turn_at(queue):
        turn.is_over = bool(turn.item)


def _begin(here: _Here, queue: object, worker: object, *, anew: bool = False) -> Turn | None:
    last = _turn_at(queue)
    if last and last.worker is worker and not (last.item or anew):
        return last
    if not (caller := _own_caller()):
        return None
    held, turn = _turns.get(), Turn(queue, worker, id(_outermost(caller)))
    if last:
        held = held[: held.index(last)]
    if last and last.worker is worker and not last.has_lapsed():
        last.is_over = True
        if last.sender and last.sender.context:  # A batch is sent after its last `get`.
            turn.sender, turn.frame = last.sender, last.frame
    outer = [one for one in held if one.queue() and not one.has_lapsed()]
    _turns.set((*outer[: _MOST_QUEUES - 1], turn))
    if not here().is_a_stranger:
        vars(queue).setdefault(_SENDERS, _Senders())
    return turn


def _outermost(frame: FrameType | None) -> FrameType | None:
    """The call into the program's own code that a frame is part of."""
    while frame and frame.f_back and _is_own(frame.f_back):
        frame = frame.f_back
    return frame


def _own_caller() -> FrameType | None:
    """The frame that called a queue's method, unless it is a library's."""
    frame = sys._getframe(2)
    while (module := frame.f_globals.get("__name__")) in _PASS_IT_ON and frame.f_back:
        frame = frame.f_back
    return frame if _is_own(frame) or str(module).startswith(_CALL_FOR_ANYONE) else None


def _is_own(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_installed = frame.f_code.co_filename.startswith(threads.libraries())
    return package != "lameduck" and (not is_installed or package in packages)
