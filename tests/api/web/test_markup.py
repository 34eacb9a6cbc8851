from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legate.api.web.markup import markdown, marked
from legate.formatting.wording import pretty

PIECES = [
    *("<script>", "<img src=x onerror=a>", "![a](https://a.test/b.png)", "[a](javascript:a)"),
    *("[a](/?token=x)", "[a](//a.test)", "<https://a.test>", '[a](https://a.test "x\\" y=")'),
    *("[", "](", ")", "![", '"', "`", "```", "\n", "\n\n", "|a|\n|-:|\n", "&#x202e;", "&lt;", "*"),
    *("[r]: data:text/html,x\n", "[r]", "\u202e", "https://a.test", "# ", "> ", "1. ", " "),
]
TAGS = {
    *("p", "a", "em", "strong", "s", "code", "pre", "br", "ul", "ol", "li", "blockquote"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}


class Checked(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert tag in TAGS or tag[0] == "h"
        assert dict(attrs).keys() <= {"href", "title", "rel", "target", "class", "start"}
        assert dict(attrs).get("href", "https://").startswith(("https://", "mailto:"))

    def handle_data(self, data):
        assert "\u202e" not in data


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_markdown_gives_only_harmless_elements(text):
    Checked().feed(markdown(text))


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("**a** <b>", "<strong>a</strong> &lt;b&gt;"),
        ("![cat](https://a.test/c.png)", 'target="_blank">image: cat</a>'),
        ("[a](javascript:b)", "[a](javascript:b)"),
        ("[a]()", "a"),
        ("*" * 50_001, "****"),
    ],
    ids=range(5),
)
def test_what_is_not_markup_stays_readable(text, part):
    assert part in markdown(text)
    Checked().feed(markdown(text))


def test_changed_words_are_marked_and_escaped():
    assert marked("pay <b> 5 now", "pay <b> 7 now") == (
        "pay &lt;b&gt; <del>5</del> now",
        "pay &lt;b&gt; <ins>7</ins> now",
    )


def test_text_is_indented_only_if_that_loses_nothing():
    assert pretty('{"a":[1]}') == '{\n  "a": [\n    1\n  ]\n}'
    for text in ('{"a": 1, "a": 2}', "[1.10]", "[1", "7"):
        assert pretty(text) == text
