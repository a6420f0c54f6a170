import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lameduck.wire import frames
from lameduck.wire.http import events
from lameduck.wire.listing import list_tools
from lameduck.wire.upstream import ServerError

quick = settings(derandomize=True, max_examples=100, deadline=None)
values = st.recursive(
    st.none() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@quick
@given(st.lists(values, max_size=4), st.integers(1, 40), st.sampled_from([b"\n", b"\r\n"]))
def test_frames_survive_any_cutting_of_the_stream(params, size, newline):
    sent = [json.dumps({"params": each}).encode() for each in params]
    lines = frames.Lines()
    chunks = cut(b"".join(line + newline for line in sent), size)
    got = [frames.read(line) for chunk in chunks for line in lines.feed(chunk)]
    assert [frame.data.rstrip() for frame in got] == sent
    assert [json.loads(frames.encode(frame.message)) for frame in got] == [*map(json.loads, sent)]


@quick
@given(st.integers(1, 30), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_events_survive_any_cutting_of_the_stream(size, newline):
    data = newline.join([b": hi", b"", b"id: 1", b"data: {", b"data:}", b"", b"data: 2", b"", b""])

    class Stream:
        async def iter_any(self):
            for chunk in cut(data, size):
                yield chunk

    async def read():
        return [event async for event in events.events(Stream())]

    got = asyncio.run(read())
    assert b"".join(event.raw for event in got) == data
    assert [event.field(b"data") for event in got] == [b"", b"{\n}", b"2"]


@pytest.mark.parametrize(
    "frame", ['{"jsonrpc":"2.0","id":5,"result":"%s"}', '{"result":"%s","jsonrpc":"2.0","id":5}']
)
def test_an_oversized_frame_is_dropped_but_its_id_is_found(monkeypatch, frame):
    monkeypatch.setattr(frames, "MAX_FRAME", 1000)
    lines = frames.Lines()
    chunks = cut((frame % ("x" * 5000) + "\n{}\n").encode(), 300)
    dropped, following = [line for chunk in chunks for line in lines.feed(chunk)]
    assert (dropped.id, following) == (5, b"{}")


def test_a_list_that_never_ends_is_an_error():
    async def ask(method, params):
        return frames.result(1, {"tools": [], "nextCursor": "again"})

    with pytest.raises(ServerError, match="never ends"):
        asyncio.run(list_tools(ask, {}))
