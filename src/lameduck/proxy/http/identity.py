"""What a request says of who calls. No I/O: `recognition` decides whom to believe."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple

from lameduck.core.secrets.names import secrecy, secrecy_in_format_1
from lameduck.core.secrets.shapes import basic_pair, is_guessable
from lameduck.proxy import caller_signs as signs
from lameduck.wire.http.headers import SESSION

Pairs = list[tuple[str, str]]

_SIGNS_IN = re.compile(r"(?i)sess|sid|auth|token|jwt|login|logged|user|cookies")
_OF_A_MACHINE = re.compile(r"\d|\S{16}")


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
    beside: Sequence[tuple[str, str]] = ()
    """The cookies and unknown headers that came with a token. They tell it from its relatives."""


def identify(
    headers: Mapping[str, str],
    query: Mapping[str, str],
    named: Collection[str] = (),
    sign_ins: Sequence[tuple[str, str]] = (),
) -> Identity:
    """``named`` holds the headers that an operator says identify callers, in lower case.

    ``sign_ins`` tell apart those whose cookies began alike.
    """
    sent = [(name.lower(), value) for name, value in headers.items()]
    unclear: Pairs = []
    beside: Pairs = []
    if chosen := [pair for pair in sent if pair[0] in named]:
        tokens = [pair for pair in chosen if signs.subject(pair[1])]
        names = [pair for pair in chosen if pair not in tokens]
    else:
        tokens, names, unclear, beside = _sorted_out(sent, query)
        (unclear if "cookie" in dict(tokens) else beside).extend(sign_ins)
    has_kin = bool(unclear) or "cookie" in dict(tokens)
    subjects = [(name, signs.subject(value)) for name, value in tokens if signs.subject(value)]
    renewed = [(name, signs.subject(value) or value) for name, value in tokens]
    session = headers.get(SESSION) if tokens else None
    return Identity(
        credential=_digest([*tokens, *names, *unclear]),
        subject=_digest([*renewed, *names, *unclear]) if subjects else None,
        session=_digest([("", session), *subjects, *names, *unclear]) if session else None,
        kin=_digest([("", "kin"), *renewed, *names]) if subjects or has_kin else None,
        former=_in_format_1(sent, query),
        keyless=_keyless(tokens, names),
        beside=beside,
    )


def account_of(beside: Sequence[tuple[str, str]]) -> tuple[str, str | None]:
    """Their digest, and if a sign-in among them could be guessed, one of their names alone."""
    is_weak = any(is_sign_in(name) and is_guessable(value) for name, value in beside)
    return _digest(beside), _digest((name, "") for name, _ in beside) if is_weak else None


def may_be_of_one_request(name: str, value: str) -> bool:
    """Ids, counts and times have digits or are long, whatever they are called."""
    names_someone = is_sign_in(name) or signs.NAMES_SOMEONE.search(name.lower())
    return bool(_OF_A_MACHINE.search(value)) and not names_someone


def is_sign_in(name: str) -> bool:
    kind, _, cookie = name.partition(" ")
    return bool(_SIGNS_IN.search(cookie) or secrecy(cookie or kind.removeprefix("x-")))


def _keyless(tokens: Pairs, names: Pairs) -> str | None:
    if not tokens or not all(is_guessable(value) for _, value in tokens):
        return None
    users = [(name, _user(value)) for name, value in tokens]
    return _digest([("", "keyless"), *users, *names])


def _user(value: str) -> str:
    user, password = basic_pair(value.rpartition(" ")[2])
    return user if password else ""


def _sorted_out(sent: Pairs, query: Mapping[str, str]) -> tuple[Pairs, Pairs, Pairs, Pairs]:
    """Credentials, names of a user or tenant, what may say who calls, and `Identity.beside`."""
    tokens: Pairs = []
    names: Pairs = []
    unknown: Pairs = []
    unclear: Pairs = []
    cookies: Pairs = []
    for name, value in sent:
        if name == "cookie":
            kept = [one for one in value.split(";") if not signs.NOT_A_SIGN_IN.match(one.strip())]
            cookies += [(name, ";".join(kept).strip())] if kept else []
        elif signs.OF_ONE_REQUEST.search(name):
            continue
        elif secrecy(name) or signs.subject(value):
            tokens.append((name, value))
        else:
            (names if signs.NAMES_SOMEONE.search(name) else unknown).append((name, value))
    for name, value in query.items():
        if secrecy(name) or name == "key":
            tokens.append((name, value))
        elif not signs.OF_ONE_REQUEST.search(name.lower().replace("_", "-")):
            (names if signs.NAMES_SOMEONE.search(name.lower()) else unclear).append((name, value))
    if tokens:
        return tokens, names, unclear, [*unknown, *_one_by_one(cookies)]
    return cookies, names, unclear + unknown, []


def _one_by_one(cookies: Pairs) -> Pairs:
    each = (one.strip().partition("=") for _, header in cookies for one in header.split(";"))
    return [
        (f"cookie {name}", signs.subject(value) or value)
        for name, _, value in each
        if name and not (signs.OF_THE_WAY.search(name) or signs.OF_ONE_REQUEST.search(name.lower()))
    ]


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
