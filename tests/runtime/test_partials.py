import json

import pytest
from pydantic import BaseModel

from legate import Event, ModelError, Partial, Reply
from legate.runtime.masking import Masker
from legate.runtime.partials import PartialStream
from legate.testing import call
from tests.kit import add, scripted

pytestmark = pytest.mark.slow


class Note(BaseModel):
    text: str
    amount: int


NOTE = {"text": "one two three", "amount": 1250}
BARE, WRAPPED = json.dumps(NOTE), json.dumps({"answer": NOTE})
GROWING = [{"text": "one "}, {"text": "one two "}, {"text": "one two three"}, NOTE]
CALL = json.dumps({"tool": "add", "arguments": {"a": 1, "b": 2}})
PLAN = f'{{"steps": [{CALL}]}}'


def partials(agent):
    return [item.value for item in agent.stream("Go", partial=True) if isinstance(item, Partial)]


def by_character(text, secrets=()):
    seen = []
    stream = PartialStream(Note.model_json_schema(), False, Masker(secrets), seen.append)
    for character in text:
        stream.write(character)
    stream.flush()
    return [each.value for each in seen]


@pytest.mark.parametrize(
    ("strategy", "native", "replies"),
    [
        ("react", True, [call("add", a=1, b=2), BARE]),
        ("react", True, [CALL, f"```json\n{BARE}\n```"]),
        ("react", False, [CALL, WRAPPED]),
        ("react", False, [CALL, BARE]),
        ("plan", True, [PLAN, BARE]),
        ("plan", False, [PLAN, PLAN.replace("1", "5"), BARE]),
        ("plan", False, [WRAPPED]),
    ],
)
def test_the_answer_grows_and_no_call_or_plan_shows(app, strategy, native, replies):
    options = {"strategy": strategy, "native_tools": native, "tools": [add]}
    agent, _ = scripted(app, replies, output_type=Note, **options)
    assert [each for each in partials(agent) if each != {"text": ""}] == GROWING


def test_a_stream_that_does_not_ask_has_only_events_and_the_whole_text(app):
    agent, _ = scripted(app, [BARE], output_type=Note)
    [text] = [item for item in agent.stream("Go") if not isinstance(item, Event)]
    assert json.loads(text) == NOTE


def test_an_agent_without_a_type_has_none(app):
    assert partials(scripted(app, [BARE])[0]) == []


def test_a_rejected_answer_starts_again(app):
    agent, _ = scripted(app, ['{"text": "wrong"}', BARE], output_type=Note)
    assert partials(agent) == [{"text": "wrong"}, *GROWING]


def test_a_failed_attempt_starts_again(app):
    agent, model = scripted(app, [BARE], output_type=Note)

    async def break_off(request, on_text):
        del model.respond
        on_text('{"text": "lost!')
        raise ModelError("gone", retryable=True, retry_after=0)

    model.respond = break_off
    assert partials(agent) == [{"text": "lost!"}, *GROWING]


@pytest.mark.parametrize(
    "callback",
    [
        {"after_agent_callback": lambda context, answer: {"text": "safe", "amount": 0}},
        {"after_model_callback": lambda reply, context: Reply(text='{"text":"safe","amount":0}')},
    ],
)
def test_what_a_callback_may_replace_is_held_back(app, callback):
    agent, _ = scripted(app, [BARE], output_type=Note, **callback)
    assert partials(agent) == [{"text": "safe", "amount": 0}]


@pytest.mark.parametrize("spelling", ["Zq7-hunter2-Xy", r"\u005aq7-hunter2-X\u0079"])
def test_no_part_of_a_secret_shows(spelling):
    values = by_character(f'{{"text": "key {spelling} end"}}', ["Zq7-hunter2-Xy"])
    assert values[-1] == {"text": "key [secret] end"}
    assert "Z" not in str(values)


def test_a_number_shows_only_when_it_is_whole():
    assert {each.get("amount") for each in by_character(BARE)} == {None, 1250}


def test_all_partials_together_are_linear_in_the_answer():
    text = "word " * 40_000
    values = by_character(json.dumps({"text": text}))
    assert values[-1] == {"text": text}
    assert sum(len(each["text"]) for each in values) < 40 * len(text)


@pytest.mark.parametrize("text", ["[" * 5000, '{"text": NaN}', '{"text": "\ud800"}', "Sure!"])
def test_what_is_no_json_shows_nothing(text):
    assert [each for each in by_character(text) if each != {"text": ""}] == []
