"""Checking chains of receipts, their signatures, and the rows that they vouch for."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from hashlib import sha256
from typing import Any

from msgspec import Struct, field

from lameduck.core import receipts as chains
from lameduck.core.handoff import statement_of
from lameduck.core.receipts import Kind, Receipt
from lameduck.core.run_states import RunState
from lameduck.operator.expected_rows import Replay
from lameduck.runs import recovery
from lameduck.store import audit, receipts, runs
from lameduck.store.database import Mode, Tx
from lameduck.store.keys import is_signed
from lameduck.store.receipts import Head, Stored
from lameduck.store.store import Store

MOST_PROBLEMS = 1000
_MOST_IN_A_CHAIN = 10
_CHAINS_AT_ONCE = 500
_RECEIPTS_AT_ONCE = 20_000


class Problem(Struct, frozen=True):
    chain: str
    seq: int | None
    code: str
    """edited, dropped, reordered, unsigned, bad_signature, untrusted, step, run or handoff."""
    message: str


class Verification(Struct, kw_only=True):
    store: str
    ok: bool = True
    chains: int = 0
    receipts: int = 0
    unsealed: int = 0
    """Receipts of live or killed runs that are chained, but under no signature yet."""
    signers: Counter[str] = field(default_factory=Counter)
    """Valid signatures per public key."""
    damaged: int = 0
    """Chains with a problem. ``problems`` holds only the first thousand."""
    problems: list[Problem] = []


class Check:
    """One chain, as one transaction sees it, so that a live run raises no alarm."""

    def __init__(self, chain: str, trust: Collection[str] = ()) -> None:
        self.chain, self.trust = chain, trust
        self.problems: list[Problem] = []
        self.signers: Counter[str] = Counter()
        self.receipts = self.unsealed = 0
        self.last = chains.START
        self._erased: dict[str, str] | None = None

    def fail(self, code: str, message: str, seq: int | None = None) -> None:
        if len(self.problems) < _MOST_IN_A_CHAIN:
            self.problems.append(Problem(self.chain, seq, code, message))

    def run(self, tx: Tx) -> "Check":
        try:
            self._run(tx)
        except (TypeError, ValueError, KeyError, AttributeError):
            self.fail("edited", "A row holds something that Lameduck never writes there.")
        return self

    def _run(self, tx: Tx) -> None:
        head = receipts.head(tx, self.chain)
        replay = Replay(self.chain, head.first if head else 1)
        for receipt in self._walk(tx, head):
            replay.take(receipt)
        intact = not self.problems
        kind, _, name = self.chain.partition(":")
        row = runs.get(tx, name) if kind == "run" else None
        self._check_head(head, lambda: bool(row and _is_open(tx, row)))
        if intact:  # Else the rows would only echo what is wrong with the receipts.
            for seq, message in replay.disagreements(tx):
                self.fail("step", message, seq)
            if kind == "run":
                self._check_run(tx, row, replay)

    def _walk(self, tx: Tx, head: Head | None) -> Iterator[Receipt]:
        due, previous = (head.first, None) if head and head.first > 1 else (1, "")
        for stored in audit.chain(tx, self.chain):
            self.receipts += 1
            if stored.seq > due:
                self.fail("dropped", f"{_receipts(due, stored.seq - 1)} missing.", due)
                previous = None
            receipt = self._read(tx, stored, previous)
            if head and stored.seq == head.seq and stored.digest != head.digest:
                self.fail("edited", "The chain is not the one that was signed.", stored.seq)
            due, previous = stored.seq + 1, stored.digest if receipt else None
            self.last = (stored.seq, stored.digest)
            if receipt:
                yield receipt
        if head and self.last[0] < head.seq:
            self.fail("dropped", f"{_receipts(due, head.seq)} missing from the end.", due)

    def _read(self, tx: Tx, stored: Stored, previous: str | None) -> Receipt | None:
        chain, seq, kind, digest, signature, body = stored
        actual = sha256(body).hexdigest() if isinstance(body, bytes) else ""
        whole = actual == digest or actual == self._erasures(tx).get(digest)
        receipt = chains.read(body) if whole else None
        if receipt and (receipt.chain, receipt.seq) != (chain, seq):
            place = f"receipt {receipt.seq} of {receipt.chain}"
            self.fail("reordered", f"In the place of receipt {seq} stands {place}.", seq)
            return None
        if receipt is None or receipt.kind != kind:
            self.fail("edited", f"Receipt {seq} was changed after it was written.", seq)
            return None
        if previous is not None and receipt.previous != previous:
            self.fail("edited", f"Receipt {seq} was not written after the one before it.", seq)
        if signature:
            self.signed(f"Receipt {seq}", chains.receipt_statement(digest), signature, seq)
        elif _must_be_signed(receipt):
            self.fail("unsigned", f"Receipt {seq} has lost its signature.", seq)
        return receipt

    def _erasures(self, tx: Tx) -> dict[str, str]:
        """By a receipt's digest, that of the body which an erasure left in its place."""
        if self._erased is None:
            self._erased = {}
            for body in receipts.latest(tx, self.chain, Kind.ERASURE):
                erasure = chains.read(body)
                self._erased |= erasure.facts["bodies"] if erasure else {}
        return self._erased

    def signed(self, what: str, statement: bytes, seal: str, seq: int | None = None) -> None:
        public, _, signature = seal.partition(".")
        if not is_signed(statement, public, signature):
            self.fail("bad_signature", f"{what} does not match its signature.", seq)
            return
        if self.trust and public not in self.trust and public not in self.signers:
            self.fail("untrusted", f"{what} is signed by {public}, which is not trusted.", seq)
        self.signers[public] += 1

    def _check_head(self, head: Head | None, is_open: Callable[[], bool]) -> None:
        if head:
            statement = chains.head_statement(self.chain, head.first, (head.seq, head.digest))
            self.signed("The head", statement, head.signature)
        sealed = head.seq if head else 0
        if head and self.last[0] <= sealed:
            return
        if is_open():
            self.unsealed = self.last[0] - sealed
        elif head is None:
            self.fail("dropped", "The signed head is missing.")
        else:
            late = _receipts(sealed + 1, self.last[0])
            self.fail("unsigned", f"{late} past the signed end.", sealed + 1)

    def _check_run(self, tx: Tx, row: runs.RunRow | None, replay: Replay) -> None:
        if row is None:
            self.fail("run", "The run itself is missing, so its id could run again.")
            return
        if replay.state and replay.state != row.state:
            self.fail("run", f"The run is {row.state}, but its receipts say {replay.state}.")
        body = audit.handoff(tx, row.id)
        if body is not None:
            digest = self.check_handoff(json.loads(body))
            if replay.handoff != digest and (replay.handoff or replay.first == 1):
                self.fail("handoff", "The handoff is not the one that the receipts name.")
        elif replay.handoff or row.state == RunState.PARKED:
            self.fail("handoff", "The handoff is missing.")

    def check_handoff(self, fields: dict[str, Any]) -> str:
        """Returns the digest by which a receipt names it."""
        statement = statement_of(fields)
        self.signed("The handoff", statement, f"{fields['signer']}.{fields['signature']}")
        return sha256(statement).hexdigest()


