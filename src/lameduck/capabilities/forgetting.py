"""Taking a caller's name out of the capabilities' rows and receipts."""

from hashlib import sha256

from msgspec import json
from msgspec.structs import replace

from lameduck.core import receipts as chains
from lameduck.core.receipts import Kind, Receipt, capability_chain
from lameduck.core.standing import EVERY
from lameduck.core.times import DAY
from lameduck.store import audit, receipts, standings
from lameduck.store.database import Tx
from lameduck.store.providers import owners


def forget_caller(tx: Tx, caller: str, now: int) -> int:
    """Returns how many receipts named the caller."""
    blanked = 0
    for capability in owners.capabilities_of(tx, caller):
        tx.lock(capability_chain(capability))
        blanked += _blank(tx, capability_chain(capability), caller, now)
        owners.delete_caller(tx, capability, caller)
        standings.mention(tx, capability, EVERY)
    standings.revise(tx)
    return blanked


def _blank(tx: Tx, chain: str, caller: str, now: int) -> int:
    """A receipt keeps its digest and its signature, and a later one vouches for its new body.

    One that was already damaged is blanked too, but stays damaged.
    """
    vouched, blanked = {}, 0
    for stored in audit.chain(tx, chain):
        receipt = chains.read(stored.body)
        if receipt is None or not _names(receipt, caller):
            continue
        # Without its exact time, the digest that stays is little use for testing guesses.
        body = json.encode(replace(receipt, at=receipt.at - receipt.at % DAY, facts=chains.ERASED))
        owners.replace_receipt(tx, chain, stored.seq, body)
        blanked += 1
        if sha256(stored.body).hexdigest() == stored.digest:
            vouched[stored.digest] = sha256(body).hexdigest()
    if vouched:
        receipts.append(tx, chain, Kind.ERASURE, now, {"bodies": vouched}, signed=True)
        receipts.seal(tx, chain)
    return blanked


def _names(receipt: Receipt, caller: str) -> bool:
    return caller in (receipt.facts.get("caller"), *receipt.facts.get("callers", ()))
