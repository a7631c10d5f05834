"""Paths are decoded as the standard library would, but for an escaped slash."""

import re
from urllib.parse import unquote_to_bytes

from hypothesis import given
from hypothesis import strategies as st

from proxy.messages.paths import decoded


@given(st.lists(st.sampled_from(b"% %% %2 %2f %2F %25 %32 %41 %c3 %A9 %zz 2 f F / a".split())).map(b"".join))
def test_decoding(path):
    assert decoded(path) == b"%2F".join(map(unquote_to_bytes, re.split(rb"%2[fF]", path)))
