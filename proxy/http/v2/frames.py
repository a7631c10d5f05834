"""The numbers of RFC 9113, and frames as bytes."""

import struct
from typing import Final

PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

# Kinds of frame.
DATA: Final = 0
HEADERS: Final = 1
PRIORITY_FRAME: Final = 2
RST_STREAM: Final = 3
SETTINGS: Final = 4
PUSH_PROMISE: Final = 5
PING: Final = 6
GOAWAY: Final = 7
WINDOW_UPDATE: Final = 8
CONTINUATION: Final = 9

# Flags.
END_STREAM: Final = 0x01
ACK: Final = 0x01
END_HEADERS: Final = 0x04
PADDED: Final = 0x08
PRIORITY: Final = 0x20

# Settings.
ENABLE_PUSH: Final = 2
MAX_CONCURRENT_STREAMS: Final = 3
INITIAL_WINDOW_SIZE: Final = 4
MAX_FRAME_SIZE: Final = 5
MAX_HEADER_LIST_SIZE: Final = 6

# Error codes.
NO_ERROR: Final = 0
PROTOCOL_ERROR: Final = 1
INTERNAL_ERROR: Final = 2
FLOW_CONTROL_ERROR: Final = 3
STREAM_CLOSED: Final = 5
FRAME_SIZE_ERROR: Final = 6
REFUSED_STREAM: Final = 7
CANCEL: Final = 8
COMPRESSION_ERROR: Final = 9
ENHANCE_YOUR_CALM: Final = 11
HTTP_1_1_REQUIRED: Final = 13

HEAD_SIZE: Final = 9
FRAME_SIZE: Final = 16384  # The largest that every peer takes.
DEFAULT_WINDOW: Final = 65535
LARGEST: Final = 0x7FFFFFFF  # Of windows and of stream ids.

_pack_head: Final = struct.Struct(">IBI").pack


class Violation(Exception):
    """The peer did something that ends the whole connection."""

    def __init__(self, code: int, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


def head(size: int, kind: int, flags: int, stream_id: int) -> bytes:
    return _pack_head(size << 8 | kind, flags, stream_id)


def word(number: int) -> bytes:
    return number.to_bytes(4, "big")


def read_word(data: bytes, at: int) -> int:
    """Four bytes, less the reserved first bit."""
    return (data[at] & 0x7F) << 24 | data[at + 1] << 16 | data[at + 2] << 8 | data[at + 3]


def settings(values: dict[int, int]) -> bytes:
    return b"".join([struct.pack(">HI", key, value) for key, value in values.items()])


def read_settings(payload: bytes) -> list[tuple[int, int]]:
    require_size(len(payload) % 6 == 0)
    return list(struct.iter_unpack(">HI", payload))


def unpadded(payload: bytes, flags: int) -> bytes:
    if not flags & PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise Violation(PROTOCOL_ERROR, "A frame has more padding than room")
    return payload[1 : len(payload) - payload[0]]


def check_priority(stream_id: int, priority: bytes) -> None:
    require_size(len(priority) == 5)
    if stream_id == 0 or read_word(priority, 0) == stream_id:
        raise Violation(PROTOCOL_ERROR, "A priority is for no stream, or makes one depend on itself")


def require_size(fits: bool) -> None:
    if not fits:
        raise Violation(FRAME_SIZE_ERROR, "A frame has the wrong size")
