"""From what a response says to what is known of its capability."""

import math
from datetime import datetime

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.evidence import TOKENS
from lameduck.core.responses.reading import Bucket, Kind, Reading
from lameduck.core.standing import Source, Standing

_CODES = {
    Kind.RATE_LIMITED: Code.RATE_LIMITED,
    Kind.QUOTA_EXHAUSTED: Code.QUOTA_EXHAUSTED,
    Kind.CREDENTIAL_EXPIRED: Code.CREDENTIAL_EXPIRED,
    Kind.DENIED: Code.DENIED,
    Kind.RETIRED: Code.TOOL_RETIRED,
}
_MOST_CALLS = 10**15


def standing_of(reading: Reading, now: datetime, source: str = Source.ANSWER) -> Standing:
    """The standing that a reading shows. A loss in it reaches only as far as `reading.scope`."""
    loss = _CODES.get(reading.kind)
    reason = reading.reason
    if reading.missing_scopes:
        reason += f"; it requires {', '.join(reading.missing_scopes)}"
    quota = _quota(reading.buckets)
    if loss == Code.QUOTA_EXHAUSTED and quota.remaining != 0:
        quota = Bucket()  # what ran out is not this bucket, so its reset brings nothing back
    # A service that still answers past its sunset is living on borrowed time, but it is not gone.
    deadline = reading.sunset_at if reading.sunset_at and reading.sunset_at > now else None
    return Standing(
        granted=loss is None,
        loss=loss,
        reason=reason if loss else None,
        retry_at=reading.retry_at if loss else None,
        remaining=quota.remaining,
        limit=quota.limit,
        per=quota.window,
        resets_at=None if quota.gradual else quota.reset_at,
        deprecated=reading.deprecated or reading.sunset_at is not None,
        deadline=deadline,
        successor=reading.successor,
        source=source,
    )


def in_calls(bucket: Bucket, per_call: int) -> Standing | None:
    """A quota in tokens or points, as the calls that it allows."""
    if bucket.remaining is None:
        return None
    limit = None if bucket.limit is None else max(bucket.limit // per_call, 1)
    calls = replace(bucket, remaining=bucket.remaining // per_call, limit=limit, counts_calls=True)
    if not _is_usable(calls):
        return None
    resets_at = None if calls.gradual else calls.reset_at
    return Standing(
        remaining=calls.remaining, limit=limit, per=calls.window, resets_at=resets_at, source=TOKENS
    )


def _quota(buckets: tuple[Bucket, ...]) -> Bucket:
    """The bucket that limits a plan: an empty one, else the one that allows the lowest rate."""
    usable = [bucket for bucket in buckets if _is_usable(bucket)]
    if not usable:
        return Bucket()
    if usable[0].remaining == 0 or not all(bucket.limit and bucket.window for bucket in usable):
        return usable[0]
    return min(usable, key=lambda bucket: (bucket.limit or 0) / (bucket.window or math.inf))


def _is_usable(bucket: Bucket) -> bool:
    # An empty bucket that names no end would hold work that the next call may well be allowed.
    endless = bucket.remaining == 0 and not (bucket.reset_at or bucket.window)
    plausible = max(bucket.remaining or 0, bucket.limit or 0) < _MOST_CALLS
    # A limit of nothing, on a call that worked, is a placeholder.
    plausible = plausible and bucket.limit != 0
    return bucket.counts_calls and plausible and not endless and (bucket.window or 0) < 10**9
