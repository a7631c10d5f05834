"""For how long the costliest input from one caller holds up the small calls of another."""

import socket
import ssl
import threading
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import hpack
from hyperframe import frame

from bench.certificates import SERVER_NAME, Certificate
from bench.lab import HOST, Lab
from bench.limits.rig import MIB, request, require
from bench.origin import start_origin
from bench.peers import Service, sidefuse_peer
from bench.report import machine, table

_SECONDS = 1.0
_CHUNKED = b"PUT /upload HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame.SettingsFrame(0).serialize()


def _streams(count: int, more: list[tuple[str, str]], after: Callable[[int], bytes] = lambda _: b"") -> bytes:
    fields = [(":method", "PUT"), (":scheme", "http"), (":authority", "x"), (":path", "/upload"), *more]
    block, pieces = hpack.Encoder().encode(fields), [_PREFACE]
    for stream in range(1, 2 * count, 2):
        for at in range(0, len(block), 2**14):
            part = (frame.ContinuationFrame if at else frame.HeadersFrame)(stream, block[at : at + 2**14])
            if at + 2**14 >= len(block):
                part.flags.add("END_HEADERS")
            pieces.append(part.serialize())
        pieces.append(after(stream))
    return b"".join(pieces)


FLOODS: dict[str, Callable[[], bytes]] = {
    "none": lambda: b"",
    "a chunk of 16 MiB of empty lines": lambda: _CHUNKED + b"1000000\r\n" + b"\r\n" * (8 * MIB),
    "16 MiB in chunks of one byte": lambda: _CHUNKED + b"1\r\nx\r\n" * (16 * MIB // 6),
    "64 MiB of empty lines before a head": lambda: b"\r\n" * (32 * MIB),
    "20,000 pipelined requests with no route": lambda: request(path="/none") * 20_000,
    "heads of 12,000 fields": lambda: (
        (b"GET /none HTTP/1.1\r\nHost: x\r\n" + b"te:\r\n" * 12_000 + b"\r\n") * 200
    ),
    "HTTP/2: frames of one byte": lambda: _streams(
        20, [], lambda at: frame.DataFrame(at, b"x").serialize() * 60_000
    ),
    "HTTP/2: heads with 120 kB of Huffman code": lambda: _streams(200, [("a", "z" * 120_000)]),
    "HTTP/2: heads of 3,500 indexed fields": lambda: _streams(2000, [("a", "b")] * 3500),
    "TLS: records of one byte": lambda: _CHUNKED + b"100000\r\n" + b"x" * 300_000,
}


def _in_tiny_records(sock: socket.socket, certificate: Certificate, content: bytes) -> bytes:
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = ssl.create_default_context(cafile=certificate.authority).wrap_bio(
        incoming, outgoing, False, SERVER_NAME
    )
    while True:
        with suppress(ssl.SSLWantReadError):
            tls.do_handshake()
            break
        sock.sendall(outgoing.read())
        incoming.write(sock.recv(MIB))
    for at in range(len(content)):
        tls.write(content[at : at + 1])
    return outgoing.read()


def _send(sock: socket.socket, data: bytes) -> None:
    with suppress(OSError):
        sock.sendall(data)


def _discard(sock: socket.socket) -> None:
    with suppress(OSError):
        while sock.recv(MIB):
            pass


def longest_call_ms(port: int, flooded: socket.socket, data: bytes) -> float:
    longest, ends = 0.0, time.perf_counter() + _SECONDS
    with socket.create_connection((HOST, port), timeout=30) as sock:
        threads = [
            threading.Thread(target=_send, args=(flooded, data)),
            threading.Thread(target=_discard, args=(flooded,)),
        ]
        for thread in threads:
            thread.start()
        while (began := time.perf_counter()) < ends:
            sock.sendall(request(path="/upload"))
            answer = b""
            while not answer.partition(b"\r\n\r\n")[2]:
                require(piece := sock.recv(4096), "a small call was cut")
                answer += piece
            require(answer.startswith(b"HTTP/1.1 200"), f"a small call got {answer[:400]!r}")
            longest = max(longest, time.perf_counter() - began)
    with suppress(OSError):
        flooded.shutdown(socket.SHUT_RDWR)
    for thread in threads:
        thread.join()
    return longest * 1000


def _service(lab: Lab, origin: tuple[int, ...], tls: Certificate | None) -> Service:
    service = Service(lab.port(), origin, listener_tls=tls)
    return replace(service, route_policy={"match": {"listener": service.name, "path": "/upload"}})


def measure(command: str | None, name: str) -> list[str]:
    with Lab() as lab:
        origin, certificate = (start_origin(lab),), Certificate.issue(lab)
        plain, secure = _service(lab, origin, None), _service(lab, origin, certificate)
        sidefuse_peer(command).start(lab, plain, secure)
        is_tls, data = name.startswith("TLS"), FLOODS[name]()
        if name.startswith("HTTP/2"):  # The first such connection imports the code for it.
            with socket.create_connection((HOST, plain.port)) as first:
                first.sendall(_PREFACE)
                first.recv(1)
        with socket.create_connection((HOST, (secure if is_tls else plain).port)) as flooded:
            if is_tls:
                data = _in_tiny_records(flooded, certificate, data)
            return [name, f"{longest_call_ms(plain.port, flooded, data):.1f}"]


def main() -> None:
    parser = ArgumentParser(prog="python -m bench.limits.floods", description=__doc__)
    parser.add_argument("--sidefuse", metavar="PATH", help="default: the installed one, else the source")
    command = parser.parse_args().sidefuse
    rows = [measure(command, name) for name in FLOODS]
    print(machine(), table(["from one caller", "another's longest call, ms"], rows), sep="\n\n")


if __name__ == "__main__":
    main()
