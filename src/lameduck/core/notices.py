"""What a notice (a Security Event Token, RFC 8417) says, once its signature has been checked."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.evidence import scopes
from lameduck.core.responses import tokens
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import MINUTE, micros

TYPE = "secevent+jwt"
LARGEST_NOTICE = 64 * 1024
DOWNGRADE = "urn:lameduck:event-type:capability-downgrade"
_CAEP = "https://schemas.openid.net/secevent/caep/event-type/"
# A notice dated ahead would outrank every honest one until then.
_CLOCK_SKEW = 5 * MINUTE
_MOST_NAMES = 100
_SERIALS = ("x509_serial", "fido2_aaguid", "friendly_name")

Action = Literal["revoke", "retire", "limit", "restore"]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=200)]


class Rejected(ValueError):
    """A notice was not accepted. `err` is the code that RFC 8935 gives the reason."""

    def __init__(self, err: str, description: str) -> None:
        super().__init__(description)
        self.err = err


class Issuer(msgspec.Struct, frozen=True):
    """An authority whose notices count, and the capabilities that it may speak for."""

    issuer: Name
    keys: Annotated[str, msgspec.Meta(min_length=1)]
    capabilities: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1)]
    callers: dict[str, Name] = {}
    scopes: dict[str, tuple[Name, ...]] = {}

    def __post_init__(self) -> None:
        _check_names(self.capabilities)
        for name in self.scopes:
            if not self.speaks_for(name):
                raise ValueError(f"{name!r} is in scopes but not in capabilities")

    def speaks_for(self, capability: str) -> bool:
        return not set(scopes(capability)).isdisjoint(self.capabilities)


class Downgrade(msgspec.Struct, frozen=True, omit_defaults=True):
    """The event of a notice in advance. Times are seconds since 1970."""

    action: Action
    capabilities: Annotated[tuple[Name, ...], msgspec.Meta(min_length=1, max_length=_MOST_NAMES)]
    event_timestamp: float | None = None
    effective_at: float | None = None
    successor: str | None = None
    calls: int | None = None
    per: float | None = None
    reason: str | None = None

    def __post_init__(self) -> None:
        _check_names(self.capabilities)
        if (self.action == "limit") != (self.calls is not None and self.per is not None):
            raise ValueError("A limit, and only a limit, has both calls and per")
        if self.effective_at is not None and self.action in ("limit", "restore"):
            raise ValueError(f"A notice to {self.action} takes effect at once, so it has no time")


class Amendment(NamedTuple):
    """One matter settled for one capability and caller. A later change to it replaces this one."""

    capability: str
    caller: str
    source: str
    at: int
    standing: Standing | None
    """None lifts what was imposed."""
    credential: str = ""
    """Which of the caller's credentials was made or revoked, if the notice says."""

    @property
    def rank(self) -> int:
        """Its place in time. Of a loss and its lifting at one instant, the loss stands."""
        return 2 * self.at + (self.standing is not None)

    @staticmethod
    def is_a_loss(rank: int) -> bool:
        return rank % 2 == 1


def changes(claims: Mapping[str, Any], issuer: Issuer, audience: str, now: int) -> list[Amendment]:
    """Everything that a verified notice changes. An event of no concern here changes nothing."""
    named = claims.get("aud")
    if audience not in (named if isinstance(named, list) else [named]):
        raise Rejected("invalid_audience", "The notice is addressed to someone else.")
    events = claims.get("events")
    try:
        if "sub" in claims or "exp" in claims:
            raise ValueError("It has sub or exp, which mark an access token or an ID token")
        checks.name(claims.get("jti", ""), "Its jti")
        if not (isinstance(events, dict) and events):
            raise ValueError("It has no events")
        issued = _time(claims.get("iat"), "iat", now)
        found: list[Amendment] = []
        for kind, event in events.items():
            if not isinstance(event, dict):
                raise ValueError("An event is not an object")
            if effects := list(_effects(kind, event, issuer, issued)):
                stamp = event.get("event_timestamp")
                at = micros(issued if stamp is None else _time(stamp, "event_timestamp", now))
                subject = claims.get("sub_id", event.get("subject"))
                callers = _callers(subject, issuer, kind)
                credential = next((str(event[key]) for key in _SERIALS if event.get(key)), "")[:100]
                found += [
                    Amendment(capability, caller, _source(issuer, topic), at, standing, credential)
                    for caller in callers
                    for capability, topic, standing in effects
                ]
    except Rejected:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise Rejected("invalid_request", f"The notice is malformed. {error}.") from None
    return found


Effect = tuple[str, str, Standing | None]


