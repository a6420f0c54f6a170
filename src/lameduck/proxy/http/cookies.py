"""A sign-in cookie that the server replaces goes on naming the same caller, until a sign-in."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from multidict import CIMultiDict, MultiMapping

from lameduck.core.mcp import names
from lameduck.core.mcp.answers import Json, member
from lameduck.core.secrets.texts import claims
from lameduck.effects.awaiting import drive
from lameduck.errors import StoreError
from lameduck.proxy import caller_signs as signs
from lameduck.proxy.http.identity import Identity, identify, is_sign_in
from lameduck.runs.proxied.renewals import CookieLine, Renewals

_NO_CLIENT_SENDS = "replaced=\0"
_SHORTEST = 20
"""Many may share a shorter value, such as ``guest``, and so it says nothing of the next."""


class SignInCookies:
    """Those of one request."""

    def __init__(self, renewals: Renewals, headers: MultiMapping[str]) -> None:
        self._renewals, self._headers = renewals, headers
        self._sent = _sign_ins(";".join(headers.getall("Cookie", ())).split(";"))

    async def identify(self, query: Mapping[str, str], named: Collection[str]) -> Identity:
        """A cookie that has replaced another counts as the first of its line."""
        lines = {}
        for name, cookie in self._sent.items():
            with suppress(StoreError):
                if line := await drive(self._renewals.cookie_line(cookie)):
                    lines[name] = line
        sign_ins = [(f"cookie {name}", it.sign_in) for name, it in lines.items() if it.sign_in]
        who = identify(self._steady_headers(lines), query, named, sign_ins)
        if who.beside or len(lines) == len(self._sent):
            return who
        # Its holds must also count for the cookies that are yet to replace it.
        to_be = {name: self._renewals.line_from(cookie) for name, cookie in self._sent.items()}
        return who._replace(kin=identify(self._steady_headers(to_be | lines), query, named).kin)

    def _steady_headers(self, lines: Mapping[str, CookieLine]) -> MultiMapping[str]:
        headers = list(self._headers.items())
        for called, line in lines.items():
            steady = f"{called}={line.first}; {_NO_CLIENT_SENDS}"
            headers = [(name, text.replace(self._sent[called], steady)) for name, text in headers]
        return CIMultiDict(headers)

    async def answered(self, request: Json, headers: MultiMapping[str]) -> None:
        """Before the client has the answer, since its next request may go to another replica."""
        given = _sign_ins(one.partition(";")[0] for one in headers.getall("Set-Cookie", ()))
        for name, new in given.items():
            if (old := self._sent.get(name, new)) != new:
                signs_in = _subject(old) != _subject(new) or _may_change_the_user(request)
                with suppress(StoreError):
                    await drive(self._renewals.replace_cookie(old, new, signs_in=signs_in))


def _subject(cookie: str) -> object:
    """A JWT that only its own server reads may name no issuer."""
    value = cookie.partition("=")[2]
    return signs.subject(value) or claims(value).get("sub")


def _may_change_the_user(request: Json) -> bool:
    call = member(request, "params") if request.get("method") == "tools/call" else {}
    return names.may_change_the_user(names.words_of(call), member(call, "arguments"))


def _sign_ins(cookies: Iterable[str]) -> dict[str, str]:
    found = {}
    for cookie in map(str.strip, cookies):
        name, _, value = cookie.partition("=")
        signs_in = is_sign_in(f"cookie {name}") and not signs.NOT_A_SIGN_IN.match(cookie)
        if signs_in and len(value) >= _SHORTEST:
            found[name] = cookie
    return found
