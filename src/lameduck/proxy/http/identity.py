"""What a request says of who calls. No I/O: `callers` decides whom to believe."""

import re
from collections.abc import Collection, Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

from lameduck.core.secrets.names import secrecy, secrecy_in_format_1
from lameduck.core.secrets.shapes import basic_pair, is_guessable
from lameduck.core.secrets.texts import claims
from lameduck.wire.http.headers import SESSION

Pairs = list[tuple[str, str]]

_OF_ONE_REQUEST = re.compile(
    r"^(?:accept|content|sec|if|cache|mcp-param|access-control|x-stainless|x-envoy|x-b3|x-datadog"
    r"|x-forwarded-(?:for|host|port|proto|scheme|server|prefix|ssl|uri|method)|cloudfront"
    r"|cf-(?!access|client-cert)|x-azure|x-amz-cf|x-vercel|x-arr|fly)(?:-|$)"
    r"|^mcp-(?:session-id|protocol-version|method|name)$"
    r"|^(?:host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|pragma|priority"
    r"|origin|referer|via|forwarded|date|dnt|baggage|b3|newrelic|last-event-id|cdn-loop|dpop)$"
    r"|trace|span|correlation|request-?(?:id|start|context)|invocation|idempoten|nonce|timestamp"
    r"|-date$|retry|attempt|timeout|deadline|[cx]srf|signature|digest|-ip$|user-agent|version$"
    r"|^proxy-"
)
_NAMES_SOMEONE = re.compile(
    r"user|e?mail|login|subject|principal|identity|tenant|(?<![a-z])org|account|customer|consumer"
    r"|workspace|project|team|client-?(?:id|cert|dn)|behalf|imperson|assertion|oidc|ssl-client"
)
_NOT_A_SIGN_IN = re.compile(
    r"(?i)AWS(?:ALB|ELB)|GCLB|ARRAffinity|ApplicationGateway|INGRESSCOOKIE|SERVERID|BIGip|route="
    r"|__cf|_cfuvid|_g(?:a|id|at)[_=]"
)


class Identity(NamedTuple):
    """Digests of what a request says."""

    credential: str
    """Of all that may say who calls, or "" if nothing does."""
    subject: str | None
    """What a renewed JWT has in common with this one."""
    session: str | None
    """Of the MCP session that it continues."""
    kin: str | None
    """Shared by callers who may be the same, though nothing shows it. Their holds count for all."""
    former: str
    """What a format 1 store called this caller."""
    keyless: str | None = None
    """Of all but its credentials, if those could be guessed. The others must then be keyed."""


def identify(
    headers: Mapping[str, str], query: Mapping[str, str], named: Collection[str] = ()
) -> Identity:
    """``named`` holds the headers that an operator says identify callers, in lower case."""
    sent = [(name.lower(), value) for name, value in headers.items()]
    unclear: Pairs
    if chosen := [pair for pair in sent if pair[0] in named]:
        tokens = [pair for pair in chosen if _subject(pair[1])]
        names, unclear = [pair for pair in chosen if pair not in tokens], []
    else:
        tokens, names, unclear = _sorted_out(sent, query)
    subjects = [(name, _subject(value)) for name, value in tokens if _subject(value)]
    renewed = [(name, _subject(value) or value) for name, value in tokens]
    session = headers.get(SESSION) if tokens else None
    return Identity(
        credential=_digest([*tokens, *names, *unclear]),
        subject=_digest([*renewed, *names, *unclear]) if subjects else None,
        session=_digest([("", session), *subjects, *names, *unclear]) if session else None,
        kin=_digest([("", "kin"), *renewed, *names]) if subjects or unclear else None,
        former=_in_format_1(sent, query),
        keyless=_keyless(tokens, names),
    )


def _keyless(tokens: Pairs, names: Pairs) -> str | None:
    if not tokens or not all(is_guessable(value) for _, value in tokens):
        return None
    users = [(name, _user(value)) for name, value in tokens]
    return _digest([("", "keyless"), *users, *names])


def _user(value: str) -> str:
    user, password = basic_pair(value.rpartition(" ")[2])
    return user if password else ""


def _sorted_out(sent: Pairs, query: Mapping[str, str]) -> tuple[Pairs, Pairs, Pairs]:
    """Credentials, names of a user or tenant, and what may or may not say who calls."""
    tokens: Pairs = []
    names: Pairs = []
    unknown: Pairs = []
    unclear: Pairs = []
    cookies: Pairs = []
    for name, value in sent:
        if name == "cookie":
            kept = [one for one in value.split(";") if not _NOT_A_SIGN_IN.match(one.strip())]
            cookies += [(name, ";".join(kept).strip())] if kept else []
        elif _OF_ONE_REQUEST.search(name):
            continue
        elif secrecy(name) or _subject(value):
            tokens.append((name, value))
        else:
            (names if _NAMES_SOMEONE.search(name) else unknown).append((name, value))
    for name, value in query.items():
        if secrecy(name) or name == "key":
            tokens.append((name, value))
        elif not _OF_ONE_REQUEST.search(name.lower().replace("_", "-")):
            (names if _NAMES_SOMEONE.search(name.lower()) else unclear).append((name, value))
    # A credential shows that two requests are one caller's, whatever else a gateway adds to them.
    if tokens:
        return tokens, names, unclear
    return cookies, names, unclear + unknown


def _subject(value: str) -> str:
    said = claims(value.rpartition(" ")[2])
    return ascii((said["iss"], said["sub"])) if said.get("iss") and said.get("sub") else ""


def _in_format_1(sent: Pairs, query: Mapping[str, str]) -> str:
    shown = [
        (name, value)
        for name, value in sent
        if secrecy_in_format_1(name) and not name.startswith(("mcp-", "proxy-"))
    ]
    shown = [pair for pair in shown if pair[0] != "cookie"] or shown
    return _digest([*shown, *query.items()])


def _digest(pairs: Iterable[tuple[str, str]]) -> str:
    shown = sorted(pairs)
    return sha256(ascii(shown).encode()).hexdigest()[:24] if shown else ""
