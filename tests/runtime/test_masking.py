import html
import json
import re
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from legate.runtime.masking import Masker

SPELLINGS = {
    "as it is": str,
    "a path": quote,
    "a form": quote_plus,
    "a URL in a URL": lambda text: quote(quote(text, safe=""), safe=""),
    "lower-case escapes": lambda text: re.sub("%..", lambda m: m[0].lower(), quote(text, safe="")),
    "JSON": json.dumps,
    "JSON in UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "JSON in JSON": lambda text: json.dumps(json.dumps(text)),
    "JSON of .NET": lambda text: json.dumps(text).replace("+", r"\u002B"),
    "repr": repr,
    "repr of bytes": lambda text: repr(text.encode()),
    "HTML": html.escape,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@given(st.text("aZ9/+=&<>'\" \n\t:.-_ä€😀", min_size=2, max_size=12))
@example("ab/cd+ef==")
def test_a_secret_is_masked_however_it_is_escaped(spelling, middle):
    secret = f"MARKER{middle}end"
    said = SPELLINGS[spelling](secret)
    assert (
        Masker([secret])(f"a {said} b") == "a " + re.sub("(?s)MARKER.*end", "[secret]", said) + " b"
    )


def test_text_that_only_resembles_a_secret_stays():
    text = "MARKERab-cd+ef== MARKERab%2Fcd"
    assert Masker(["MARKERab/cd+ef=="])(text) == text
