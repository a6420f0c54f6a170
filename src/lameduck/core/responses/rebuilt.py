"""Knows a request again that was built anew for a retry, by all that is not generated afresh."""

import binascii
import re
import zlib
from base64 import b64decode
from hashlib import sha256
from io import BytesIO
from urllib.parse import unquote_to_bytes

import msgspec

from lameduck.core.patterns import regex
from lameduck.core.responses.requests import HttpRequest, Part, Selectors, identify

_LARGEST = 64 * 2**20
"""Bytes that are unpacked in all. Mail services take half of that."""
_LARGEST_SEARCHED, _MOST_SEARCHED = 2**20, 4 * 2**20
"""Bytes in which generated values are sought: of one text, and of those inside the body."""
_MOST_VALUES, _MOST_LINES = 10_000, 500_000
"""Strings and fields that are looked into, and lines of MIME. The rest is compared as it is."""
_DEEPEST = 6
_LONGEST_READABLE = 2**16
_WITHOUT_SEPARATORS = bytes.maketrans(b'"&,}', b"\1\2\3\4")

_NEW_WITH_EACH_TRY = re.compile(
    rb'(?i)(?:^|["&])(?:timestamp|nonce|signature|sig|sign|sent_?at|access_token|oauth_\w+'
    rb"|(?:attempts?|(?:re)?try|retries)(?:_?(?:count|number|num|no))?"
    rb"|(?:request|trace|correlation)_?id|idempotency_?(?:key|token)|client_?(?:request_?)?token)"
    rb'(?:"\s{0,9}:\s{0,9}"?|=)[^"&,}]{0,4096}+'
    rb"|(?<=\d\d)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d{3,9}|\b1\d{9}\.\d{3,9}"
    rb"|<(?:wsa:MessageID|wsse:(?:Nonce|Password)|wsu:(?:Created|Expires))\b[^<]{0,4096}+"  # SOAP
)
_RPC_ID = re.compile(
    rb'^(\{(?:\s*"jsonrpc":\s*"2.0",)?)\s*"id":[^,}]{1,99}|"id":[^,}]{1,99}(?=\}\s*$)'
)
_NEW_IN_AN_INVITATION = re.compile(rb"\n(?:DTSTAMP|UID):[^\n]{0,300}+")
_NEW_IN_A_PDF = re.compile(rb"/(?:CreationDate|ModDate) ?\([^)]{0,40}\)|/ID\s{0,9}\[[^\]]{0,200}\]")
_NEW_IN_AN_ARCHIVE = "docProps/core.xml"
"""Where an office document says when it was made."""
_NEW_HEADERS = ("date", "message-id", "content-id", "dkim-signature")
_LEFT_OUT = (*_NEW_HEADERS, "content-length", "content-disposition")

_HEADERS = re.compile(rb"(?:[\w-]{1,76}:[^\n]*+\n(?:[ \t][^\n]*+\n)*+)++\r?\n")
_OF_A_MAIL = re.compile(rb"(?im)^(?:mime-version|message-id|subject|to|content-type):")
_BOUNDARY = regex(r'(?i)boundary="?[^";\s]+"?')
_NEW_IN_A_FILENAME = regex(
    r"\btmp[a-z0-9_]{8}\b|[0-9a-f-]{32,36}"
    r"|(?<!\d)(?:20\d\d(?:[_:T -]?\d\d){4,5}|(?:1[7-9]|2[01])\d{8})(?:[._]?\d{3,9})?(?!\d)"
)
"""A temporary name, a UUID or a time of day. A date or a number tells files apart."""
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_FORM = re.compile(rb"[\w.%\[\]-]{1,200}=[^\s&=]*+(?:&|$)")
_BASE64 = re.compile(rb"[\w+/\r\n-]{32,}+={0,2}\s{0,2}")
_SHORTEST_PACKED, _LONGEST_ID = 32, 128


def likeness(request: HttpRequest, selectors: Selectors) -> str:
    """As `Identity.exact`, and also the same for a request that was built anew for a retry."""
    return identify(request._replace(body=_body(request, _Unpacking())), selectors).exact


def unpacked(request: HttpRequest) -> bytes:
    """What `likeness` is a digest of, as text in which ids and times can still be found."""
    url = unquote_to_bytes(request.url.replace("?", "&").replace("+", " "))
    body = _body(request, _Unpacking(readable=True))
    is_long = len(body) > _LARGEST_SEARCHED
    return _NEW_WITH_EACH_TRY.sub(b"", url) + b" " + (sha256(body).digest() if is_long else body)


def without_stamps(document: bytes) -> bytes:
    """What stays of a PDF, a zip or a gzip when it is made again."""
    return _Unpacking(readable=True).of(document, depth=0)


def _body(request: HttpRequest, unpacking: "_Unpacking") -> bytes:
    headers = {name.lower(): value for name, value in request.headers}
    body, kind = request.body, headers.get("content-type", "")
    length = headers.get("content-length", "").encode(errors="replace")
    if body:
        is_multipart = kind.lower().startswith("multipart/")
        head = f"Content-Type: {kind}\r\n\r\n" if is_multipart else ""
        body = unpacking.of(head.encode(errors="replace") + body, depth=0) or body
    elif request.parts:
        body = b"\n".join(unpacking.part(part, depth=1) for part in request.parts)
        if any(part.content is None for part in request.parts):
            body += length
    return body or length


