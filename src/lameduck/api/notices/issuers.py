"""Checks that a notice was signed by a configured issuer."""

import json
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from joserfc import jwk, jws
from joserfc.errors import JoseError

from lameduck.api.fetch import check_url, fetch
from lameduck.core.notices import LARGEST_NOTICE, TYPE, Issuer, Rejected
from lameduck.errors import SettingsError

KEYS_LAST = 600.0
"""Seconds for which keys from a URL are trusted."""
KEYS_REST = 10.0
"""Seconds between two fetches, so that bad notices cannot make the receiver pester an issuer."""
_UNUSABLE = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)


class _Registry(jws.JWSRegistry):
    max_header_length = 16 * 1024  # it may carry a chain of certificates

    def get_alg(self, name: str) -> Any:
        # The older name of the same signature (RFC 9864).
        return super().get_alg("Ed25519" if name == "EdDSA" else name)


_REGISTRY = _Registry(algorithms=["Ed25519", "RS256", "ES256"], strict_check_header=False)


class Verified(NamedTuple):
    issuer: Issuer
    claims: dict[str, Any]
    key: dict[str, Any]


class Issuers:
    def __init__(self, issuers: Iterable[Issuer]) -> None:
        self._known = {issuer.issuer: (issuer, _Keys(issuer.keys)) for issuer in issuers}

    def verify(self, notice: bytes) -> Verified:
        if len(notice) > LARGEST_NOTICE:
            raise Rejected("invalid_request", f"A notice is at most {LARGEST_NOTICE} bytes.")
        try:
            signed = jws.extract_compact(notice, registry=_REGISTRY)
            claims = json.loads(signed.payload)
            named = self._known.get(claims["iss"])
            kind = signed.headers().get("typ", "").lower().removeprefix("application/")
        except _UNUSABLE:
            raise Rejected("invalid_request", "This is not a signed JWT with an iss.") from None
        if kind != TYPE:
            raise Rejected("invalid_request", f"The header's typ must be {TYPE}.")
        if named is None:
            raise Rejected("invalid_issuer", "The issuer is not one that this receiver trusts.")
        issuer, keys = named
        # A second look, for an issuer that has just changed its key.
        for older_than in (KEYS_LAST, KEYS_REST):
            for key in keys.current(older_than):
                if _is_signed_by(signed, key):
                    return Verified(issuer, claims, dict(key.as_dict(private=False)))
        raise Rejected("invalid_key", "None of the issuer's keys made this signature.")


def _is_signed_by(signed: jws.CompactSignature, key: jwk.Key) -> bool:
    try:
        return jws.validate_compact(signed, key, registry=_REGISTRY)
    except _UNUSABLE:
        return False


class _Keys:
    """An issuer's public keys, in a JWKS file or at a URL."""

    def __init__(self, place: str) -> None:
        self._place, self._remote = place, "://" in place
        self._lock = threading.Lock()
        self._keys: list[jwk.Key] = []
        self._tried = self._fetched = -float("inf")
        try:
            check_url(place, private=True) if self._remote else self.current(0)
        except (OSError, ValueError) as error:
            raise SettingsError(f"An issuer's keys cannot be used. {error}") from None

    def current(self, older_than: float) -> list[jwk.Key]:
        """Raises OSError if they cannot be had, which is no fault of the notice."""
        if not self._remote:
            return self._parse(Path(self._place).read_bytes())
        with self._lock:
            if time.monotonic() - self._fetched > older_than:
                if time.monotonic() - self._tried < KEYS_REST:
                    raise ConnectionError(f"{self._place} failed a moment ago.")
                self._tried = time.monotonic()
                self._keys = self._parse(fetch(self._place, {"Accept": "application/json"}).body)
                self._fetched = self._tried
            return self._keys

    def _parse(self, text: bytes) -> list[jwk.Key]:
        try:
            entries = list(json.loads(text)["keys"])
        except _UNUSABLE:
            entries = []
        keys = [key for key in map(_usable, entries) if key]
        if not keys:
            raise OSError(f"{self._place} is not a JWKS with a public signing key in it.")
        return keys


def _usable(entry: Any) -> jwk.Key | None:
    try:
        weak = entry["kty"] == "oct" or (entry["kty"] == "RSA" and len(entry["n"]) < 342)
        return None if weak else jwk.import_key(entry)  # 342 characters hold 2,048 bits
    except _UNUSABLE:
        return None