def _is_open(tx: Tx, row: runs.RunRow) -> bool:
    """One replica of a proxy may still be answering after another has left their run."""
    return bool(row.owner or audit.is_shared(tx, row.id))


def _must_be_signed(receipt: Receipt) -> bool:
    if receipt.kind == Kind.COMPLETION:
        return "handoff" in receipt.facts
    return receipt.kind in (Kind.DELTA, Kind.NOTICE, Kind.ERASURE)


def _receipts(first: int, last: int) -> str:
    return f"Receipt {first} is" if first == last else f"Receipts {first} to {last} are"


def check_exists(tx: Tx, run: str) -> None:
    """A run whose row alone is gone is damaged, not a typo."""
    if not receipts.page(tx, chains.run_chain(run), 0, 1):
        recovery.find(tx, run)


def _some(tx: Tx, names: list[str], trust: Collection[str]) -> list[Check]:
    """The first of these chains, or all: as many as make a short transaction."""
    checks, read = [], 0
    for name in names:
        checks.append(Check(name, trust).run(tx))
        read += checks[-1].receipts
        if read >= _RECEIPTS_AT_ONCE:
            break
    return checks


def verify(
    store: Store,
    only: list[str] | None,
    trust: Collection[str],
    progress: Callable[[Verification], object] | None,
) -> Verification:
    def batch(tx: Tx, after: str) -> list[Check]:
        if only is None:
            return _some(tx, audit.chains(tx, after, _CHAINS_AT_ONCE), trust)
        return _some(tx, sorted({name for name in only if name > after}), trust)

    total, after = Verification(store=store.name), ""
    while checks := store.transact(Mode.READ, batch, after):
        for check in checks:
            total.chains += 1
            total.receipts += check.receipts
            total.unsealed += check.unsealed
            total.signers.update(check.signers)
            total.damaged += bool(check.problems)
            total.problems += check.problems[: MOST_PROBLEMS - len(total.problems)]
        total.ok, after = not total.damaged, checks[-1].chain
        if progress:
            progress(total)
    return total
