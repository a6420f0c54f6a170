"""Mangled and bloated input gets an answer or a clear error, under caps on time and memory."""

import asyncio
import json
import os
import random
import re
import time
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest

import lameduck
from lameduck.api.settings_file import SettingsError, read_settings
from lameduck.core import masks, times
from lameduck.core.mcp import answers, extension
from lameduck.core.responses import standing_of
from lameduck.http import read_response
from lameduck.lock.lock_file import read_lock, write_lock
from lameduck.lock.servers_file import ServersFile
from lameduck.operator.signatures import verify_handoff
from lameduck.wire import frames
from lameduck.wire.http import events
from tests.faults.conftest import LONGER
from tests.faults.killing import killed_at, needs_fork
from tests.support import ROOT

pytestmark = needs_fork

MEMORY, SECONDS, BLOATED = 512 * 2**20, 2, 100_000
NOW = datetime(2030, 1, 1, tzinfo=UTC)
FORMATS = ROOT / "tests" / "formats" / "1"
PIECES = [
    *rb"[ ] { } , : ; = . - + \ \\ / :// @ ${ ' < > 0 9 -1 1e999 NaN inf null true [] {}".split(),
    *rb'" "" \ud83d \u0000 {"a": 99999999999999999999999 9999-12-31T23:59:59-23:59'.split(),
    *(b" ", b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", b"\x1b[2J", "\u0663\u0130".encode()),
]


def text(data):
    return data.decode(errors="surrogateescape")


def frame(data, _):
    for line in frames.Lines().feed(data + b"\n"):
        read = frames.read(line)
        if isinstance(read, frames.Unreadable):
            frames.error(read.id, frames.PARSE_ERROR, read.problem)
        else:
            for one in read if isinstance(read, list) else [read]:
                assert isinstance(frames.read(frames.encode(one.message)), frames.Frame)
                extension.stated(answers.member(one.message, "result"))


def event_stream(data, _):
    class Stream:
        async def iter_any(self):
            for start in range(0, len(data), 61):
                yield data[start : start + 61]

    async def read():
        return [event async for event in events.events(Stream())]

    found = asyncio.run(read())
    assert data.startswith(b"".join(event.raw for event in found))
    for event in found[:20]:
        frames.read(event.field(b"data"))
        assert event.carrying(frames.Frame({}, b"{}")).field(b"data") == b"{}"


def headers(data, _):
    pairs = [line.partition(b": ")[::2] for line in data.split(b"\n")]
    for status in (200, 401, 429):
        standing_of(read_response(status, pairs, b"", now=NOW), NOW)


def time_or_span(data, _):
    for word in text(data).split("|"):
        with suppress(ValueError):
            times.show_span(times.span(word))
        with suppress(ValueError):
            assert times.show_time(times.parse_time(word, times.micros(NOW))).endswith("Z")


def handoff(data, _):
    if verify_handoff(data, "handoff.json").ok:
        was, now = json.loads((FORMATS / "handoff.json").read_bytes()), json.loads(data)
        assert now | {"signature": ""} == was | {"signature": ""}


def settings(data, file):
    file.write_bytes(data)
    with suppress(SettingsError):
        read_settings(file, named=False)


def lock_file(data, file):
    file.write_bytes(data)
    servers = read_lock(file)
    write_lock(file, servers)
    assert read_lock(file).keys() == servers.keys()


def servers_file(data, file):
    file.write_bytes(data)
    servers = ServersFile(file)
    for name in servers.names:
        servers.is_disabled(name)
        servers.target(name)


def message(data, _):
    scrubbed = masks.scrubbed(f"token=hunter2secret {text(data)}")
    assert "hunter2" not in scrubbed and len(scrubbed) <= 500
    assert not re.search("[\0-\x1f\ud800-\udfff]", scrubbed)


STANDING = b'{"remaining":5,"limit":9,"per":60.0,"deadline":"2030-06-30T12:00:00Z","successor":"b"}'
SEEDS = {
    frame: b'{"jsonrpc":"2.0","id":"a1","result":{"content":[],"_meta":{"lameduck/standing":%s}}}\n'
    b'[{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"pay"}}]' % STANDING,
    event_stream: b': hi\n\nid: 1\r\nevent: message\r\ndata: {"id":\r\ndata: 1}\r\n\r\ndata: 2\r\r',
    headers: b"Sunset: Wed, 30 Jun 2032 23:59:59 GMT\nDeprecation: @1688169599\nRetry-After: 30\n"
    b'Date: Tue, 01 Jan 2030 00:00:07 GMT\nLink: <https://a.example/v2>; rel="successor-version"\n'
    b'RateLimit: "day";r=50;t=30\nRateLimit-Policy: "day";q=100;w=60\nX-RateLimit-Reset: 1m30s\n'
    b'X-RateLimit-Remaining: 0\nWWW-Authenticate: Bearer error="insufficient_scope", scope="a b"',
    time_or_span: b"+1h30m|2030-06-30 12:00:00.5 UTC|2030-06-30+02:00|1.5d 2s|now",
    handoff: FORMATS / "handoff.json",
    settings: b'store = "~/a.db"\n[[limits]]\ncapability = "llm"\ncalls = 500\nper = "1m"\n'
    b'[[probes]]\ncapability = "crm"\nkind = "url"\nurl = "http://127.0.0.1/${ID}"\nevery = 5\n'
    b'[[responses]]\nkind = "quota_exhausted"\ncodes = ["PLAN_*"]\n[notices]\naudience = "a"\n'
    b'[[notices.issuers]]\nissuer = "s"\nkeys = "s.jwks"\ncapabilities = ["crm/*"]\n',
    lock_file: FORMATS / "lameduck.lock",
    servers_file: b'{"mcpServers": {"git": {"command": "uvx", "args": ["${A:-b}", 1], "cwd": "~",'
    b' "env": {"A": "b"}}, // x\n"web": {"url": "http://127.0.0.1/mcp", "headers": {"A": "b"}}}}',
    message: b'Bearer abc.def-123456 postgres://u:p@h/d?sig=a&b=c {"api_key": "x"} eyJabcdefghi.jk',
}
EXPLAINS = (handoff, lock_file, servers_file)


def mangled(seed, chance):
    words = re.findall(rb'"[^"\n]*"|\w+|.', seed, re.DOTALL)
    for _ in range(chance.randint(1, 3)):
        at, piece = chance.randrange(len(words) + 1), chance.choice(PIECES)
        inside = chance.choice(words)
        cut = chance.randrange(len(inside) + 1)
        piece = chance.choice([piece, piece, b"", inside, inside[:cut] + piece + inside[cut:]])
        if piece and chance.random() < 0.02:
            piece = (piece + chance.choice([b"", *PIECES])) * (BLOATED // len(piece))
        words[at : at + chance.randint(0, 1)] = [piece]
    return b"".join(words)


@pytest.mark.parametrize("parse", SEEDS, ids=lambda parse: parse.__name__)
def test_no_input_crashes_or_stalls_a_parser(parse, tmp_path):
    import resource

    seed, file = SEEDS[parse], tmp_path / "input"
    seed = seed if isinstance(seed, bytes) else seed.read_bytes()
    parse(seed, file)

    def fuzz():
        if psutil.LINUX:
            most = psutil.Process().memory_info().vms + MEMORY
            resource.setrlimit(resource.RLIMIT_AS, (most, most))
        resource.setrlimit(resource.RLIMIT_CPU, (20 * LONGER, 21 * LONGER))
        chance = random.Random(1 if LONGER == 1 else os.urandom(8))
        for _ in range(300 * LONGER):
            data, started = mangled(seed, chance), time.process_time()
            (tmp_path / "last").write_bytes(data)
            try:
                parse(data, file)
            except (ValueError, lameduck.LameduckError) as error:
                if parse not in EXPLAINS or type(error) is not ValueError:
                    raise
            assert time.process_time() - started < SECONDS

    assert not killed_at(-1, fuzz)
