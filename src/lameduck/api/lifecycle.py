"""The provider's side: contracts, their drafts, and their retirement."""

import os
from collections.abc import Callable, Coroutine, Mapping
from datetime import datetime
from functools import wraps
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar

from lameduck import telemetry
from lameduck.api.contract_gate import ContractGate
from lameduck.api.stores import Location, open_store
from lameduck.core.drafts.draft import Draft
from lameduck.core.drafts.shape import Shape
from lameduck.core.drafts.terms import Terms, contract_name, word
from lameduck.core.times import Span, span
from lameduck.drafts import (
    completing,
    editing,
    erasing,
    promising,
    reconciling,
    registering,
    reporting,
    retiring,
    sweeping,
)
from lameduck.drafts.plain import admitting, operating
from lameduck.drafts.provider import Lister, Provider, Served
from lameduck.effects import blocking
from lameduck.effects.flow import Flow
from lameduck.effects.lazy import async_driver
from lameduck.errors import StoreError
from lameduck.store.database import Mode

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound=Served)


def _blocking(flow: Callable[P, Flow[T]]) -> Callable[P, T]:
    @wraps(flow)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return blocking.drive(flow(*args, **kwargs))

    return method


def _awaited(flow: Callable[P, Flow[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(flow)
    async def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return await async_driver()(flow(*args, **kwargs))

    return method


class Contract(Served):
    """One version of a task. ``owner`` comes from the authenticated request, never an argument."""

    open = _blocking(editing.open_draft)
    resume = _blocking(editing.resume)
    update = _blocking(editing.update)
    confirm = _blocking(editing.confirm)

    def complete(
        self,
        owner: str,
        draft: str,
        *,
        key: str | None = None,
        lease: str | None = None,
        revision: str | None = None,
    ) -> Any:
        """Call the handler with the draft, once, and return its result.

        A repeat is refused as ALREADY_COMPLETED with that result, or returns it for the same key.
        A draft that has changed since ``revision`` is refused as DRAFT_CHANGED.
        """
        flow = completing.complete(self, owner, draft, key, lease, revision)
        return blocking.drive(flow).unwrap()


class AsyncContract(Served):
    """`Contract`, to be awaited. A handler that is not async runs in a thread."""

    open = _awaited(editing.open_draft)
    resume = _awaited(editing.resume)
    update = _awaited(editing.update)
    confirm = _awaited(editing.confirm)

    async def complete(
        self,
        owner: str,
        draft: str,
        *,
        key: str | None = None,
        lease: str | None = None,
        revision: str | None = None,
    ) -> Any:
        """See `Contract.complete`. Cancelled during the handler, its outcome is unknown."""
        flow = completing.complete(self, owner, draft, key, lease, revision)
        return (await async_driver()(flow)).unwrap()


class _Lifecycle(Provider, Generic[C]):
    _kind: ClassVar[Any]

    def __init__(
        self, store: Location | None = None, *, clock: Callable[[], datetime] | None = None
    ) -> None:
        # A default would give each replica, and each new container, a gate of its own.
        if store is None and not (store := os.environ.get("LAMEDUCK_STORE")):
            raise StoreError(
                "A lifecycle needs the store that all of the provider's processes share. "
                "Pass a path or a postgresql:// URL, or set LAMEDUCK_STORE."
            )
        super().__init__(open_store(store), clock)
        telemetry.watch(self._store)

    def contract(
        self,
        name: str,
        version: int,
        shape: type | Mapping[str, Any],
        *,
        complete: Callable[[Draft], Any],
        lifetime: Span | None = None,
        retain: Span | None = None,
        noun: str | None = None,
    ) -> C:
        """Serve ``name@version``, whose drafts fit a dataclass, a Pydantic model or a JSON Schema.

        ``lifetime`` is how long each draft is promised, and ``retain`` how long after its last
        change it is erased. ``noun``, by default the name, is what the mounted tools call a draft:
        ``draft_<noun>_v1``. A known version whose shape has changed incompatibly raises ValueError.
        """
        if not callable(complete):
            raise TypeError(f"complete must be a function of a draft, not {complete!r:.80}")
        form = Shape(shape)
        handler = completing.handler_name(complete)
        terms = self._register(name, version, noun, lifetime, form, handler, retain)
        served: C = self._kind(self, terms.name, form, complete, terms.noun, terms.lifetime)
        self._served[terms.name] = served
        return served

    def gate(
        self,
        name: str,
        version: int,
        *,
        open_drafts: Lister | None = None,
        lifetime: Span | None = None,
    ) -> ContractGate:
        """The gate alone, for drafts in the application's own tables.

        ``open_drafts`` lists the unfinished ones of this version. Without it, `reconcile` says no.
        """
        if open_drafts is not None and not callable(open_drafts):
            raise TypeError(f"open_drafts must be a function, not {open_drafts!r:.80}")
        terms = self._register(name, version, None, lifetime, None, None)
        self._listers[terms.name] = open_drafts
        return ContractGate(self, terms.name)

    def _register(
        self,
        name: str,
        version: int,
        noun: str | None,
        lifetime: Span | None,
        form: Shape | None,
        handler: str | None,
        retain: Span | None = None,
    ) -> Terms:
        full, noun = contract_name(name, version), word(name if noun is None else noun, "noun")
        promise = None if lifetime is None else span(lifetime, "lifetime", zero=False)
        terms = Terms(full, noun, form.revision if form else None, handler, promise, 0)
        kept = None if retain is None else span(retain, "retain", zero=False)
        blocking.drive(self._transact(Mode.SYNCED, registering.register, terms, form, kept))
        return terms

    def close(self) -> None:
        """Close the store's connections now, unless others in this process use them."""
        self._watch.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Lifecycle(_Lifecycle[Contract]):
    """Closes an old contract to new work while its drafts finish. Threads may share it.

    ``store`` is a path or a ``postgresql://`` URL, else ``$LAMEDUCK_STORE``. Deadlines are judged
    by the store's clock, or by ``clock``, which gives aware datetimes.
    """

    _kind = Contract
    export = _blocking(editing.export)
    drafts = _blocking(erasing.drafts_of)
    erase = _blocking(erasing.erase)
    prune = _blocking(erasing.prune)
    retire = _blocking(retiring.retire)
    revoke = _blocking(retiring.revoke)
    restore = _blocking(retiring.restore)
    cancel_retirement = _blocking(retiring.cancel_retirement)
    advertise = _blocking(retiring.advertise)
    migrate = _blocking(sweeping.migrate)
    reconcile = _blocking(reconciling.reconcile)
    status = _blocking(reporting.status)
    history = _blocking(reporting.history)
    lease = _blocking(promising.lease)
    release = _blocking(promising.release)
    admit = _blocking(admitting.admit)
    quota = _blocking(operating.quota)
    callers = _blocking(operating.who_calls)


class AsyncLifecycle(_Lifecycle[AsyncContract]):
    """`Lifecycle`, to be awaited. Contracts and gates are still registered with a plain call."""

    _kind = AsyncContract
    export = _awaited(editing.export)
    drafts = _awaited(erasing.drafts_of)
    erase = _awaited(erasing.erase)
    prune = _awaited(erasing.prune)
    retire = _awaited(retiring.retire)
    revoke = _awaited(retiring.revoke)
    restore = _awaited(retiring.restore)
    cancel_retirement = _awaited(retiring.cancel_retirement)
    advertise = _awaited(retiring.advertise)
    migrate = _awaited(sweeping.migrate)
    reconcile = _awaited(reconciling.reconcile)
    status = _awaited(reporting.status)
    history = _awaited(reporting.history)
    lease = _awaited(promising.lease)
    release = _awaited(promising.release)
    admit = _awaited(admitting.admit)
    quota = _awaited(operating.quota)
    callers = _awaited(operating.who_calls)
