"""Who may see the console, and whose forms it takes."""

import secrets
from hmac import compare_digest

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lameduck.web.console.rendering import render

_COOKIE = "lameduck"
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Door:
    """Swaps the token in a URL for a cookie, and lets only that cookie in.

    Browsers send a cookie to every port of its host. So the pages, and the cookie with them, live
    under a random path, which no other server on this machine knows and no other console shares.
    """

    def __init__(self, app: ASGIApp, root: str, host: str) -> None:
        self.token = secrets.token_urlsafe(32)
        self._app, self._root, self._hosts = app, root, {*_LOOPBACK, host.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._answer(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, with_headers)

    def _answer(self, request: Request) -> Response | None:
        host, path = request.headers.get("host", "").lower(), request.scope["path"]
        name, _, port = host.rpartition(":")
        # Any port will do, since a tunnel changes it. Another name is a site that was rebound here.
        if (name if port.isdecimal() else host) not in self._hosts:
            return _refusal(403, "Wrong address", "Use the address that lameduck serve printed.")
        if path.startswith("/static/"):
            return None
        if request.method == "GET" and self._is_token(request.query_params.get("token")):
            welcome = RedirectResponse(self._root, 303, {"Referrer-Policy": "no-referrer"})
            welcome.set_cookie(_COOKIE, self.token, path=self._root, httponly=True)
            return welcome
        if not self._is_token(request.cookies.get(_COOKIE)):
            advice = "Open the link that lameduck serve printed. Each start makes a new one."
            return _refusal(401, "This console is locked", advice)
        if request.method not in ("GET", "HEAD") and not _is_own(request, host):
            return _refusal(403, "Nothing was changed", "That form came from another site.")
        return None

    def _is_token(self, given: str | None) -> bool:
        return compare_digest((given or "").encode(errors="replace"), self.token.encode())


def _is_own(request: Request, host: str) -> bool:
    """A browser always says where a form came from. What says nothing is not a browser."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    return site in (None, "same-origin") and origin in (None, f"http://{host}", f"https://{host}")


def _refusal(status: int, title: str, advice: str) -> Response:
    return render("locked", {"title": title, "advice": advice}, status)
