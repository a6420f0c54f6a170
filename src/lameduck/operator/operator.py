"""What an operator reads and does. The command line and the console are both built on it."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from lameduck.capabilities import fingerprints, imposing, model_ends, providing, quotas
from lameduck.core import checks
from lameduck.core.drafts.brownouts import Brownouts
from lameduck.core.drafts.terms import Remedy
from lameduck.core.evidence import Evidence, scopes
from lameduck.core.relatives import family_of
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import DAY, MINUTE, SECOND, Span, micros, moment, show_time, span
from lameduck.drafts import retiring
from lameduck.effects.blocking import drive
from lameduck.effects.flow import Flow
from lameduck.operator import overview, run_views
from lameduck.operator.for_history import HistoryOperator
from lameduck.operator.for_runs import PAGE, page_size
from lameduck.operator.overview import CapabilityView, StandingView, Status
from lameduck.operator.results import Quota, Restoration, Retirement, Revocation
from lameduck.operator.run_views import UNFINISHED, Page, RunView
from lameduck.store import contracts, reports, standings
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import callers

_IF_NEW = "If the name is right, add --new."
_FAR = 10 * 366 * DAY


class Operator(HistoryOperator):
    """Reads and changes one store. Results are frozen values that encode as JSON, secrets masked.

    A store that does not exist is an error unless ``create`` is set. Reading changes nothing.
    An action that is given the `fingerprint` that was ``seen`` is refused as ``OUT_OF_DATE`` if
    someone has changed its subject since.
    """

    def status(self, *, limit: int = 10) -> Status:
        """What needs attention, with up to ``limit`` entries of each sort."""
        return self._store.transact(Mode.READ, overview.status, page_size(limit), self._clock.now())

    def capabilities(self, *, limit: int = PAGE, after: str | None = None) -> Page[CapabilityView]:
        """Every capability that the store has seen, by name."""
        args = (page_size(limit), after, self._clock.now())
        return self._store.transact(Mode.READ, overview.page_of_capabilities, *args)

    def capability(self, name: str) -> CapabilityView:
        def read(tx: Tx) -> CapabilityView:
            overview.check_seen(tx, name)
            return overview.capability(tx, name, self._clock.now())

        checks.name(name, "the name")
        return self._store.transact(Mode.READ, read)

    def fingerprint(self, name: str) -> str:
        """Read it before showing how ``name`` stands, and pass it to the action as ``seen``."""
        checks.name(name, "the name")
        return self._store.transact(Mode.READ, fingerprints.fingerprint, name)

    def retirement(self, name: str) -> Standing:
        """The cutoff, deadline and successor that `retire` has set, each None if it has not."""
        imposed = self._store.transact(
            Mode.READ, imposing.imposed, EVERY, checks.name(name, "the name")
        )
        if not self.is_contract(name):
            return imposed
        held = self.contract(name)
        return replace(
            imposed, cutoff=held.cutoff, deadline=held.deadline, successor=held.successor
        )

    def retire(
        self,
        name: str,
        *,
        deadline: datetime | None = None,
        cutoff: datetime | None = None,
        successor: str | None = None,
        new: bool = False,
        dry_run: bool = False,
        brownouts: Brownouts | None = None,
        remedy: Remedy | None = None,
        reopen: bool = False,
        seen: str | None = None,
    ) -> Retirement:
        """Close ``name`` to new work at the cutoff, and to all at the deadline.

        The cutoff of a capability defaults to the deadline. Retiring again changes only what is
        given. For a contract, and for ``brownouts``, see `Lifecycle.retire`.
        """
        checks.flags(new=new, dry_run=dry_run, reopen=reopen)
        if self.is_contract(name):
            flow = retiring.retire(
                *(self._provider, name),
                cutoff=cutoff,
                deadline=deadline,
                successor=successor,
                brownouts=brownouts,
                remedy=remedy,
                reopen=reopen,
                dry_run=dry_run,
                seen=seen,
            )
            window = drive(flow)
            return Retirement(
                store=self.store,
                name=name,
                cutoff=window.cutoff,
                deadline=window.deadline,
                successor=window.successor,
                dry_run=dry_run,
                affected=Page([]),
                warnings=self._store.transact(
                    Mode.READ, _warnings, name, successor, window.deadline, self.now()
                ),
                brownouts=window.brownouts,
                window=window,
                leased=self._store.transact(Mode.READ, providing.awaited, name, None, self.now()),
            )
        if deadline is None or remedy or reopen:
            self._store.transact(Mode.READ, _check_name, name, new)
            only = "a remedy and reopening are" if deadline else "a proposed deadline is"
            raise ValueError(f"{name} is a capability, and {only} only for a contract.")

        from lameduck.runs import readiness

        def change(tx: Tx) -> Retirement:
            _check_name(tx, name, new)
            fingerprints.check(tx, name, seen)
            now, affected = self._clock.now(), _affected(tx, name, None)
            warnings = _warnings(tx, name, successor, deadline, now)
            standing = imposing.retired(tx, name, cutoff, deadline, successor, now, brownouts)
            warnings += _shuts_all_out(tx, name, standing, now)
            end, ids = Evidence(name, EVERY, standing), [run.id for run in affected.items]
            if not dry_run:
                imposing.retire(tx, name, cutoff, deadline, successor, now, brownouts)
            return Retirement(
                store=self.store,
                name=name,
                cutoff=standing.cutoff or deadline,
                deadline=deadline,
                successor=standing.successor,
                brownouts=standing.brownouts,
                dry_run=dry_run,
                affected=affected,
                parking=readiness.stopped_by(tx, self._store, self._clock, end, ids),
                warnings=warnings,
                leased=providing.awaited(tx, name, None, now),
            )

        if successor is not None:
            checks.name(successor, "the successor")
        imposing.check_window(name, cutoff, deadline, successor)
        return self._store.transact(Mode.READ if dry_run else Mode.SYNCED, change)

    def retire_from(self, place: str, *, provider: str | None = None) -> list[StandingView]:
        """Learn when models end, and return `model_ends`. The dates warn, and stop no work.

        ``place`` is a file or a URL with a list in LiteLLM's format, or ``"anthropic"`` for that
        SDK's own table. It replaces the list that was learned before.
        """
        from lameduck.operator import model_lists

        self._store.transact(Mode.SYNCED, model_ends.replace, *model_lists.read(place, provider))
        return self.model_ends()

    def model_ends(self) -> list[StandingView]:
        """The published ends of the models that this store's work has used, the first first."""
        found = self._store.transact(Mode.READ, model_ends.of_used_models)
        return [overview.standing_view(one, self._clock.now()) for one in found]

    def revoke(
        self,
        name: str,
        *,
        caller: str | None = None,
        reason: str | None = None,
        new: bool = False,
        unsafe: bool = False,
        seen: str | None = None,
    ) -> Revocation:
        """Deny ``name`` at once, to one caller or to all. Open leases last unless ``unsafe``.

        A whole contract is always closed as unsafe.
        """
        checks.flags(new=new, unsafe=unsafe)
        if self._is_whole_contract(name, caller):
            drive(retiring.revoke(self._provider, name, reason=reason, seen=seen))
            closed, none = self.contract(name), Page[RunView]([])
            return Revocation(
                store=self.store, name=name, caller=None, affected=none, contract=closed
            )

        def change(tx: Tx) -> Revocation:
            _check_name(tx, name, new)
            _check_caller(tx, name, caller, new)
            fingerprints.check(tx, name, seen)
            now = self._clock.now()
            imposing.revoke(tx, name, family, reason, now)
            if unsafe:
                providing.cancel(tx, name, family, now)
            return Revocation(
                store=self.store,
                name=name,
                caller=family,
                affected=_affected(tx, name, family),
                leased=providing.awaited(tx, name, family, now),
            )

        caller = _caller(caller)
        family = caller and family_of(caller)
        return self._store.transact(Mode.SYNCED, change)

    def restore(
        self, name: str, *, caller: str | None = None, seen: str | None = None
    ) -> Restoration:
        """Lift a revocation or a closure, and forget observed losses. A retirement stays."""
        if self._is_whole_contract(name, caller):
            return self._lift_from_contract(name, retiring.restore(self._provider, name, seen=seen))
        caller = _caller(caller)
        return self._lift(
            name, caller, seen, lambda tx, now: imposing.restore(tx, name, caller, now)
        )

    def cancel_retirement(self, name: str, *, seen: str | None = None) -> Restoration:
        """Call a retirement off. A revocation or a closure stays."""
        if self.is_contract(name):
            flow = retiring.cancel_retirement(self._provider, name, seen=seen)
            return self._lift_from_contract(name, flow)
        return self._lift(
            name, None, seen, lambda tx, now: imposing.cancel_retirement(tx, name, now)
        )

    def _lift_from_contract(self, name: str, flow: Flow[bool]) -> Restoration:
        changed, after = drive(flow), self.contract(name)
        return Restoration(
            store=self.store, name=name, lifted=[], still=[], contract=after, changed=changed
        )

    def _lift(
        self,
        name: str,
        caller: str | None,
        seen: str | None,
        lift: Callable[[Tx, int], list[Evidence]],
    ) -> Restoration:
        def change(tx: Tx) -> Restoration:
            overview.check_seen(tx, checks.name(name, "the name"))
            fingerprints.check(tx, name, seen)
            now = self._clock.now()
            views = [overview.standing_view(one, now) for one in lift(tx, now)]
            still = [
                view
                for view in overview.limits(tx, now)
                if (view.capability in scopes(name) or name in scopes(view.capability))
                and (caller is None or view.caller in (caller, family_of(caller), EVERY))
                and view.condition != "rationed"
            ]
            return Restoration(
                store=self.store, name=name, lifted=views, still=still[:PAGE], changed=bool(views)
            )

        return self._store.transact(Mode.SYNCED, change)

    def quota(
        self,
        name: str,
        calls: int | None,
        *,
        per: Span | None = None,
        caller: str | None = None,
        shared: bool = False,
        new: bool = False,
    ) -> Quota:
        """Allow each caller ``calls`` per span, or one ``caller``, or all if ``shared``.

        With ``calls`` None, lift that quota.
        """

        checks.flags(shared=shared, new=new)

        def change(tx: Tx) -> Quota:
            _check_name(tx, name, new)
            _check_caller(tx, name, caller, new)
            now = self._clock.now()
            changed = quotas.change(tx, name, calls, per, caller=family, shared=shared, now=now)
            return Quota(
                store=self.store,
                name=name,
                calls=calls,
                per=None if per is None else span(per) / SECOND,
                caller=family,
                shared=shared,
                changed=changed,
                leased=providing.awaited(tx, name, family, now),
            )

        caller = _caller(caller)
        family = caller and family_of(caller)
        return self._store.transact(Mode.SYNCED, change)

    def _imposed_on_all(self) -> dict[str, Standing]:
        """What `retire` and `revoke` have recorded for every caller, by capability."""
        evidence = self._store.transact(Mode.READ, standings.of_caller, EVERY)
        return {e.capability: e.standing for e in evidence if e.standing.source == Source.OPERATOR}

    def _is_whole_contract(self, name: str, caller: str | None) -> bool:
        return self.is_contract(name) and not _caller(caller)


