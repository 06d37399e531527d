"""Taking a text a piece at a time gives what taking it whole would."""

import re
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from asyncrt._compiler import long_texts
from asyncrt._compiler.declarations import _NOT_CODE

WORD = re.compile(r"\bword\b")
PARTS = ["/*", "*/", "//", "\n", "\r", "\\", '"', "#", "word", "s", " ", "é", "filler " * 3]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS), max_size=60).map("".join))
def test_pieces_change_nothing(text):
    with mock.patch.multiple(long_texts, _PIECE=7, _OVERLAP=6):
        for pattern in (WORD, _NOT_CODE):
            assert long_texts.blank_out(pattern, text) == pattern.sub(" ", text)
        assert long_texts.replace(text, "\r\n", "\n") == text.replace("\r\n", "\n")
        assert long_texts.encode(text) == text.encode()
