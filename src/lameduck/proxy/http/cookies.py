"""A sign-in cookie that the server replaces goes on naming the same caller."""

from collections.abc import Iterable
from contextlib import suppress

from multidict import CIMultiDict, MultiMapping

from lameduck.effects.awaiting import drive
from lameduck.errors import StoreError
from lameduck.proxy import caller_signs as signs
from lameduck.proxy.http.identity import is_sign_in
from lameduck.runs.proxied.renewals import Renewals

_NO_CLIENT_SENDS = "replaced=\0"
_SHORTEST = 20
"""Many may share a shorter value, such as ``guest``, and so it says nothing of the next."""


class SignInCookies:
    """Those of one request."""

    def __init__(self, renewals: Renewals, headers: MultiMapping[str]) -> None:
        self._renewals, self._headers = renewals, headers
        self._sent = _sign_ins(";".join(headers.getall("Cookie", ())).split(";"))

    async def steady_headers(self) -> MultiMapping[str]:
        """With what stands for each cookie that has replaced another, to tell the caller by."""
        headers = list(self._headers.items())
        for cookie in self._sent.values():
            with suppress(StoreError):
                if first := await drive(self._renewals.first_cookie(cookie)):
                    steady = f"{cookie.partition('=')[0]}={first}; {_NO_CLIENT_SENDS}"
                    headers = [(name, value.replace(cookie, steady)) for name, value in headers]
        return CIMultiDict(headers)

    async def answered(self, headers: MultiMapping[str]) -> None:
        """Before the client has the answer, since its next request may go to another replica."""
        given = _sign_ins(one.partition(";")[0] for one in headers.getall("Set-Cookie", ()))
        for name, new in given.items():
            if (old := self._sent.get(name, new)) != new:
                with suppress(StoreError):
                    await drive(self._renewals.replace_cookie(old, new))


def _sign_ins(cookies: Iterable[str]) -> dict[str, str]:
    found = {}
    for cookie in map(str.strip, cookies):
        name, _, value = cookie.partition("=")
        signs_in = is_sign_in(f"cookie {name}") and not signs.NOT_A_SIGN_IN.match(cookie)
        if signs_in and len(value) >= _SHORTEST:
            found[name] = cookie
    return found
