"""The TLS layer, against itself, however the network cuts its bytes."""

import ssl
from functools import cache
from itertools import cycle
from random import Random
from unittest.mock import Mock

import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.http.tls import TlsLayer


@cache
def contexts(version):
    ca, client, server = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    ca.configure_trust(client)
    ca.issue_cert("app.test").configure_cert(server)
    server.maximum_version = version
    return client, server


class End:
    """A layer, with both the socket below it and the connection above."""

    def __init__(self, context, server_name):
        self.unsent, self.received, self.closed = bytearray(), bytearray(), False
        socket = Mock(
            write=self.unsent.extend, is_closing=lambda: self.closed, close=self._close, abort=self._close
        )
        socket.get_extra_info().fileno.return_value = -1
        self.above = Mock(data_received=self.received.extend, connection_made=lambda transport: None)
        self.layer = TlsLayer(
            context, server_name, lambda layer: self.above, lambda layer, error: None, lambda: 0.0
        )
        self.layer.connection_made(socket)

    def _close(self):
        self.closed = True

    def deliver(self, other, cuts):
        while self.unsent and not other.closed:
            size = next(cuts)
            data = bytes(self.unsent[:size])
            del self.unsent[:size]
            other.layer.data_received(data)


def connected(version, cuts):
    client, server = (End(*pair) for pair in zip(contexts(version), ("app.test", None), strict=True))
    while client.unsent or server.unsent:
        client.deliver(server, cuts)
        server.deliver(client, cuts)
    return client, server


TLS_VERSIONS = [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3]
VERSIONS = st.sampled_from(TLS_VERSIONS)
SIZES = st.sampled_from([1, 5, 16384, 16385, 32768, 32769, 262144]) | st.integers(1, 100_000)


@settings(max_examples=60)
@given(VERSIONS, st.lists(SIZES | st.just(0), max_size=4), st.lists(SIZES, max_size=5))
def test_all_that_was_written_arrives_and_then_the_close(version, writes, cuts):
    cuts = cycle([*cuts, 1000])
    client, server = connected(version, cuts)
    pieces = [Random(size).randbytes(size) for size in writes]
    for piece in pieces:
        server.layer.write(piece)
    server.layer.close()
    server.deliver(client, cuts)
    assert (client.received, client.closed, client.layer.error) == (b"".join(pieces), True, None)


@settings(max_examples=30)
@given(VERSIONS, st.integers(100, 16_000))
def test_a_damaged_record_ends_the_connection_as_an_error(version, at):
    cuts = cycle([50_000])
    client, server = connected(version, cuts)
    server.layer.write(b"sound")
    server.layer.write(bytes(16_384))
    server.unsent[at] ^= 1
    server.deliver(client, cuts)
    assert (client.received, client.closed) == (b"sound", True)
    assert isinstance(client.layer.error, ssl.SSLError)


@pytest.mark.parametrize("version", TLS_VERSIONS)
def test_an_answer_to_what_came_before_a_damaged_record_is_dropped(version):
    cuts = cycle([50_000])
    client, server = connected(version, cuts)
    server.above.data_received = server.layer.write
    client.layer.write(b"sound")
    client.layer.write(b"damaged")
    client.unsent[-1] ^= 1
    client.deliver(server, cuts)
    server.deliver(client, cuts)
    assert (server.closed, client.closed, client.received) == (True, True, b"")


@pytest.mark.parametrize("version", TLS_VERSIONS)
@pytest.mark.parametrize("missing", [0, 1, 20])
def test_a_close_within_a_record_is_an_error_and_one_after_it_is_not(version, missing):
    cuts = cycle([7])
    client, server = connected(version, cuts)
    server.layer.write(b"first")
    server.layer.write(b"!")
    del server.unsent[len(server.unsent) - missing :]
    server.deliver(client, cuts)
    errors = []
    client.above.connection_lost = errors.append
    client.layer.eof_received()
    client.layer.connection_lost(None)
    [error] = errors
    assert (client.received, error is None) == ((b"first", False) if missing else (b"first!", True))


def after_a_close(client, server):
    client.layer.close()
    server.layer.data_received(bytes(client.unsent) + bytes(40_000))


def after_a_damaged_record(client, server):
    server.layer.data_received(b"\x17\x03\x03\x00\x20" + bytes(40_000))


def half_a_record(client, server):
    client.layer.write(bytes(1000))
    server.layer.data_received(bytes(client.unsent[:500]))


def a_failed_handshake(client, server):
    End(contexts(TLS_VERSIONS[0])[1], None).layer.data_received(b"GET /" + bytes(40_000))


def a_connection_above_that_fails(client, server):
    server.above.data_received = Mock(side_effect=KeyError)
    client.layer.write(bytes(40_000))
    server.layer.data_received(bytes(client.unsent[:30_000]))
    assert (server.closed, server.layer.fault.reason) == (True, "internal")


@pytest.mark.logs_traceback
@pytest.mark.parametrize("version", TLS_VERSIONS)
@pytest.mark.parametrize(
    "mishap",
    [after_a_close, after_a_damaged_record, half_a_record, a_failed_handshake, a_connection_above_that_fails],
)
def test_no_byte_of_one_connection_reaches_another(version, mishap):
    cuts = cycle([50_000])
    client, server = connected(version, cuts)
    mishap(*connected(version, cuts))
    client.layer.write(b"mine")
    client.deliver(server, cuts)
    assert (server.received, server.layer.error, server.unsent) == (b"mine", None, b"")


def test_what_arrives_with_the_handshake_survives_work_on_another_connection():
    version, cuts = ssl.TLSVersion.TLSv1_3, cycle([10**6])
    other, _ = connected(version, cuts)
    client, server = (End(*pair) for pair in zip(contexts(version), ("app.test", None), strict=True))
    server.above.connection_made = lambda transport: other.layer.close()
    client.deliver(server, cuts)
    server.deliver(client, cuts)
    upload = Random(0).randbytes(600_000)
    client.layer.write(upload)
    client.deliver(server, cuts)
    assert (server.received, other.closed) == (upload, True)


@settings(max_examples=30)
@given(st.lists(VERSIONS, min_size=2, max_size=4), st.integers(), SIZES)
def test_connections_that_take_turns_each_get_their_own(versions, seed, size):
    pairs = [(End(contexts(each)[0], "app.test"), End(contexts(each)[1], None)) for each in versions]
    ways = [*pairs, *((server, client) for client, server in pairs)]

    def take_turns():
        while waiting := [way for way in ways if way[0].unsent]:
            sender, receiver = random.choice(waiting)
            data = bytes(sender.unsent[: random.choice([3, 700, 20_000])])
            del sender.unsent[: len(data)]
            receiver.layer.data_received(data)

    random = Random(seed)
    take_turns()
    messages = [random.randbytes(size) for _ in ways]
    for (sender, _), message in zip(ways, messages, strict=True):
        sender.layer.write(message)
    take_turns()
    assert [receiver.received for _, receiver in ways] == messages
