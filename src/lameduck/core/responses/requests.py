"""The names by which a loss that one HTTP request met is recognised in a later one."""

import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import msgspec

from lameduck.core.masks import printable, secrecy
from lameduck.core.responses import graphql, tokens
from lameduck.core.responses.text import arguments
from lameduck.core.secrets.shapes import is_guessable

SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE", "QUERY"})
MODELS = "model/"

# An id, or the secret that a webhook carries in its path. `v1` and `oauth2` are neither.
_VARIES = re.compile(r"[0-9]+|(?=.*[0-9]).{8,}|.*[@%].*|(?=.*[A-Z])[\w-]{20,}")
_LONGEST_NAME = 200
_ENDPOINT = re.compile(r" [A-Z]+ /")
# Gemini and Vertex, Bedrock, Azure.
_MODEL_IN_PATH = re.compile(
    r"/models/([^/:]+):\w+$|/model/([^/]+)/(?:invoke|converse)[\w-]*$|/openai/deployments/([^/]+)/"
)
# What stays the same from one signed request to the next: SigV4, OAuth 1, Digest.
_SIGNER = re.compile(r'\b(?:Credential=[^/,\s]+|oauth_token="[^"]*"|username="[^"]*")')
_SIGNATURE = re.compile(r"x-amz-(?:security-token|date)|oauth_|signature$|^sig$|nonce$|timestamp$")
_IDEMPOTENCY_HEADER = re.compile(r"idempoten|^paypal-request-id$|^repeatability-request-id$")
_IDEMPOTENCY_FIELD = re.compile(
    rb'["&](?:[iI]dempotency(?:_key|Key|Token)|[cC]lient(?:Request)?Token|MessageDeduplicationId)'
    rb'(?:"\s{0,9}:\s{0,9}"|=)([\w.:%-]{1,255})'
)
_BOUNDARY = re.compile(r'boundary="?([^";\s]+)')
_GRANT = re.compile(
    rb'(?:^|["&])grant_type(?:=|"\s{0,9}:\s{0,9}")'
    rb"(?:client_credentials|refresh_token|authorization_code|password|urn)"
)
_LARGEST_GRANT = 16_384


class Part(NamedTuple):
    """Of a form that is sent as a stream. `content` is None for a file that is not in memory."""

    name: str
    filename: str | None
    content: bytes | None


class HttpRequest(NamedTuple):
    """`body` is None when it is a stream."""

    method: str
    url: str
    headers: Iterable[tuple[str, str]]
    body: bytes | None
    parts: Sequence[Part] = ()


class Credential(NamedTuple):
    token: str
    holder: str
    """The same for a renewed token that says whose it is, and has the same scopes."""
    present: bool
    is_guessable: bool = False
    """Then both digests have to be keyed before they are stored."""


class Identity(NamedTuple):
    credential: Credential
    operation: str
    """What all calls of this sort share: `POST /v1/contacts/_/notes`."""
    exact: str
    """The same for the same request, however it is signed."""
    idempotency_key: str | None


class Selectors(NamedTuple):
    """What picks the operation where one URL serves many."""

    model: str | None = None
    """The model that is prompted."""
    graphql: str | None = None
    other: str = ""


class _Body(msgspec.Struct):
    model: object = None
    query: object = None
    messages: msgspec.Raw = msgspec.Raw()
    input: msgspec.Raw = msgspec.Raw()
    prompt: msgspec.Raw = msgspec.Raw()


_decode_body = msgspec.json.Decoder(_Body).decode


def model_capability(model: str) -> str:
    return _name(MODELS + model.replace("*", "_"))  # which would stand for every model


def is_endpoint(name: str, capability: str) -> bool:
    """Whether a name is of the form `crm POST /contacts`."""
    return name.startswith(capability) and bool(_ENDPOINT.match(name, len(capability)))


