"""Receipts: the entries of the journal, each chained to the one before it."""

from enum import StrEnum
from hashlib import sha256
from typing import Any

from msgspec import DecodeError, Struct, json


class Kind(StrEnum):
    SCHEDULE = "capability_deprecation_schedule_receipt"
    FOOTPRINT = "session_dependency_footprint_receipt"
    IN_FLIGHT = "in_flight_capability_calls_manifest"
    COMPLETION = "graceful_completion_or_handoff_receipt"
    MONITORING = "capability_monitoring_receipt"
    NOTICE = "capability_downgrade_notification_signature"
    DELTA = "capability_delta_detection_receipt"
    HANDLING = "graceful_downgrade_handling_receipt"
    INTENT = "step_intent_receipt"
    OUTCOME = "step_outcome_receipt"
    PRUNED = "pruned_receipt"
    ERASURE = "erasure_receipt"


ERASED = {"erased": True}
"""The facts of a receipt that named a person who has since been erased."""


class Receipt(Struct, frozen=True):
    """What a receipt's stored bytes say. Its digest is the SHA-256 of exactly those bytes."""

    chain: str
    seq: int
    kind: str
    at: int
    rule: int
    previous: str
    facts: dict[str, Any]


Link = tuple[int, str]
"""A receipt's number and digest."""
START: Link = (0, "")

new_sha256 = sha256().copy
"""Quicker than `sha256`, for which OpenSSL looks the algorithm up each time."""

_encode = json.Encoder().encode
_decode = json.Decoder(Receipt).decode


def run_chain(run: str) -> str:
    return f"run:{run}"


def capability_chain(capability: str) -> str:
    return f"capability:{capability}"


def read(body: bytes) -> Receipt | None:
    try:
        return _decode(body)
    except (DecodeError, TypeError, UnicodeError):
        return None


def head_statement(chain: str, first: int, last: Link) -> bytes:
    """What is signed for a chain: where it starts and where it ends."""
    return _encode(["lameduck head", chain, first, *last])


def receipt_statement(digest: str) -> bytes:
    return _encode(["lameduck receipt", digest])
