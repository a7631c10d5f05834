"""A policy's regular expressions mean what they do in Python, and never backtrack."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.config.regex import Regex

ATOMS = r"a B é / \. . \d \D \w \W \s \S [a-c] [^/] [^a\d] [\w-] [^\W_] [a&b] \< \{ a{ \x41 ^ \b \B \A \Z \n"
PATTERNS = st.recursive(
    st.sampled_from(ATOMS.split()),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "*?", "{2}", "{,2}", "{1,}"]))
        | st.builds("(?{}:{})".format, st.sampled_from("isam"), inner)
    ),
    max_leaves=5,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(PATTERNS, st.lists(st.text("aAbBé/.1٣_ \n&<{", max_size=3), min_size=10, max_size=20))
def test_it_matches_what_python_does(pattern, texts):
    regex = Regex.parse(pattern)
    assert [each for each in texts if regex.matches(each)] == [
        each for each in texts if re.fullmatch(pattern, each)
    ]


@pytest.mark.parametrize(
    ("pattern", "fits", "does_not"),
    [
        ("/a|/b", "/b", "/a/b"),
        ("^/a$", "/a", "/a\n"),
        (r"/\w+", "/café", "/a-b"),
        (r"(?a)/\w{1,255}", "/cafe", "/café"),
        ("(?ix) /a  # note", "/A", "/ a"),
        ("/(?P<id>[0-9]{,3})", "/", "/1234"),
    ],
)
def test_the_whole_path_must_match(pattern, fits, does_not):
    regex = Regex.parse(pattern)
    assert (regex.matches(fits), regex.matches(does_not)) == (True, False)


def test_a_path_that_would_backtrack_for_ever_is_judged():
    assert not Regex.parse("/(a+)+b").matches("/" + "a" * 60_000)


@pytest.mark.parametrize(
    ("pattern", "mend"),
    [
        ("/(?!admin).*", "a more specific route of their own"),
        ("/.*(?<=x)", "a more specific route of their own"),
        (r"/(a|b)/\1", "list the cases"),
        ("/a++", "write a plain group"),
        (r"/\w{1,255}", "write `+`"),
    ],
)
def test_what_cannot_be_matched_in_linear_time_is_refused_with_the_mend(pattern, mend):
    with pytest.raises(ValueError, match=re.escape(mend)):
        Regex.parse(pattern)