def select(request: HttpRequest) -> Selectors:
    body = request.body or b""
    in_path = _MODEL_IN_PATH.search(request.url.partition("?")[0])
    if in_path:
        return Selectors(model=unquote(next(filter(None, in_path.groups()))))
    if b'"model"' not in body and b'"query"' not in body:
        return Selectors()
    try:
        found = _decode_body(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return Selectors()
    if isinstance(found.model, str) and found.model:
        prompted = found.messages or found.input or found.prompt  # A car has a model too.
        return Selectors(model=found.model) if prompted else Selectors(other=found.model)
    is_graphql = isinstance(found.query, str) and graphql.is_document(found.query)
    return Selectors(graphql=str(found.query)) if is_graphql else Selectors()


def identify(request: HttpRequest, selectors: Selectors) -> Identity:
    url = urlsplit(request.url)
    headers = {name.lower(): value for name, value in request.headers}
    query = parse_qsl(url.query, keep_blank_values=True)
    credential = _credential(url.netloc, headers, query)
    selector = headers.get("x-amz-target") or selectors.model or selectors.other
    if selectors.graphql:
        selector = f"query {_digest(selectors.graphql)[:8]}"
    path = "/".join("_" if _VARIES.fullmatch(part[:64]) else part for part in url.path.split("/"))
    # All that is known of a stream is its length.
    body = request.body or headers.get("content-length", "").encode(errors="replace")
    if boundary := _BOUNDARY.search(headers.get("content-type", "")):
        body = body.replace(boundary[1].encode(errors="replace"), b"")  # new with each try
    asked = [f"{name}={value}" for name, value in query if not _signs(name)]
    return Identity(
        credential,
        operation=_name(f"{request.method} {path[:140] or '/'} {selector}".rstrip()),
        exact=_digest(
            request.method, url.netloc, url.path, selector, sha256(body).hexdigest(), *asked
        ),
        idempotency_key=_idempotency_key(headers, body),
    )


def asks_for_a_token(request: HttpRequest) -> bool:
    """As OAuth has it. Asking again does no harm."""
    is_endpoint = request.url.partition("?")[0].rstrip("/").endswith("token")
    return is_endpoint and bool(_GRANT.search((request.body or b"")[:_LARGEST_GRANT]))


def has_only_moved(url: str, status: int, location: str) -> bool:
    """To HTTPS, another host or a final slash. Any other redirect may follow the request's work."""
    try:
        old, new = urlsplit(url), urlsplit(urljoin(url, location))
    except ValueError:
        return False
    return (
        status in (307, 308) and old[:3] != new[:3] and old.path.rstrip("/") == new.path.rstrip("/")
    )


def names_a_record(url: str) -> bool:
    return any(_VARIES.fullmatch(part[:64]) for part in urlsplit(url).path.split("/"))


def quotes_an_argument(request: HttpRequest, message: str) -> bool:
    """Whether an error's message repeats an id in the URL, or a value in the query or the body."""
    url = urlsplit(request.url)
    ids = [unquote(part) for part in url.path.split("/") if _VARIES.fullmatch(part[:64])]
    query = [value for name, value in parse_qsl(url.query) if not _is_secret(name)]
    try:
        fields = msgspec.json.decode(request.body or b"", type=dict[str, object])
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        fields = {}
    fields.pop("model", None)
    values = arguments.values_of({"ids": ids, "query": query, "body": fields})
    return arguments.quotes(message, values, in_urls=False)


def _credential(host: str, headers: dict[str, str], query: list[tuple[str, str]]) -> Credential:
    secrets = [
        "".join(_SIGNER.findall(value)) or value
        for name, value in (*headers.items(), *query)
        if name != "cookie" and _is_secret(name) and not _SIGNATURE.search(name.lower())
    ]
    # Cookies come and go with load balancers, so they count only where nothing else signs in.
    signing = secrets or [headers.get("cookie", "")]
    holders = [tokens.holder_of(secret) or secret for secret in signing]
    weak = bool(secrets) and all(map(is_guessable, secrets))
    return Credential(_digest(host, *signing)[:6], _digest(host, *holders)[:6], bool(secrets), weak)


def _is_secret(name: str) -> bool:
    return bool(secrecy(name)) or name == "key"


def _signs(name: str) -> bool:
    return name != "key" and (_is_secret(name) or bool(_SIGNATURE.search(name.lower())))


def _idempotency_key(headers: dict[str, str], body: bytes) -> str | None:
    for name, value in headers.items():
        if value and _IDEMPOTENCY_HEADER.search(name):
            return value
    field = _IDEMPOTENCY_FIELD.search(body)
    return field[1].decode() if field else None


def _name(text: str) -> str:
    return printable(text[:_LONGEST_NAME]).encode()[:_LONGEST_NAME].decode(errors="ignore")


def _digest(*parts: str) -> str:
    return sha256("\0".join(parts).encode(errors="replace")).hexdigest()