def _effects(
    kind: str, event: dict[str, Any], issuer: Issuer, issued: datetime
) -> Iterator[Effect]:
    def every(topic: str, reason: str | None) -> Iterator[Effect]:
        for capability in issuer.capabilities:
            yield capability, topic, _loss(issuer, topic, Code.CREDENTIAL_EXPIRED, reason)

    if kind == DOWNGRADE:
        yield from _announced(msgspec.convert(event, Downgrade), issuer, issued)
    elif kind == f"{_CAEP}session-revoked":
        yield from every("session", "The session was revoked")
    elif kind == f"{_CAEP}session-established":
        yield from every("session", None)
    elif kind == f"{_CAEP}credential-change":
        # A new phone does not bring back a revoked certificate, so each type is its own matter.
        topic = f"credential:{str(event.get('credential_type'))[:40]}"
        if event.get("change_type") in ("revoke", "delete"):
            yield from every(topic, "The credential was revoked")
        elif event.get("change_type") == "create":
            yield from every(topic, None)
    elif kind == f"{_CAEP}token-claims-change" and isinstance(event.get("claims"), dict):
        yield from _narrowed(tokens.scopes_in(event["claims"]), issuer)


def _announced(event: Downgrade, issuer: Issuer, issued: datetime) -> Iterator[Effect]:
    effects: dict[str, Standing | None] = {"access": None, "limit": None}
    if event.action == "limit":
        source = _source(issuer, "limit")
        limit = Standing(limit=event.calls, per=event.per, reason=event.reason, source=source)
        effects = {"limit": limit}
    elif event.action != "restore":
        at = None if event.effective_at is None else _time(event.effective_at, "effective_at")
        loss = Standing(
            granted=at is not None and at > issued,
            loss=Code.DENIED if event.action == "revoke" else Code.TOOL_RETIRED,
            deadline=at if at and at > issued else None,
            successor=event.successor,
            reason=event.reason,
            source=_source(issuer, "access"),
        )
        effects = {"access": loss}
    for capability in event.capabilities:
        if not issuer.speaks_for(capability):
            raise Rejected("access_denied", f"This issuer may not speak for {capability!r}.")
        for topic, standing in effects.items():
            yield capability, topic, standing


def _narrowed(held: set[str] | None, issuer: Issuer) -> Iterator[Effect]:
    """Unless the settings say otherwise, a capability needs the scope of the same name."""
    needs = {name: (name,) for name in issuer.capabilities if not name.endswith(EVERY)}
    for capability, needed in (needs | issuer.scopes).items() if held is not None else ():
        missing = ", ".join(sorted(set(needed).difference(held or ())))
        reason = f"The token lost the scope {missing}" if missing else None
        yield capability, "scope", _loss(issuer, "scope", Code.DENIED, reason)


def _loss(issuer: Issuer, topic: str, code: Code, reason: str | None) -> Standing | None:
    if reason is None:
        return None
    return Standing(granted=False, loss=code, reason=reason, source=_source(issuer, topic))


def _source(issuer: Issuer, topic: str) -> str:
    return checks.name(f"{Source.NOTICE}:{issuer.issuer} {topic}", "Its credential_type")


def _callers(subject: object, issuer: Issuer, kind: str) -> list[str]:
    if isinstance(subject, dict) and kind == f"{_CAEP}session-revoked":
        # The user's other sessions, and those on other devices, go on.
        subject = subject.get("session") or subject.get("device") or subject
    may_be_everyone = kind == DOWNGRADE
    # An identity provider's users may choose their own names, and one may choose "*".
    named = (name for name in _identifiers(subject) if may_be_everyone or name != EVERY)
    names = list(dict.fromkeys(issuer.callers.get(name, name) for name in named))
    if not 0 < len(names) <= _MOST_NAMES:
        raise ValueError(f"Its sub_id must name from 1 to {_MOST_NAMES} subjects")
    return [checks.name(name, "Its subject") for name in names]


def _identifiers(subject: object) -> Iterator[str]:
    """The names in a subject (RFC 9493), also in the older forms that providers still send."""
    if not isinstance(subject, dict):
        return
    for key in ("email", "sub", "id", "uri", "url", "phone_number", "jti", "assertion_id"):
        if isinstance(subject.get(key), str):
            yield subject[key]
    # The members of a complex subject narrow each other: one user of a tenant is not the tenant.
    members = [subject[key] for key in ("session", "device", "user") if key in subject]
    wider = ("application", "group", "org_unit", "tenant")
    members = members or [subject[key] for key in wider if key in subject][:1]
    aliases = subject.get("identifiers")
    for member in members + (aliases if isinstance(aliases, list) else []):
        yield from _identifiers(member)


def _time(claim: object, name: str, now: int | None = None) -> datetime:
    when = tokens.instant(claim)
    if when is None:
        raise ValueError(f"Its {name} is not a time")
    if now is not None and micros(when) > now + _CLOCK_SKEW:
        raise ValueError(f"Its {name} is in the future. Check both clocks")
    return when


def _check_names(capabilities: Sequence[str]) -> None:
    for name in capabilities:
        if EVERY in checks.name(name, "A capability").removesuffix("/*") and name != EVERY:
            raise ValueError(f"{name!r} matches nothing. Write a whole name, 'server/*' or '*'")
