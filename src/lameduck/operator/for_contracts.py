"""The part of `Operator` for a provider's contracts and their drafts."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from msgspec.structs import replace

from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import secret_fields
from lameduck.core.drafts.callers import CallersReport
from lameduck.core.drafts.draft import COMPLETE, Draft, Original, Status, draft_chain
from lameduck.core.drafts.payload import as_json
from lameduck.core.drafts.reports import (
    ContractStatus,
    Erasure,
    Event,
    Migration,
    Point,
    Reconciliation,
    Revision,
)
from lameduck.core.drafts.terms import version_of
from lameduck.core.masks import masked
from lameduck.drafts import completing, erasing, reconciling, records, reporting, retiring, sweeping
from lameduck.drafts.plain import operating, watch
from lameduck.drafts.provider import Provider, terms_of
from lameduck.effects.blocking import drive
from lameduck.errors import Refused
from lameduck.operator import overview
from lameduck.operator.for_runs import PAGE, RunOperator, page_size
from lameduck.operator.run_views import Page, StepView, check_send, step_view
from lameduck.store import contracts, drafts, runs, steps
from lameduck.store.database import Mode, Tx


class ContractOperator(RunOperator):
    """Only `export` and `migrate` take longer with more drafts stored."""

    @cached_property
    def _provider(self) -> Provider:
        return Provider(self._store, self._clock.source)

    def now(self) -> int:
        """The clock by which contracts are judged."""
        return drive(self._provider._transact(Mode.READ, lambda tx, now: now))

    def is_contract(self, name: str) -> bool:
        known = version_of(checks.name(name, "the name"))
        return bool(known and self._store.transact(Mode.READ, contracts.get, name))

    def is_draft(self, name: str) -> bool:
        """A run of the same id comes first."""
        checks.name(name, "the id")
        return self._store.transact(
            Mode.READ, lambda tx: not runs.get(tx, name) and bool(drafts.get(tx, name))
        )

    def contracts(self) -> list[ContractStatus]:
        return drive(self._provider._transact(Mode.READ, reporting.statuses))

    def contract(self, name: str) -> ContractStatus:
        return drive(reporting.status(self._provider, name))

    def history(self, name: str) -> list[Event]:
        return drive(reporting.history(self._provider, name))

    def revisions(self, name: str) -> list[Revision]:
        """Each JSON Schema that a contract has had, oldest first. The gate alone has none."""
        return drive(reporting.revisions(self._provider, name))

    def timeline(self, name: str, *, since: datetime | None = None) -> list[Point]:
        return drive(reporting.timeline(self._provider, name, since))

    def reconcile(self, name: str) -> Reconciliation:
        """It writes only before a yes, to make sure that the answer lasts."""
        return drive(reconciling.reconcile(self._provider, name))

    def callers(self, name: str, *, limit: int = 100) -> CallersReport:
        """Who has called a route, a tool or a contract since its retirement was announced."""
        self._store.transact(Mode.READ, overview.check_seen, checks.name(name, "the name"))
        return drive(operating.who_calls(self._provider, name, limit=limit))

    def _let_mounts_see(self) -> None:
        watch.let_mounts_see(self._store)

    def advertise(self, name: str, listed: bool | None) -> None:
        drive(retiring.advertise(self._provider, name, listed))

    def draft(self, draft: str) -> Draft:
        def read(tx: Tx, now: int) -> Draft | Refused:
            if (held := drafts.get(tx, draft)) is None:
                return Refused(Code.NOT_FOUND, f"There is no draft {draft!r} in {self.store}.")
            return records.view(tx, held, terms_of(tx, held.contract), now, masked=True)

        checks.name(draft, "a draft's id")
        return self._masked([drive(self._provider._transact(Mode.READ, read))])[0]

    def drafts(
        self,
        name: str,
        *,
        status: Collection[str] = (),
        limit: int = PAGE,
        after: str | None = None,
    ) -> Page[Draft]:
        """A contract's drafts in any of ``status``, the oldest first."""
        flow = sweeping.page(
            self._provider, name, _statuses(status), after or "", page_size(limit), masked=True
        )
        found, more = drive(flow)
        return Page(self._masked(found), more)

    def drafts_of(self, owner: str, *, unmasked: bool = False) -> list[Draft]:
        """One owner's drafts, of every contract, the oldest first."""
        checks.flags(unmasked=unmasked)
        found = drive(erasing.owned_by(self._provider, owner, masked=not unmasked))
        return list(map(_whole, found)) if unmasked else self._masked(found)

    def erase(self, owner: str, *, dry_run: bool = False) -> Erasure:
        """As `Lifecycle.erase`. A dry run only counts the drafts."""
        if not checks.flag(dry_run, "dry_run"):
            return drive(erasing.erase(self._provider, owner))
        found = drive(erasing.owned_by(self._provider, owner, masked=True))
        unknown = tuple(draft.id for draft in found if draft.status is Status.UNKNOWN)
        return Erasure(drafts=len(found), unknown=unknown)

    def export(
        self, name: str, *, status: Collection[str] = (), unmasked: bool = False
    ) -> Iterator[Draft]:
        """A stream of drafts, by default all but the completed. They are counted as exported."""
        checks.flags(unmasked=unmasked)
        wanted = _statuses(status) or [one for one in Status if one is not Status.COMPLETED]
        after: str | None = ""
        while after is not None:
            found, after = drive(
                sweeping.page(
                    self._provider, name, wanted, after, sweeping.PAGE, masked=not unmasked
                )
            )
            yield from map(_whole, found) if unmasked else self._masked(found)
            drive(sweeping.exported(self._provider, name, [draft.id for draft in found]))

    def migrate(
        self,
        name: str,
        to: str,
        *,
        fields: Mapping[str, str],
        fill: Mapping[str, Any] | None = None,
        drop: Collection[str] = (),
        draft: str | None = None,
        dry_run: bool = False,
    ) -> Migration:
        """As `Lifecycle.migrate`."""
        checks.flags(dry_run=dry_run)
        return drive(
            sweeping.migrate(
                *(self._provider, name, to),
                fields=fields,
                fill=fill,
                drop=drop,
                draft=draft,
                dry_run=dry_run,
            )
        )

    def completion(self, draft: str) -> StepView | None:
        """The latest try at completing a draft, with any error that its handler raised."""

        def read(tx: Tx) -> StepView | None:
            step = steps.get(tx, draft_chain(checks.name(draft, "a draft's id")), COMPLETE)
            return step_view(tx, step) if step else None

        return self._store.transact(Mode.READ, read)

    def resolve(
        self, run: str, key: str, *, happened: bool, result: object = None, seen: int | None = None
    ) -> StepView:
        """Say what became of a run's step, or of a draft's: its key is ``complete``."""
        if not self.is_draft(run):
            return super().resolve(run, key, happened=happened, result=result, seen=seen)
        if key != COMPLETE:
            raise Refused(Code.NOT_FOUND, f"A draft's only step is {COMPLETE!r}, not {key!r:.80}.")

        def settle(tx: Tx, now: int) -> StepView:
            check_send(tx, draft_chain(run), COMPLETE, seen)
            return step_view(tx, completing.resolve(tx, now, run, happened, result))

        checks.flag(happened, "happened")
        return drive(self._provider._transact(Mode.SYNCED, settle))

    def _masked(self, found: list[Draft]) -> list[Draft]:
        """A draft that was stored before its secrets were known has no masked copy."""
        schemas = cache(lambda contract: self.revisions(contract)[-1].schema)

        def shown(one: Draft | Original) -> Any:
            secrets = secret_fields.by_schema(schemas(one.contract), one.payload)
            return masked(secret_fields.masking(one.payload, secrets))

        return [
            replace(
                draft,
                payload=shown(draft),
                result=masked(as_json(draft.result)),
                originals=tuple(replace(one, payload=shown(one)) for one in draft.originals),
            )
            for draft in found
        ]


def _statuses(status: Collection[str]) -> list[Status]:
    if isinstance(status, str) or not set(status) <= set(Status):
        raise ValueError(f"status must be a list of {', '.join(Status)}, not {status!r:.80}")
    return [Status(one) for one in status]


def _whole(draft: Draft) -> Draft:
    return replace(draft, result=as_json(draft.result))
