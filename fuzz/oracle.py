"""How h11, a parser that shares no code with the proxy, reads the same bytes."""

import re
from dataclasses import dataclass, field

import h11

# h11 refuses UTF-8 in a target, which the proxy passes on. An `@` is good there, and bad in a name.
_MASK = bytes(range(128)) + b"@" * 128

# The fields that each hop writes for itself (RFC 9110, section 7.6.1).
_OF_ONE_HOP = frozenset(
    b"connection content-length host keep-alive proxy-authenticate proxy-authorization proxy-connection te "
    b"transfer-encoding upgrade".split()
)

_STATUS_LINE = re.compile(rb"(?<=HTTP/1\.[01] \d{3} )[^\r\n]*")

_RARE_CHUNK_SIZE = re.compile(rb"\n(?:0{5}[0-9A-Fa-f]{16}|[0-9A-Fa-f]+[ \t]+;)")

Fields = list[tuple[bytes, bytes]]


@dataclass
class Message:
    """`rest` is what follows it, once it is `whole`."""

    method: bytes = b""
    target: bytes = b""
    status: int = 0
    fields: Fields = field(default_factory=list)
    body: bytes = b""
    trailers: Fields = field(default_factory=list)
    whole: bool = False
    error: str = ""  # Why the body is malformed.
    rest: bytes = b""

    @property
    def has_framing_in_trailers(self) -> bool:
        """h11 refuses such a message, and the proxy drops those trailers. Both are safe."""
        return "Transfer-Encoding" in self.error or "Content-Length" in self.error

    def end_to_end_fields(self) -> Fields:
        options = b",".join(value for name, value in self.fields if name == b"connection").lower()
        named = {option.strip() for option in options.split(b",")} - {b"close"}
        return [(name, value) for name, value in self.fields if name not in _OF_ONE_HOP | named]


def is_beyond_h11(requests: bytes, data: bytes) -> bool:
    """It cannot judge HTTP/2, or a chunk size that has over 20 digits or a space before its extension."""
    speaks_http2 = requests.lstrip(b"\r\n").startswith(b"PRI * HTTP/2.0\r\n\r\n")
    return speaks_http2 or _RARE_CHUNK_SIZE.search(data) is not None


def masked(data: bytes) -> bytes:
    return data.translate(_MASK)


def read_request(data: bytes) -> Message | None:
    """None if there is no good head."""
    return _read(h11.Connection(h11.SERVER), data, False)


def read_response(data: bytes, method: bytes, closed: bool) -> Message | None:
    """The first final response or 101, or else the last 1xx. `closed`: a clean close follows the data."""
    while True:
        # The proxy drops control characters from a reason phrase, where h11 would refuse some.
        data = _STATUS_LINE.sub(lambda line: line[0].translate(None, b"\0\v\f"), data, 1)
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("Host", "x"), ("Upgrade", "any")]))
        message = _read(parser, data, closed)
        if message is None or message.status >= 200 or message.status == 101 or not message.rest:
            return message
        data = message.rest


def _read(parser: h11.Connection, data: bytes, closed: bool) -> Message | None:
    data = masked(data).lstrip(b"\r\n")  # Empty lines may come first (RFC 9112, section 2.2).
    if not data:
        return None
    parser.receive_data(data)
    if closed:
        parser.receive_data(b"")
    message = None
    try:
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                message = Message(event.method, event.target, fields=list(event.headers))
            elif isinstance(event, h11.Response | h11.InformationalResponse):
                message = Message(status=event.status_code, fields=list(event.headers))
            assert message is not None
            if isinstance(event, h11.Data):
                message.body += event.data
            elif isinstance(event, h11.EndOfMessage):
                message.trailers = [each for each in event.headers if each[0] not in _OF_ONE_HOP]
            if isinstance(event, h11.EndOfMessage | h11.InformationalResponse):
                message.whole, message.rest = True, parser.trailing_data[0]
                break
    except h11.RemoteProtocolError as error:
        if message is not None:
            message.error = str(error)
    return message
