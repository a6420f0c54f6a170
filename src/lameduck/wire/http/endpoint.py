"""Requests to the server's URL."""

import ipaddress
import re
import urllib.request
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from lameduck.core.masks import secrecy
from lameduck.core.mcp.answers import member
from lameduck.core.responses import Reading, Rule, read_response
from lameduck.wire import frames
from lameduck.wire.frames import Frame, RequestId
from lameduck.wire.http import events
from lameduck.wire.login.bearer import Bearer
from lameduck.wire.upstream import Address, ServerError

_MAX_REDIRECTS = 5
# Under the five seconds after which common servers drop a connection: a write that meets such a
# drop would have an unknown outcome.
_KEEP_ALIVE = 4
_NO_SESSION = re.compile(
    rb"(?:no valid|invalid|unknown|expired|missing)\W(?:\w+\W){0,3}session"
    rb"|session(?:\W\w+){0,3}\W(?:not found|expired|terminated|invalid)|server not initialized",
    re.IGNORECASE,
)


class Answer:
    """A response: a whole `body`, or else a `stream` of events."""

    restarted = False
    """The command behind it was started again since its last call."""

    def __init__(
        self,
        status: int,
        headers: CIMultiDict[str] | CIMultiDictProxy[str],
        body: bytes = b"",
        stream: AsyncIterator[events.StreamEvent] | None = None,
        rules: Sequence[Rule] = (),
    ) -> None:
        self._rules = rules
        self.status = status
        self.headers = headers
        self.body = body
        self.stream = stream

    @classmethod
    def of(cls, frame: Frame, status: int = 200) -> "Answer":
        return cls(status, CIMultiDict({"Content-Type": "application/json"}), frame.data)

    @classmethod
    def error(cls, status: int, why: str, code: int = frames.INVALID_REQUEST) -> "Answer":
        return cls.of(frames.error(None, code, why), status)

    @classmethod
    def streaming(cls, stream: AsyncIterator[events.StreamEvent]) -> "Answer":
        headers = CIMultiDict({"Content-Type": events.MEDIA_TYPE, "Cache-Control": "no-cache"})
        return cls(200, headers, stream=stream)

    @property
    def challenges(self) -> bool:
        """It asks the client for another credential, which only the client can get."""
        return self.status == 401 or (self.status == 403 and "WWW-Authenticate" in self.headers)

    @property
    def forgot_session(self) -> bool:
        """The protocol says 404, but servers that follow the SDKs' examples answer 400."""
        if self.status != 400:
            return self.status == 404
        of_arguments = (
            member(frames.decode(self.body), "error").get("code") == frames.INVALID_PARAMS
        )
        return not of_arguments and bool(_NO_SESSION.search(self.body[:2000]))

    @property
    def reading(self) -> Reading:
        # What a successful result holds is the tool's own business, and never a signal.
        body = self.body if self.status >= 400 else b""
        return read_response(
            self.status, self.headers.items(), body, now=datetime.now(UTC), rules=self._rules
        )

    def failure(self) -> ServerError:
        """What this means for a request that it did not answer."""
        if self.status < 400:
            return ServerError("the server's response ended without an answer")
        reading = self.reading
        said = member(frames.decode(self.body), "error").get("message")
        why = f"the server answered {reading.reason}" + (f": {said!s:.300}" if said else "")
        return ServerError(why, sent=not reading.refused, reading=reading)

    async def messages(self) -> AsyncIterator[Frame]:
        if self.stream is None:
            for frame in frames_in(self.body):
                yield frame
        else:
            async for event in self.stream:
                for frame in frames_in(event.field(b"data")):
                    yield frame


def frames_in(data: bytes) -> list[Frame]:
    read = frames.read(data) if data else []
    return [read] if isinstance(read, Frame) else read if isinstance(read, list) else []


def answers(frame: Frame, request_id: RequestId | None) -> bool:
    message = frame.message
    return request_id is not None and "method" not in message and message.get("id") == request_id


class Endpoint:
    """Keeps connections, and nothing else that one caller could pass to another."""

    def __init__(self, address: Address, *, as_user: bool = False) -> None:
        """`as_user` sends the token from `lameduck login`, which a shared proxy must not lend."""
        try:
            self.url = URL(address.url)
            self.shown = str(self.url.origin())  # A path or a query may hold a key.
        except ValueError as error:
            raise ServerError(f"the server's URL is not valid: {error}") from error
        self.path = self.url.path
        self._own, self._rules = address.headers, address.rules
        has_own = "Authorization" in CIMultiDict(address.headers)
        self._bearer = Bearer(address) if as_user and not has_own else None
        self._proxy = _proxy_for(self.url)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=30),
        )

    async def close(self) -> None:
        await self._http.close()
        if self._bearer:
            await self._bearer.close()

    @asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], body: bytes = b"", at: URL | None = None
    ) -> AsyncIterator[Answer]:
        """`at` adds a query to the server's URL, or names another path at its origin."""
        url = self.url
        if at is not None:
            url = url.origin().join(at) if at.raw_path else url.extend_query(at.query)
        sending = CIMultiDict(headers)
        if at is None or not at.raw_path:
            sending.update(self._own)
        try:
            async with await self._signed_in(method, url, sending, body) as response:
                if response.content_type == events.MEDIA_TYPE and response.status < 300:
                    stream = events.events(response.content)
                    yield Answer(
                        response.status, response.headers, stream=stream, rules=self._rules
                    )
                else:
                    whole = await events.whole(response.content)
                    yield Answer(response.status, response.headers, whole, rules=self._rules)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "os_error", "no connection in time")
            raise ServerError(f"cannot reach {self.shown}: {cause}", sent=False) from error
        except aiohttp.ClientError as error:
            cause = getattr(error, "message", None) or error
            raise ServerError(f"the connection to {self.shown} broke: {cause}") from error

    async def _signed_in(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes
    ) -> aiohttp.ClientResponse:
        """A request that got a 401 had no effect, so it is sent again with a renewed token."""
        if not self._bearer:
            return await self._follow(method, url, headers, body)
        token = None
        for _ in range(2):
            if token := await self._bearer.token(rejected=token):
                headers["Authorization"] = f"Bearer {token}"
            response = await self._follow(method, url, headers, body)
            if response.status != 401 or not (token or self._wants_oauth(response)):
                return response
            response.release()
            if not token:
                break
        raise self._bearer.must_sign_in()

    def _wants_oauth(self, response: aiohttp.ClientResponse) -> bool:
        challenge = response.headers.get("WWW-Authenticate", "")
        return "bearer" in challenge.lower() and not any(map(secrecy, self._own))

    async def _follow(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes
    ) -> aiohttp.ClientResponse:
        """Passed on, a redirect would lead the client around the proxy. Followed to another
        origin, it would take the credential there."""
        for _ in range(_MAX_REDIRECTS):
            response = await self._http.request(
                method,
                url,
                headers=headers,
                data=body or None,
                allow_redirects=False,
                proxy=self._proxy,
            )
            if not 300 <= response.status < 400 or "Location" not in response.headers:
                return response
            response.release()
            url = url.join(URL(response.headers["Location"]))
            if response.status not in (307, 308) or url.origin() != self.url.origin():
                break
        why = f"the server redirects to {url.with_query(None)}; name that URL if you trust it"
        raise ServerError(why, sent=response.status == 303)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _proxy_for(url: URL) -> str | None:
    if is_loopback(url.host) or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)
