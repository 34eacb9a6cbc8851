from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from legate.models import thinking
from legate.models.thinking import ThinkingFilter

TAGGED = {
    "<think>\nHmm.\n</think>\n\nHello.": "Hello.",
    "\n <think></think><thinking>More.</thinking> Hello </think>": "Hello </think>",
    '<thought>{"a": 0}</thought>{"a": 1}': '{"a": 1}',
    "<think>Never closed </thi": "",
    "</think>\n\nHello.": "Hello.",
}
UNOPENED = {
    "Hmm.\n</think>\n\nHello.": "Hello.",
    "Hmm.</think>Hello.": "Hello.",
    '"Hi", they say.\n</think>\n{"a": 1}': '{"a": 1}',
    "Only thoughts.</think>": "",
}
UNTOUCHED = [
    "  Hello. ",
    "<",
    "<thin ice>",
    "Use <think>these</think> tags.",
    "End with `</think>`.",
    "The </think> tag ends them.",
    "```\n</think>\n```",
    '{"tag": "a</think>b"}',
]


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(thinking, "_seen_to_omit_opening", set())


def filtered(model, text, cuts=()):
    passed = []
    thoughts = ThinkingFilter(model, passed.append)
    edges = [0, *sorted(cuts), len(text)]
    for start, end in pairwise(edges):
        thoughts.write(text[start:end])
    return thoughts.finish(), "".join(passed)


CUTS = st.sets(st.integers(0, 60)) | st.just(range(60))


@given(CUTS)
def test_thoughts_reach_neither_the_text_nor_the_stream_however_it_is_cut(cuts):
    for text, answer in (TAGGED | {text: text for text in UNTOUCHED}).items():
        assert filtered("openai/plain", text, cuts) == (answer, answer)


@given(CUTS)
def test_thoughts_with_only_a_closing_tag_are_held_back_for_models_that_write_them(cuts):
    for text, answer in (UNOPENED | {"No thoughts.": "No thoughts."}).items():
        assert filtered("openai/DeepSeek-R1-Distill", text, cuts) == (answer, answer)


def test_another_model_is_known_to_omit_the_opening_tag_after_one_reply():
    first, second = (filtered("openai/new", "Hmm.\n</think>\nHi.", range(20)) for _ in range(2))

    assert (first[0], second) == ("Hi.", ("Hi.", "Hi."))


def test_text_streams_at_once_where_thoughts_come_apart():
    passed = []
    thoughts = ThinkingFilter("openai/deepseek-r1", passed.append)

    thoughts.release()
    thoughts.write("Hi")

    assert passed == ["Hi"]
