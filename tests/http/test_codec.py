"""Properties of the parsing and writing of messages, with h11 as a second opinion."""

from itertools import pairwise

import h11
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import oracle
from fuzz.tidying import has_clean_heads, tidied
from proxy.http import encode, mending
from proxy.http.framing import Chunked
from proxy.http.heads import Malformed, read_request, read_response
from proxy.messages import Headers
from proxy.messages.headers import CONNECTION_FIELDS
from support.wire import chunk

names = st.sampled_from(
    [b"Accept", b"x-request-id", b"X-Forwarded-For", b"TE", b"Tea", b"Hosting", b"keep-ALIVE"]
)
values = st.text("ab ,:\t\xe9", max_size=6).map(lambda text: text.strip(" \t").encode("latin-1"))
awkward = st.lists(st.sampled_from([b"\r", b"\n", b"\r\n", b"0", b"x"]), min_size=1, max_size=8).map(b"".join)


@given(st.lists(st.tuples(names, values), max_size=8))
def test_parsing_keeps_every_end_to_end_field(fields):
    headers = Headers.parse(Headers.of(fields).raw, {})
    kept = [(name, value) for name, value in fields if name.lower() not in CONNECTION_FIELDS]
    assert headers.items() == kept
    for name, _ in kept:
        expected = b", ".join(value for other, value in kept if other == name)
        assert headers.get(name.lower()) == Headers(headers.raw).get(name.lower()) == expected
        assert headers.without(name.lower()).items() == [field for field in kept if field[0] != name]


@settings(max_examples=400)
@given(st.lists(awkward, max_size=4), st.booleans(), awkward, st.lists(st.integers(0, 70), max_size=12))
def test_a_chunked_body_ends_at_the_same_byte_however_it_is_split(pieces, with_trailer, following, cuts):
    trailer = b"X-Sum: 1\r\n" if with_trailer else b""
    data = b"".join(map(chunk, pieces)) + b"0\r\n" + trailer + b"\r\n" + following
    decoder, content, rest = Chunked(1000), b"", b""
    edges = [0, *sorted(cuts), len(data)]
    for start, end in pairwise(edges):
        found, beyond = (b"", data[start:end]) if decoder.done else decoder.feed(data[start:end])
        content, rest = content + found, rest + beyond
    assert (decoder.done, content, rest) == (True, b"".join(pieces), following)
    assert decoder.trailers.items() == ([(b"X-Sum", b"1")] if with_trailer else [])


def damaged(head):
    noise = st.sampled_from([b"", b" ", b"\t", b"\r", b"\n", b"\r\n", b"\x00", b":", b",", b"\x7f", b"1"])
    edits = st.lists(st.tuples(st.integers(0, len(head)), st.integers(0, 2), noise), max_size=3)

    def apply(edits):
        data = head
        for at, removed, added in edits:
            data = data[:at] + added + data[at + removed :]
        return data.lstrip(b"\r\n").partition(b"\r\n\r\n")[0].rstrip(b"\r\n") + b"\r\n\r\n"

    return edits.map(apply)


@settings(max_examples=1500)
@given(damaged(b"POST /a HTTP/1.1\r\nHost: h\r\nX: Transfer-Encoding: chunked\r\nContent-Length: 3\r\nY: z"))
def test_whatever_request_is_accepted_goes_on_as_exactly_one(data):
    try:
        request, head = read_request(data)
    except Malformed:
        return
    request.body = b"x" * max(head.length, 0)
    server = h11.Connection(h11.SERVER)
    server.receive_data(encode.request_message(request, b"h", 0))
    events = list(iter(server.next_event, h11.NEED_DATA))
    assert events[0].target == request.target
    assert b"".join(event.data for event in events[1:-1]) == request.body
    assert isinstance(events[-1], h11.EndOfMessage)


@settings(max_examples=1500)
@given(damaged(b"HTTP/1.1 200 OK\r\nX: Transfer-Encoding: chunked\r\nContent-Length: 3\r\nY: z"))
def test_whatever_response_is_accepted_goes_on_as_exactly_one(data):
    try:
        response, _ = read_response(data, b"GET")
    except Malformed:
        return
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method="GET", target="/", headers=[("Host", "h")]))
    client.receive_data(encode.response_message(response, encode.content_length(0)))
    head = client.next_event()
    assert head.status_code == response.status
    assert head.headers.raw_items() == [*response.headers.items(), (b"Content-Length", b"0")]


@settings(max_examples=1500)
@given(damaged(b"HTTP/1.1 200 OK\nX : Transfer-Encoding: chunked\r\n y" + b"\nContent-Length: 3" * 2))
def test_whatever_response_is_mended_goes_on_clean_and_as_h11_reads_it(data):
    data = data[: mending.end_of_head(data, 0)] if mending.may_begin_answer(data) else b""
    try:
        response, head = read_response(mending.mended_head(data), b"GET")
    except Malformed:
        return
    sent = encode.response_message(response, b"")
    ours, theirs = (oracle.read_response(each, b"GET", False) for each in (sent, tidied(data)))
    assert has_clean_heads(sent)
    assert not head.keep_alive
    assert (ours.status, ours.end_to_end_fields()) == (theirs.status, theirs.end_to_end_fields())
    assert max(head.length, 0) == int(dict(theirs.fields).get(b"content-length", 0))


@settings(max_examples=1000)
@given(damaged(b"3;a=b\r\nabc\r\n2\r\nx\r\r\n0\r\nX: y"), st.booleans(), st.integers(1, 40))
def test_whatever_chunks_are_accepted_are_those_that_h11_reads(data, is_tolerant, step):
    decoder, content = Chunked(1000, is_tolerant), b""
    try:
        for at in range(0, len(data), step):
            content += decoder.feed(data[at : at + step])[0]
    except Malformed:
        return
    whole = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + data
    if not oracle.is_beyond_h11(b"", whole):
        theirs = oracle.read_response(tidied(whole) if decoder.was_sloppy else whole, b"GET", False)
        assert (content, decoder.done) == (theirs.body, theirs.whole)
