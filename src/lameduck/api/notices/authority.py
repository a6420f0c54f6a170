"""The sending end of a notice: a key, a signature and a push (RFC 8935)."""

import json
import os
import time
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import OKPKey

from lameduck.api.fetch import check_url, fetch
from lameduck.core import checks
from lameduck.core.masks import scrubbed
from lameduck.core.notices import DOWNGRADE, TYPE, Action, Downgrade, Rejected
from lameduck.core.standing import EVERY
from lameduck.core.times import SECOND, Span, micros, span


class Authority:
    """Someone who announces downgrades, with the private key in the file `key`."""

    def __init__(self, key: str | os.PathLike[str]) -> None:
        try:
            stored = json.loads(Path(key).read_bytes())
            self.issuer: str = stored["issuer"]
            self._key = OKPKey.import_key(stored["key"])
            if not self._key.is_private:
                raise ValueError
        except (JoseError, ValueError, KeyError, TypeError):
            raise ValueError(
                f"{key} is not an authority's private key. `lameduck notice keygen` makes one."
            ) from None

    @classmethod
    def create(cls, issuer: str, key: str | os.PathLike[str]) -> "Authority":
        """Make a key in the new file `key`, and the public half beside it with the suffix .jwks."""
        checks.name(issuer, "issuer")
        private, public = Path(key), Path(key).with_suffix(".jwks")
        if private == public:
            raise ValueError(f"{private} is the name of the public half. End the key's in .key.")
        for path in (private, public):
            if path.exists():
                raise FileExistsError(f"{path} exists, and a key is never overwritten.")
        made = OKPKey.generate_key("Ed25519", {"use": "sig"}, auto_kid=True)
        with open(os.open(private, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump({"issuer": issuer, "key": made.as_dict(private=True)}, file)
        public.write_text(json.dumps({"keys": [made.as_dict(private=False)]}, indent=2) + "\n")
        return cls(private)

    def sign(
        self,
        action: Action,
        *capabilities: str,
        audience: str,
        caller: str = EVERY,
        at: datetime | None = None,
        successor: str | None = None,
        calls: int | None = None,
        per: Span | None = None,
        reason: str | None = None,
    ) -> str:
        """A signed notice to `revoke` or `retire` (now, or `at` a time), `limit` or `restore`."""
        now = time.time()
        event = {
            "action": action,
            "capabilities": capabilities,
            "event_timestamp": now,
            "effective_at": None if at is None else max(micros(at, "at"), 0) / SECOND,
            "successor": successor,
            "calls": None if calls is None else checks.count(calls, "calls"),
            "per": None if per is None else span(per, "per", zero=False) / SECOND,
            "reason": reason,
        }
        claims = {
            "iss": self.issuer,
            "aud": checks.name(audience, "audience"),
            "iat": int(now),
            "jti": uuid.uuid4().hex,
            "sub_id": {"format": "opaque", "id": checks.name(caller, "caller")},
            "events": {DOWNGRADE: msgspec.convert(event, Downgrade)},
        }
        header: dict[str, Any] = {"typ": TYPE, "alg": "Ed25519", "kid": self._key.thumbprint()}
        return jws.serialize_compact(header, msgspec.json.encode(claims), self._key, ["Ed25519"])


def send(notice: str, url: str) -> None:
    """Push a notice to a receiver. Sending one again is harmless.

    Raises `Rejected` if the receiver turns it down, and `ConnectionError` if it may not have it.
    """
    headers = {"Content-Type": f"application/{TYPE}", "Accept": "application/json"}
    answer = fetch(check_url(url), headers, notice.strip().encode())
    if answer.status == 202:
        return
    try:
        refusal = msgspec.json.decode(answer.body, type=_Refusal)
    except msgspec.DecodeError:
        advice = " The receiver's path is /notices." * (answer.status < 500)
        raise ConnectionError(f"The receiver answered HTTP {answer.status}.{advice}") from None
    raise Rejected(scrubbed(refusal.err), scrubbed(refusal.description))


class _Refusal(msgspec.Struct):
    err: str
    description: str = ""
