"""Ready probes, to pass to `Guard.watch`. One that cannot tell raises, and shows no loss."""

import base64
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote_plus, urlencode

from lameduck.api.fetch import check_url, fetch
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.responses import Kind, Rule, read_response, standing_of
from lameduck.core.responses.tokens import claims_of, instant, standing_of_token
from lameduck.core.standing import Source, Standing

if TYPE_CHECKING:
    from lameduck.api import settings_file

Secret = str | Callable[[], str]
Probe = Callable[[], Standing]


def jwt_probe(token: Secret, *, renews: bool, scopes: Collection[str] = ()) -> Probe:
    """Reads a JWT's expiry and scopes, with no request and no check of its signature.

    `token` is the token, or a function that returns the current one. Unless it `renews`, its
    expiry is a deadline. `scopes` are those that the capability needs.
    """
    needed = _checked(token, scopes, renews)

    def probe() -> Standing:
        from joserfc.errors import JoseError
        from joserfc.jws import JWSRegistry, extract_compact

        registry = JWSRegistry()
        registry.max_header_length = 16 * 1024  # it may carry a chain of certificates
        try:
            claims = _object(extract_compact(_reveal(token).encode(), registry=registry).payload)
        except (JoseError, ValueError, TypeError):
            claims = None
        if claims is None:
            raise ValueError("The token is not a JWT. Use introspection for an opaque token")
        return standing_of_token(claims, needed, renews)

    return probe


def fixed_token_probe(headers: Iterable[str]) -> Probe:
    """The expiry of the first JWT among header values that cannot be renewed.

    With none it reports no expiry, which replaces that of an earlier token.
    """
    for value in headers:
        if expires := instant((claims_of(value) or {}).get("exp")):
            return partial(Standing, credential_expires=expires)
    return Standing


def introspection_probe(
    url: str,
    token: Secret,
    *,
    renews: bool,
    scopes: Collection[str] = (),
    client: tuple[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Probe:
    """Asks the authorization server about a token (RFC 7662), and so sees a revocation.

    The prober signs in with `client=(id, secret)` or with `headers`. The rest is as in `jwt_probe`.
    """
    needed = _checked(token, scopes, renews)
    check_url(url, private=True)
    sent = {"Accept": "application/json", **(headers or {})}
    if client:
        pair = ":".join(map(quote_plus, client))
        sent["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"

    def probe() -> Standing:
        form = urlencode({"token": _reveal(token), "token_type_hint": "access_token"})
        answer = fetch(url, sent, form.encode())
        if answer.status != 200:
            about = " That is about the prober's own credential" * (answer.status in (401, 403))
            raise ConnectionError(f"Introspection answered HTTP {answer.status}.{about}")
        claims = _object(answer.body)
        if claims is None or not isinstance(claims.get("active"), bool):
            raise ValueError("Introspection did not say whether the token is active")
        if not claims["active"]:
            reason = "The authorization server says that the token is not active"
            return Standing(granted=False, loss=Code.CREDENTIAL_EXPIRED, reason=reason)
        return standing_of_token(claims, needed, renews)

    return probe


def url_probe(
    url: str,
    *,
    headers: Mapping[str, str] | Callable[[], Mapping[str, str]] | None = None,
    rules: Iterable[Rule] = (),
) -> Probe:
    """GETs a URL that stands for the capability, and reads the answer as `read_response` does."""
    check_url(url)
    rules = tuple(rules)

    def probe() -> Standing:
        answer = fetch(url, headers() if callable(headers) else headers or {})
        now = datetime.now(UTC)
        reading = read_response(*answer, now=now, rules=rules)
        # A redirect is as likely to lead to a sign-in page as to the thing itself.
        if reading.kind in (Kind.TRANSIENT, Kind.CALLER_ERROR) or 300 <= answer.status < 400:
            raise ConnectionError(f"The URL answered HTTP {answer.status}")
        return standing_of(reading, now, Source.PROBE)

    return probe


def from_settings(entry: "settings_file.Probe", rules: Iterable[Rule] = ()) -> Probe:
    """The probe that one `[[probes]]` entry describes."""
    from lameduck.api.settings_file import IntrospectionProbe, JwtProbe, UrlProbe, expand
    from lameduck.errors import SettingsError

    try:
        if isinstance(entry, JwtProbe):
            return jwt_probe(expand(entry.token), renews=entry.renews, scopes=entry.scopes)
        assert isinstance(entry, UrlProbe | IntrospectionProbe)
        headers = {name: expand(value) for name, value in entry.headers.items()}
        if isinstance(entry, UrlProbe):
            return url_probe(expand(entry.url), headers=headers, rules=rules)
        client = entry.client_id and (expand(entry.client_id), expand(entry.client_secret or ""))
        return introspection_probe(
            expand(entry.url),
            expand(entry.token),
            renews=entry.renews,
            scopes=entry.scopes,
            client=client or None,
            headers=headers,
        )
    except ValueError as error:
        raise SettingsError(f"The probe of {entry.capability}: {error}") from None


def _checked(token: Secret, scopes: Collection[str], renews: bool) -> frozenset[str]:
    checks.flag(renews, "renews")
    if not (isinstance(token, str) or callable(token)):
        raise TypeError(f"token must be text or a function, not {type(token).__name__}")
    if isinstance(scopes, str):
        raise TypeError(f"scopes must be a set of scopes, such as {{{scopes!r}}}")
    return frozenset(scopes)


def _reveal(token: Secret) -> str:
    return (token() if callable(token) else token).strip().removeprefix("Bearer ")


def _object(text: bytes) -> dict[str, Any] | None:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
