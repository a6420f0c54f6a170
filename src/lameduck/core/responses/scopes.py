"""The permissions that a denial asks for."""

import re

from lameduck.core.responses.envelopes import Error
from lameduck.core.responses.headers import Headers, challenge, first

_IN_MESSAGE = re.compile(r"missing scopes: *([\w.:/-]+(?:, *[\w.:/-]+)*)", re.IGNORECASE)
_GITHUB_INCLUDES = {
    "repo": ("repo:status", "repo_deployment", "public_repo", "repo:invite", "security_events"),
    "user": ("read:user", "user:email", "user:follow"),
    "project": ("read:project",),
    "codespace": ("codespace:secrets",),
}


def required(headers: Headers, error: Error) -> list[str]:
    """What the request requires. The caller may hold some of it already."""
    named = _IN_MESSAGE.search(error.message)
    return (
        _split(challenge(headers).get("scope", ""))
        or _split(error.needed)
        or [scope.rstrip(".") for scope in _split(named[1] if named else "")]
        # Sets that would each do are parted by semicolons.
        or _split(first(headers, "x-accepted-github-permissions").partition(";")[0])
        or lacking_on_github(headers)
    )


def lacking_on_github(headers: Headers) -> list[str]:
    """The scopes of which any one would do, if the token is known to have none of them."""
    accepted = _split(first(headers, "x-accepted-oauth-scopes"))
    held = set(_split(first(headers, "x-oauth-scopes")))
    for scope in tuple(held):
        level, _, subject = scope.partition(":")
        held.update(_GITHUB_INCLUDES.get(scope, ()))
        if level in ("admin", "write"):
            held.update((f"write:{subject}", f"read:{subject}"))
    return accepted if held and held.isdisjoint(accepted) else []


def _split(text: str) -> list[str]:
    return text.replace(",", " ").split()
