import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greenlane_worker.masking import MaskedStream, Secrets

KEY = f"-----BEGIN KEY-----\n{'Ab1' * 11}\n{'Cd2' * 11}\n-----END KEY-----\n"


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text("ab", min_size=1, max_size=5), min_size=1), st.lists(st.text("abc", max_size=6)))
def test_where_the_output_is_cut_makes_no_difference(values, chunks):
    secrets = Secrets(values)
    stream = MaskedStream(secrets)
    masked = b"".join(stream.feed(chunk.encode()) for chunk in chunks) + stream.feed(b"", last=True)
    assert masked == secrets.mask("".join(chunks).encode())
    assert not any(value.encode() in masked for value in values)


def test_only_what_may_begin_a_secret_is_held_back():
    stream = MaskedStream(Secrets(["hunter2", ""]))
    assert [stream.feed(chunk) for chunk in (b"50%\r", b"key hun", b"ter2 hun", b"gry\n")] == [
        b"50%\r",
        b"key ",
        b"*** ",
        b"hungry\n",
    ]


def test_a_secret_of_several_lines_is_masked_line_by_line():
    secrets = Secrets([KEY, '{\n  "key": "0123456789"\n}'])
    assert secrets.mask_text(KEY.replace("\n", "\r\n[rank 0] ")) == "***\r\n[rank 0] " * 4
    assert secrets.mask_text("{ braces }") == "{ braces }"
    assert set(secrets.mask(base64.encodebytes(KEY.encode()))) == set(b"*\n")


@pytest.mark.parametrize("encode", [json.dumps, repr, lambda text: quote(text, safe="")])
def test_a_quoted_secret_is_masked(encode):
    secret = "p@ss/\"wörd\\'x"
    assert Secrets([secret]).mask_text(encode(secret)).strip("\"'") == "***"


@pytest.mark.parametrize("before", ["", "u:", "us:", "use:"])
def test_a_secret_is_masked_within_base64(before):
    secret = "glpat-0123456789abcdefghij"
    masked = Secrets([secret]).mask(base64.b64encode(f"{before}{secret}\n".encode()))
    assert b"***" in masked
    assert len(masked) <= 3 + 8 + 4