class _Unpacking:
    def __init__(self, *, readable: bool = False) -> None:
        self._readable = readable
        self._room, self._unsearched = _LARGEST, _MOST_SEARCHED
        self._values, self._lines = _MOST_VALUES, _MOST_LINES

    def of(self, data: bytes, depth: int) -> bytes:
        if depth > _DEEPEST or len(data) > _LARGEST:
            return data
        try:
            return self._unpack(data, depth + 1)
        except (ValueError, TypeError, LookupError, RecursionError, zlib.error):  # It is damaged.
            return data

    def part(self, part: Part, depth: int) -> bytes:
        filename = _NEW_IN_A_FILENAME.sub("", part.filename or "")
        name = f"{filename}&{part.name}=".encode(errors="replace")
        named = name + self._digest(part.content or b"", depth)
        return named if part.filename else _NEW_WITH_EACH_TRY.sub(b"", named)

    def _unpack(self, data: bytes, depth: int) -> bytes:
        if data.startswith(b"\x1f\x8b"):
            return self._gzip(data, depth)
        if data.startswith(b"PK\x03\x04"):
            return _archive(data)
        if data.startswith(b"%PDF"):
            return _NEW_IN_A_PDF.sub(b"", data)
        if (headers := _HEADERS.match(data)) and _OF_A_MAIL.search(headers[0]):
            self._lines -= data.count(b"\n")
            return self._mime(data, depth) if self._lines > 0 else data
        if _BASE64.fullmatch(data):
            return self._base64(data, depth)
        if self._values > 0 and data[:99].lstrip().startswith((b"{", b"[")):
            data = _STRING.sub(lambda found: self._string(found[0], depth), data, self._values)
        elif _FORM.match(data) and data.count(b"&") < self._values:
            data = b"&".join(self._field(field, depth) for field in data.split(b"&"))
        elif b"BEGIN:VEVENT" in data:
            data = _NEW_IN_AN_INVITATION.sub(b"", data)
        if len(data) > _LARGEST_SEARCHED or (depth > 1 and len(data) > self._unsearched):
            return data
        self._unsearched -= len(data)
        return _NEW_WITH_EACH_TRY.sub(b"", _RPC_ID.sub(b"", data) if b'"jsonrpc"' in data else data)

    def _gzip(self, data: bytes, depth: int) -> bytes:
        unpacking = zlib.decompressobj(wbits=31)
        inner = unpacking.decompress(data, max(self._room, 1))
        self._room -= len(inner)
        is_whole = unpacking.eof and not unpacking.unused_data
        return self.of(inner, depth) if is_whole else data[8:]  # Its start notes the time.

    def _base64(self, data: bytes, depth: int) -> bytes:
        is_wanted = self._readable and data.startswith(b"eyJ")  # JSON
        if self._readable and len(data) <= _LONGEST_ID and not is_wanted:
            return data
        try:
            inner = b64decode(data + b"==", altchars=b"-_")
        except binascii.Error:
            return data
        lasting = self.of(inner, depth)
        return lasting if is_wanted or lasting != inner else data  # An id only looks like base64.

    def _string(self, quoted: bytes, depth: int) -> bytes:
        self._values -= 1
        if len(quoted) < _SHORTEST_PACKED:
            return quoted
        try:
            value = msgspec.json.decode(quoted, type=str).encode()
        except msgspec.DecodeError:
            return quoted
        return b'"%s"' % self._digest(value, depth)

    def _field(self, field: bytes, depth: int) -> bytes:
        self._values -= 1
        name, _, value = field.partition(b"=")
        return name + b"=" + self._digest(unquote_to_bytes(value.replace(b"+", b" ")), depth)

    def _digest(self, value: bytes, depth: int) -> bytes:
        lasting = self.of(value, depth)
        if self._readable and len(lasting) <= _LONGEST_READABLE:
            return lasting.translate(_WITHOUT_SEPARATORS)
        return sha256(lasting).hexdigest().encode()

    def _mime(self, data: bytes, depth: int) -> bytes:
        """A mail, or the parts of a form."""
        from email import message_from_bytes

        parts, lasting = list(message_from_bytes(data).walk()), []
        ids = [str(part["content-id"]).strip("<> ") for part in parts if part["content-id"]]
        links = [f"cid:{one}".encode(errors="replace") for one in ids[:100]]
        for part in parts:
            payload = part.get_payload(decode=True)
            content = payload if isinstance(payload, bytes) else b""
            for link in links:
                content = content.replace(link, b"cid:")
            kept = (pair for pair in part.raw_items() if pair[0].lower() not in _LEFT_OUT)
            headers = [(name, "".join(_BOUNDARY.sub("", value).split())) for name, value in kept]
            name = str(part.get_param("name", "", header="content-disposition"))
            named = Part(name, part.get_filename(), content)
            lasting += [repr(headers).encode(), self.part(named, depth)]
        return b"\n".join(lasting)


def _archive(data: bytes) -> bytes:
    """A zip notes when each of its files was written."""
    from zipfile import BadZipFile, ZipFile

    try:
        files = ZipFile(BytesIO(data)).infolist()
    except (BadZipFile, NotImplementedError):
        return data
    kept = (file for file in files if file.filename != _NEW_IN_AN_ARCHIVE)
    return repr([(file.filename, file.CRC, file.file_size) for file in kept]).encode()
