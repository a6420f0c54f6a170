"""The Ed25519 key that signs chain heads, handoffs and losses. It is kept outside the database."""

import hmac
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from lameduck.errors import StoreError
from lameduck.store.home import home, make_private_folder

_VARIABLE = "LAMEDUCK_KEY"
HOW_TO_SHARE = (
    f"Copy signing.key from the host that stored it, or set {_VARIABLE} to that file's text"
)


class Signer:
    def __init__(self, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self.cipher = AESGCM(hmac.digest(seed, b"lameduck encryption", "sha256"))
        """For what has to be read back, and must not stand in the store's files."""
        self.for_digests = hmac.digest(seed, b"lameduck digests", "sha256")
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = self._key.public_key().public_bytes_raw().hex()
        self.name = self.public[:8]

    def sign(self, statement: bytes) -> str:
        return self._key.sign(statement).hex()

    def seal(self, statement: bytes) -> str:
        """The public key and the signature, as a store holds them."""
        return f"{self.public}.{self.sign(statement)}"


def key_path() -> Path:
    return _path_under(*map(os.environ.get, ("LAMEDUCK_HOME", "XDG_DATA_HOME", "HOME")))


@cache
def _path_under(*_variables: str | None) -> Path:
    """Working it out takes longer than signing."""
    return home() / "signing.key"


def exists() -> bool:
    return bool(os.environ.get(_VARIABLE)) or key_path().exists()


def source() -> str:
    """Where this process has its key from."""
    return _VARIABLE if os.environ.get(_VARIABLE) else str(key_path())


def signer() -> Signer:
    """The key that the environment gives, or else this user's, which is made on first use."""
    given = os.environ.get(_VARIABLE)
    return _given(given) if given else _load(key_path())


@cache
def _given(text: str) -> Signer:
    try:
        return Signer(bytes.fromhex(text))
    except ValueError:
        raise StoreError(
            f"{_VARIABLE} must be 64 hexadecimal digits, as in a signing.key file. "
            "Make one with: openssl rand -hex 32"
        ) from None


@cache
def _load(path: Path) -> Signer:
    try:
        if not path.exists():
            _create(path)
        return Signer(bytes.fromhex(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise StoreError(
            f"The signing key {path} cannot be read or made ({error.strerror}). "
            "Set LAMEDUCK_HOME to a folder that you can write."
        ) from None
    except ValueError:
        raise StoreError(
            f"The signing key {path} is damaged. Restore it, or move it away to get a new one."
        ) from None


def _create(path: Path) -> None:
    """Link a finished file into place, so that racing processes all end up with one whole key."""
    make_private_folder(path.parent)
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            print(os.urandom(32).hex(), file=file, flush=True)
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            os.link(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def is_signed(statement: bytes, public: str, signature: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        key.verify(bytes.fromhex(signature), statement)
    except (InvalidSignature, ValueError):
        return False
    return True
