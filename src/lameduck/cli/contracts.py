"""How contracts and their retirement read on a terminal."""

from collections.abc import Sequence

from lameduck.capabilities.providing import Leased
from lameduck.capabilities.reviews import Review
from lameduck.cli.common import counted, print_table, say
from lameduck.cli.tables import dated, hint, relative
from lameduck.core.contracts.word_diff import marked
from lameduck.core.drafts.reports import ContractStatus, Window
from lameduck.core.drafts.terms import Phase
from lameduck.core.times import show_time

_COUNTS = ("open", "completed", "expired", "exported", "migrated", "resumed", "rejected")


def print_contracts(contracts: Sequence[ContractStatus]) -> None:
    rows = (
        [one.name, one.state, *(f"{getattr(one.counts, n):,}" for n in _COUNTS), _detail(one)]
        for one in contracts
    )
    print_table(["contract", "state", *_COUNTS, "detail"], rows)


def _detail(contract: ContractStatus) -> str:
    counts, admits = contract.counts, contract.state is Phase.OPEN
    parts = [
        contract.reason,
        admits and contract.cutoff and f"cutoff {relative(contract.cutoff)}",
        contract.deadline and f"deadline {relative(contract.deadline)}",
        contract.successor and f"use {contract.successor}",
        counts.review_required and f"{counts.review_required:,} in review",
        counts.unknown and f"{counts.unknown:,} unknown",
        contract.listed != admits and ("still listed" if contract.listed else "not listed"),
    ]
    return ", ".join(str(part) for part in parts if part)


def print_review(review: Review) -> None:
    say(f"{review.capability}: {review.severity}, {relative(review.at)}")
    for change in review.changes:
        say(f"  {change.path}: {marked(change.words)}" if change.words else f"  {change.message}")


def print_reviews(reviews: Sequence[Review], limit: int) -> None:
    for review in reviews[:limit]:
        print_review(review)
    if len(reviews) > limit:
        say(f"There are more: {hint('status', options=['--limit', '1000'])}")
    servers = dict.fromkeys(review.capability.partition("/")[0] for review in reviews[:limit])
    say(f"Once you have read them: {hint('acknowledge', *servers)}")


def print_window(window: Window, *, dry_run: bool) -> None:
    if window.previous_deadline not in (None, window.deadline):
        say(f"Was:       {dated(window.previous_deadline or window.deadline)}")
    say(f"Drafts:    {window.open_drafts:,} unfinished")
    if window.promised_until:
        say(f"Promised:  until {dated(window.promised_until)}")
    if dry_run:
        basis = "the last promise" if window.promised_until else "the cutoff (no promise is known)"
        say(f"Proposed:  {dated(window.proposed_deadline)}, time to retry after {basis}")
    if window.breaks_promise:
        unless = "It is refused unless --remedy names export or migration."
        remedy = f"The remedy is {window.remedy}." if window.remedy else unless
        say(f"This deadline breaks a promise. {remedy}")
    if not dry_run:
        say(f"To learn when its handler can go: {hint('reconcile', window.name)}")
    elif not window.breaks_promise:
        options = ["--cutoff", show_time(window.cutoff), "--deadline", show_time(window.deadline)]
        options += ["--successor", window.successor] if window.successor else []
        say(f"To set it: {hint('retire', window.name, options=options)}")


def print_leased(leased: Leased | None, advice: str = "") -> None:
    if leased:
        what = f"{counted(leased.leases, 'open lease')}, with {counted(leased.calls, 'call')} left"
        say(f"This waits for {what}, until {dated(leased.until)} at most. {advice}".rstrip())
