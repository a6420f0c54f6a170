"""Where a server's tokens are kept: in a private folder of their own, named after its URL."""

import hashlib
import re
import time
from pathlib import Path

import msgspec

from lameduck.api.stores import data_folder
from lameduck.wire.saving import save_private


class _Access(msgspec.Struct):
    token: str
    renew_at: float | None


class SignInOptions(msgspec.Struct, kw_only=True):
    """What the user gave `login`. A refresh needs the same, and so does the next sign-in."""

    scopes: list[str] = []
    client_id: str | None = None
    client_secret: str | None = None
    redirect_uri: str | None = None
    issuer: str | None = None
    """The authorization server that the client was first used with, and the only one to get it."""


def proxy_name(name: str) -> str:
    """A client's name for a server, as `--name` takes it and a shell leaves it alone."""
    return re.sub(r"[^\w.-]+", "-", name).lstrip("-")[:64] or "server"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


class TokenFile:
    """A copy of the access token beside the SDK's own file, since the SDK is slow to import."""

    def __init__(self, url: str) -> None:
        self.folder = data_folder() / "logins" / _digest(url)
        self._path = self.folder / "access.json"
        self._seen = 0

    def exists(self) -> bool:
        return self._path.exists()

    def is_new(self) -> bool:
        """Whether it has been written since this was last asked."""
        try:
            written = self._path.stat().st_mtime_ns
        except OSError:
            return False
        before, self._seen = self._seen, written
        return written != before

    def fresh(self) -> str | None:
        try:
            access = msgspec.json.decode(self._path.read_bytes(), type=_Access)
        except (OSError, msgspec.DecodeError):
            return None
        return access.token if access.renew_at is None or time.time() < access.renew_at else None

    def write(self, token: str, renew_at: float | None) -> None:
        save_private(self._path, msgspec.json.encode(_Access(token, renew_at)))

    def options(self) -> SignInOptions:
        try:
            saved = (self.folder / "options.json").read_bytes()
            return msgspec.json.decode(saved, type=SignInOptions)
        except (OSError, msgspec.DecodeError):
            return SignInOptions()

    def keep_options(self, options: SignInOptions) -> None:
        save_private(self.folder / "options.json", msgspec.json.encode(options))


def asked_file(name: str) -> Path:
    """Holds the URL of the server that last asked for a sign-in under this name."""
    return data_folder() / "logins" / f"{_digest(proxy_name(name))}.url"
