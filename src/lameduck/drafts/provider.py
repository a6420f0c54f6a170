"""A provider's store and clock, and the contracts that this release of its code serves."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from lameduck.core.codes import Code
from lameduck.core.drafts.draft import Draft
from lameduck.core.drafts.states import Refusal
from lameduck.core.drafts.terms import Terms, version_of
from lameduck.core.times import micros
from lameduck.drafts.plain.watch import StandingWatch
from lameduck.effects.flow import Flow, transact
from lameduck.errors import Refused
from lameduck.store import contracts
from lameduck.store.database import Mode, Tx
from lameduck.store.store import Store

if TYPE_CHECKING:
    from lameduck.core.drafts.shape import Shape

P = ParamSpec("P")
T = TypeVar("T")

Lister = Callable[[], Iterable[object] | Awaitable[Iterable[object]]]


class Provider:
    def __init__(self, store: Store, clock: Callable[[], datetime] | None = None) -> None:
        self._store, self._clock = store, clock
        self._served: dict[str, Served] = {}
        self._listers: dict[str, Lister | None] = {}
        self._watch = StandingWatch(store)

    def _now(self, tx: Tx) -> int:
        return micros(self._clock(), "the time from clock=") if self._clock else tx.now()

    def _transact(
        self,
        mode: Mode,
        body: Callable[Concatenate[Tx, int, P], T | Refused],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Flow[T]:
        """Run ``body(tx, now, *args)``. A refusal that it returns is raised after the commit."""
        answer = yield from transact(
            self._store, mode, lambda tx: body(tx, self._now(tx), *args, **kwargs)
        )
        if isinstance(answer, Refused):
            raise answer
        return answer


@dataclass(eq=False)
class Served:
    """One contract, with the code that completes its drafts."""

    _provider: Provider = field(repr=False)
    name: str
    _shape: "Shape" = field(repr=False)
    _handler: Callable[[Draft], Any] | None = field(repr=False)
    """None if this release does not serve it."""
    _noun: str = field(repr=False)
    _lifetime: int | None = field(repr=False)
    _next_prune: int = field(default=0, repr=False)


def refused(refusal: Refusal, result: Any = None) -> Refused:
    return Refused(refusal.code, refusal.message, successor=refusal.successor, result=result)


def terms_of(tx: Tx, name: str) -> Terms:
    if not isinstance(name, str):
        raise TypeError(f"Name the contract as text, such as 'enquiry@1', not {name!r:.80}")
    terms = contracts.get(tx, name) if version_of(name) else None
    if terms is None:
        known = ", ".join(sorted(one.name for one in contracts.every(tx))[:20]) or "none"
        message = f"There is no contract {name!r:.80} in {tx.database.name}. It has: {known}."
        raise Refused(Code.NOT_FOUND, message)
    return terms


def locked_terms(tx: Tx, name: str, *, shared: bool = False) -> Terms:
    if tx.mode is not Mode.READ and isinstance(name, str) and version_of(name):
        contracts.lock(tx, name, shared=shared)
    return terms_of(tx, name)
