"""PyGithub, through the requests session of each connection that it opens."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

import requests
from github import GithubRetry
from github.Requester import Requester

from lameduck.core.codes import Code
from lameduck.errors import Refused
from lameduck.http import for_requests
from lameduck.http.attachment import Attachment
from lameduck.http.refusals import also
from lameduck.runs.http.replies import Reply

_REFUSALS = (403, 429)
_CONNECTIONS = ("connectionClass", "httpConnectionClass", "httpsConnectionClass")
_ERRORS: dict[str, tuple[int, str]] = {
    Code.RATE_LIMITED: (403, "API rate limit exceeded."),
    Code.QUOTA_EXHAUSTED: (403, "API rate limit exceeded."),
    Code.CREDENTIAL_EXPIRED: (401, "Bad credentials"),
}
"""PyGithub picks the class of an error by these words."""


def attach(client: Any, link: Attachment) -> Any:
    link.disguise = _disguise
    _attach_requester(client.requester, link)
    for name in ("withLazy", "get_github_for_installation"):
        if hasattr(client, name) and name not in vars(client):
            setattr(client, name, partial(_derive, attach, getattr(client, name), link))
    return client


def _attach_requester(requester: Any, link: Attachment) -> Any:
    before = dict(vars(requester))
    if not link.claim(requester):
        return requester
    for name in (f"_Requester__{name}" for name in _CONNECTIONS):
        setattr(requester, name, partial(_connect, getattr(requester, name), link))
    if connection := requester._Requester__connection:
        _attach_connection(connection, link)
    for name in ("withAuth", "withLazy"):
        setattr(
            requester, name, partial(_derive, _attach_requester, getattr(requester, name), link)
        )
    ours = {name for name, value in vars(requester).items() if isinstance(value, partial)}
    ours |= {"__getstate__", *(vars(requester).keys() - before.keys())}

    def state() -> dict[str, Any]:
        """A repository can be pickled, and its requester with it. The copy is not guarded."""
        now = Requester.__getstate__(requester)
        kept = {name: value for name, value in now.items() if name not in ours}
        return kept | {name: before[name] for name in ours & before.keys()}

    requester.__getstate__ = state
    return requester


def _derive(hook: Any, make: Any, link: Attachment, *args: Any, **options: Any) -> Any:
    """A client that is made from a guarded one is guarded too."""
    return hook(make(*args, **options), link)


def _connect(make: Any, link: Attachment, *args: Any, **options: Any) -> Any:
    return _attach_connection(make(*args, **options), link)


def _attach_connection(connection: Any, link: Attachment) -> Any:
    for_requests.attach(connection.session, link)
    if isinstance(retry := connection.adapter.max_retries, GithubRetry):
        connection.adapter.max_retries = retry = retry.new()
        retry.__class__ = _PassingRefusalsUp
        connection.getresponse = partial(_outlast_limits, connection, connection.getresponse)
    return connection


class _PassingRefusalsUp(GithubRetry):
    """PyGithub's own would sleep for up to an hour, or raise, before a refusal could be read."""

    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        return status_code not in _REFUSALS and super().is_retry(
            method, status_code, has_retry_after
        )


def _outlast_limits(connection: Any, send: Any) -> Any:
    """Try again after a passing limit, as PyGithub would have. The guard does the waiting."""
    resendable = isinstance(connection.input, str | bytes | None)
    for _ in range(connection.adapter.max_retries.total or 0 if resendable else 0):
        response = send()
        if response.status not in _REFUSALS or "x-should-retry" in response.headers:
            return response
    return send()


def _disguise(refused: Refused, reply: Reply) -> Refused:
    if reply.status is None:
        return also(refused, requests.ConnectionError())
    status, message = _ERRORS.get(refused.code, (reply.status, refused.message))
    data = {"message": message}
    if not reply.made_up:
        with suppress(ValueError, TypeError):
            status, data = reply.status, dict(json.loads(reply.body))
    return also(refused, Requester.createException(status, dict(reply.headers), data))
