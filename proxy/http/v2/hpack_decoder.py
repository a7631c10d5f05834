"""Reads header blocks (RFC 7541), with the tables and the Huffman code of the hpack library.

The library's own loop wraps, copies and logs each field, which is most of what a head costs. And it is not
compiled, so one large value would hold the event loop for tens of milliseconds.
"""

from typing import Final

from hpack import HPACKError
from hpack.huffman_table import HUFFMAN_COMPLETE, HUFFMAN_EMIT_SYMBOL, HUFFMAN_FAIL, HUFFMAN_TABLE
from hpack.table import HeaderTable

from proxy.http.v2 import frames
from proxy.http.v2.fields import Fields
from proxy.http.v2.frames import Violation

_TABLE_SIZE: Final = 4096  # The default, which the proxy's settings leave alone.

# Many peers spell out the same strings in each block, so the short ones are remembered. Timing shows of
# them no more than sizes show of the dynamic table, and the same rules hold (section 7.1): each
# connection has its own, and a field that is never to be indexed stays out.
_MOST_REMEMBERED: Final = 64
_LONGEST_REMEMBERED: Final = 64

# For each state and four bits of input: the next state, flags and a byte of output.
_STEPS: Final[list[tuple[int, int, int]]] = HUFFMAN_TABLE
_COMPLETE: Final[int] = HUFFMAN_COMPLETE
_EMITS: Final[int] = HUFFMAN_EMIT_SYMBOL
_FAILS: Final[int] = HUFFMAN_FAIL


def _from_huffman(coded: bytes) -> bytes:
    plain: list[int] = []
    state, flags = 0, _COMPLETE
    for at in range(2 * len(coded)):
        byte = coded[at >> 1]
        state, flags, symbol = _STEPS[state << 4 | (byte & 15 if at & 1 else byte >> 4)]
        if flags & _FAILS:
            raise HPACKError
        if flags & _EMITS:
            plain.append(symbol)
    if not flags & _COMPLETE:
        raise HPACKError
    return bytes(plain)


class Decoder:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._table = HeaderTable()
        self._remembered: dict[bytes, bytes] = {}
        self._at = 0

    def decode(self, block: bytes) -> Fields:
        """Raises Violation, after which the tables of the two ends differ."""
        try:
            return self._fields(block)
        except HPACKError, IndexError:
            raise Violation(frames.COMPRESSION_ERROR, "A header block cannot be decoded") from None

    def _fields(self, block: bytes) -> Fields:
        fields: Fields = []
        size = self._at = 0
        while self._at < len(block):
            first = block[self._at]
            if first & 0x80:
                name, value = self._table.get_by_index(self._integer(block, 0x7F))
            elif first & 0x40:
                name, value = self._literal(block, 0x3F, True)
                self._table.add(name, value)
            elif first & 0x20:
                table_size = self._integer(block, 0x1F)
                if fields or table_size > _TABLE_SIZE:
                    raise HPACKError
                self._table.maxsize = table_size
                continue
            else:
                name, value = self._literal(block, 0x0F, not first & 0x10)
            fields.append((name, value))
            size += len(name) + len(value) + 32
            if size > self._limit:
                raise Violation(frames.ENHANCE_YOUR_CALM, "A head is far too large")
        return fields

    def _literal(self, block: bytes, mask: int, may_remember: bool) -> tuple[bytes, bytes]:
        index = self._integer(block, mask)
        name: bytes = self._table.get_by_index(index)[0] if index else self._string(block, may_remember)
        return name, self._string(block, may_remember)

    def _string(self, block: bytes, may_remember: bool) -> bytes:
        is_coded = block[self._at] & 0x80
        length = self._integer(block, 0x7F)
        text = block[self._at : self._at + length]
        self._at += length
        if len(text) < length:
            raise HPACKError
        if not is_coded:
            return text
        if not may_remember or length > _LONGEST_REMEMBERED:
            return _from_huffman(text)
        plain = self._remembered.get(text)
        if plain is None:
            if len(self._remembered) == _MOST_REMEMBERED:
                self._remembered.clear()
            plain = self._remembered[text] = _from_huffman(text)
        return plain

    def _integer(self, block: bytes, mask: int) -> int:
        """Section 5.1. No index or length needs more than five further bytes."""
        number = block[self._at] & mask
        self._at += 1
        if number < mask:
            return number
        for shift in range(0, 35, 7):
            digit = block[self._at]
            self._at += 1
            number += (digit & 0x7F) << shift
            if digit < 0x80:
                return number
        raise HPACKError
