"""The decoder reads every block as the hpack library's own does."""

import hpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.http.v2.frames import Violation
from proxy.http.v2.hpack_decoder import Decoder

LIMIT = 6000

TEXT = st.sampled_from([b":path", b"cookie", b"a", b"", b"v" * 127, b"w" * 2500]) | st.binary(max_size=80)
BLOCKS = st.tuples(
    st.lists(st.tuples(TEXT, TEXT, st.booleans()), max_size=6),
    st.booleans(),
    st.none() | st.sampled_from([0, 100, 4096, 4097]),
    st.none() | st.tuples(st.integers(0, 20), st.integers(0, 3), st.binary(max_size=2)),
)


def read(decode, block):
    try:
        return decode(block)
    except Violation as violation:
        return violation.code
    except hpack.HPACKError as error:
        return 11 if isinstance(error, hpack.OversizedHeaderListError) else 9


@settings(max_examples=500)
@given(st.lists(BLOCKS, max_size=6))
def test_blocks_whole_or_damaged(blocks):
    encoder, ours, theirs = hpack.Encoder(), Decoder(LIMIT), hpack.Decoder(LIMIT)
    for fields, huffman, table_size, damage in blocks * 2:
        if table_size is not None:
            encoder.header_table_size = table_size
        block = encoder.encode(fields, huffman)
        if damage is not None:
            at, dropped, added = damage
            block = block[:at] + added + block[at + dropped :]
        expected = read(lambda block: theirs.decode(block, raw=True), block)
        assert read(ours.decode, block) == expected
        if isinstance(expected, int):
            break


@pytest.mark.parametrize("block", [b"\x80", b"\xbe", b"\x82\x20", b"\x04\x02a", b"\xff" * 9000 + b"\0"])
def test_what_is_refused(block):
    assert read(Decoder(LIMIT).decode, block) == 9


def test_only_a_few_short_strings_are_remembered_and_no_secret():
    def is_remembered(first_byte, *values):
        reader, paths = Decoder(LIMIT), []
        for value in (*values, values[0]):
            block = hpack.Encoder().encode([(b":path", value, True)])
            paths.append(reader.decode(first_byte + block[1:])[0][1])
        assert paths == [*values, values[0]]
        return paths[0] is paths[-1]

    assert is_remembered(b"\x04", b"/a")
    assert not is_remembered(b"\x14", b"/a")
    assert not is_remembered(b"\x04", b"/a" * 50)
    assert not is_remembered(b"\x04", *[b"/%d" % number for number in range(65)])