def _warnings(tx: Tx, name: str, successor: str | None, deadline: datetime, now: int) -> list[str]:
    """What looks like a typo."""
    found, ahead = [], micros(deadline) - now
    if ahead < -MINUTE:
        found.append(f"The deadline {show_time(deadline)} has passed, so {name} ends at once.")
    elif ahead > _FAR:
        found.append(f"The deadline {show_time(deadline)} is more than ten years away.")
    if successor and not (reports.is_seen(tx, successor) or contracts.get(tx, successor)):
        close = overview.suggestion(tx, successor, besides=name)
        found.append(f"The store has never seen the successor {successor!r}.{close}")
    return found


def _shuts_all_out(tx: Tx, name: str, standing: Standing, now: int) -> list[str]:
    at_once = standing.cutoff != standing.deadline and micros(standing.cutoff or moment(now)) <= now
    if not (at_once and _is_mounted(tx, name)) or imposing.imposed(tx, EVERY, name).deadline:
        return []
    return [
        f"The callers of {name} are recorded only once it is retired, so this cutoff refuses "
        "those who use it today as well. A later cutoff gives them time to be seen."
    ]


def _is_mounted(tx: Tx, name: str) -> bool:
    return any(name in scopes(one) for one in callers.served(tx))


def _caller(caller: str | None) -> str | None:
    return None if caller is None or caller == EVERY else checks.name(caller, "the caller")


def _check_caller(tx: Tx, name: str, caller: str | None, new: bool) -> None:
    """The owners of a contract's drafts and a route's callers are in no list, so any will do."""
    if not caller or new or contracts.get(tx, name) or _is_mounted(tx, name):
        return
    if not reports.is_caller(tx, caller):
        raise ValueError(f"{tx.database.name} has never seen the caller {caller!r}. {_IF_NEW}")


def _check_name(tx: Tx, name: str, new: bool) -> None:
    checks.name(name, "the name")
    if EVERY in name and name not in scopes(name.removesuffix(EVERY) + "-"):
        raise ValueError(f"{name!r} would match nothing: a * stands only for a last part, git/*.")
    if not new:
        overview.check_seen(tx, name, _IF_NEW)


def _affected(tx: Tx, name: str, caller: str | None) -> Page[RunView]:
    return run_views.page_of_runs(tx, UNFINISHED, PAGE, None, caller, name)
