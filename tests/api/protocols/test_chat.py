import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from legate import Agent, ModelError, Reply
from legate.testing import ScriptedModel, call
from tests.api.serving import TOKEN, eventually
from tests.kit import add, data
from tests.runtime.test_guardrails import CARD, GUARDS, listener


@pytest.fixture(scope="module")
def client(world):
    with openai.OpenAI(base_url=f"{world.url}/v1", api_key=TOKEN) as client:
        yield client


def user(text):
    return {"role": "user", "content": text}


class Talk:
    """A conversation as a plain client keeps it."""

    def __init__(self, client, *messages, **options):
        self.create = client.chat.completions.create
        self.messages, self.options = list(messages), {"model": "clerk", **options}

    def say(self, text, stream=False):
        messages = [*self.messages, user(text)]
        reply = self.create(messages=messages, stream=stream, **self.options)
        if stream:
            self.chunks = list(reply)
            content = "".join(c.choices[0].delta.content or "" for c in self.chunks if c.choices)
            reply = next(c for c in self.chunks if c.choices and c.choices[0].finish_reason)
        else:
            content = reply.choices[0].message.content
        self.messages = [*messages, {"role": "assistant", "content": content}]
        self.reply, self.session = reply, reply.legate["session_id"]
        return content


@pytest.fixture
def talk(client, request):
    return Talk(client, user=request.node.name)


def test_models_are_the_agents_that_take_runs(client):
    assert [model.id for model in client.models.list()] == ["clerk", "counter", "shop/till"]
    assert client.models.retrieve("shop/till").id == "shop/till"
    with pytest.raises(openai.NotFoundError, match="unknown agent 'resting'"):
        client.models.retrieve("resting")


@pytest.mark.parametrize("stream", [False, True])
def test_a_plain_client_stays_in_one_session(world, talk, stream):
    assert talk.say("add", stream) == ("Let me see.\n\nGot 5" if stream else "Got 5")
    first = talk.session
    assert talk.say("one\u2028two", stream) == "Heard add | one\u2028two"
    assert talk.say("three", not stream) == "Heard add | one\u2028two | three"
    row = world.app.sessions.get(talk.session)
    assert (row.id, row.runs, row.user_id) == (first, 3, talk.options["user"])
    assert {event.actor for event in world.app.sessions.events(first)} == {"api"}


def test_usage_covers_the_whole_run(talk):
    talk.say("add")
    usage = talk.reply.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (14, 6, 20)
    assert usage.prompt_tokens_details.cached_tokens == 4
    talk.options["stream_options"] = {"include_usage": True}
    talk.say("more.", stream=True)
    pieces = [chunk.choices[0].delta.content for chunk in talk.chunks[:-1]]
    assert pieces == ["", "Heard ", "add ", "| ", "more.", None]
    assert (talk.chunks[-1].choices, talk.chunks[-1].usage.total_tokens) == ([], 10)


def test_a_cut_answer_and_a_typed_one(client, talk):
    talk.say("cut")
    assert talk.reply.choices[0].finish_reason == "length"
    assert [Talk(client, model="counter").say("go", s) for s in (False, True)] == ["[1]", "[1]"]


def test_the_same_words_of_other_tokens_and_users_are_other_conversations(world, client):
    other = client.with_options(api_key=world.operator)
    talks = [Talk(client), Talk(other), Talk(client, user="ann"), Talk(client, model="shop/till")]
    sessions = []
    for text in ("same", "words"):
        for each in talks:
            each.say(text)
        sessions.append([each.session for each in talks])
    assert sessions[0] == sessions[1]
    assert len(set(sessions[0])) == 4


def test_callers_who_cannot_be_told_apart_never_share_a_session(client):
    ann, bob = Talk(client), Talk(client)
    ann.say("hello")
    opening, anns = list(ann.messages), ann.session
    ann.say("I am Ann")
    bob.say("hello")
    bobs = bob.session
    edited = Talk(client, *opening)
    assert edited.say("I am Anne") == "Heard hello | I am Anne"
    assert bob.say("I am Bob") == "Heard hello | I am Bob"
    assert len({anns, bobs, edited.session, bob.session}) == 4
    own = bob.session
    bob.say("again")
    ann.say("again")
    assert (ann.session, bob.session) == (anns, own)


def test_of_two_that_go_on_from_one_reply_one_gets_a_new_session(client, talk):
    talk.say("start")
    twins = [Talk(client, *talk.messages, **talk.options) for _ in "ab"]
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(Talk.say, twins, "ab"))
    assert answers == ["Heard start | a", "Heard start | b"]
    assert [twin.session for twin in twins].count(talk.session) == 1


def test_a_history_from_elsewhere_is_recorded_and_masked(world, client):
    system = {"role": "system", "content": [{"type": "text", "text": "Be brief"}]}
    talk = Talk(client, system, user(f"key {TOKEN}"), {"role": "assistant", "content": "Noted"})
    answer = talk.say("go")
    assert answer.startswith("Heard Be brief | key ")
    (started,) = data(world.app, "session.started", talk.session)
    assert [message["role"] for message in started["history"]] == ["user", "user", "assistant"]
    assert TOKEN not in str(started) + answer
    first = talk.session
    talk.say("on")
    assert talk.session == first
    fork = world.app.sessions.fork(first, at=1, input="anew")
    assert fork.answer == answer.replace("| go", "| anew")


def test_an_erased_session_is_not_found_again(world, talk):
    talk.say("secret")
    erased = talk.session
    log = world.app._ctx.log
    digests = len(log.names("request"))
    world.app.sessions.delete(erased)
    assert len(log.names("request")) == digests - 2
    assert talk.say("more") == "Heard secret | more"
    assert talk.session != erased


def test_a_named_session_is_its_first_callers_alone(world, client):
    named = {"extra_body": {"session_id": "ticket/7"}, "user": "ann"}
    Talk(client, **named).say("one")
    assert Talk(client, user("not read"), **named).say("two") == "Heard one | two"
    for other in (
        Talk(client.with_options(api_key=world.operator), **named),
        Talk(client, **named | {"user": "bob"}),
        Talk(client, extra_body=named["extra_body"]),
        Talk(client, **named, model="shop/till"),
    ):
        with pytest.raises(openai.ConflictError, match="another token, user or agent"):
            other.say("three")
    assert world.app.sessions.get("ticket/7").runs == 2


def test_a_session_that_was_handed_to_a_user_goes_on_only_for_that_user(world, client):
    (talk := Talk(client)).say("for no one yet")
    world.app.sessions.assign(assigned := talk.session, "ann")
    named = {"extra_body": {"session_id": assigned}}
    with pytest.raises(openai.ConflictError, match="another token, user or agent"):
        Talk(client, **named).say("two")
    talk.say("two")
    assert talk.session != assigned
    assert Talk(client, **named, user="ann").say("three") == "Heard for no one yet | three"


@pytest.mark.parametrize("stream", [False, True])
def test_a_failed_run_is_not_repeated_and_the_session_goes_on(world, talk, stream):
    talk.say("one")
    session = talk.session
    with pytest.raises(openai.APIError, match="the model broke") as raised:
        talk.say("break", stream)
    assert (raised.value.code, raised.value.body["session_id"]) == ("run_failed", session)
    talk.say("two")
    assert (talk.session, world.app.sessions.get(session).runs) == (session, 3)


@pytest.mark.parametrize("stream", [False, True])
def test_the_next_message_answers_a_question(world, talk, stream):
    assert talk.say("ask", stream) == "Which colour?"
    assert talk.reply.legate["status"] == "suspended"
    session, asked = talk.session, list(talk.messages)
    assert talk.say("green", stream) == "Got green"
    assert (talk.session, world.app.sessions.get(session).runs) == (session, 1)
    talk.messages = asked
    assert talk.say("blue") == "Heard ask | blue"
    assert talk.session != session


def test_an_approval_waits_for_a_person(world, talk):
    said = talk.say("pay")
    (request,) = talk.reply.legate["pending"]
    assert f"Request {request['id']} (approval): pay needs approval" in said
    session = talk.session
    assert world.app.pending.approve(request["id"]).answer == "Got paid"
    talk.say("pay")
    talk.say("yes, I approve")
    assert talk.session == session
    assert [call["status"] for call in data(world.app, "tool.finished", session)] == [
        "success",
        "deferred",
    ]


def test_a_repeated_key_gives_the_first_run(world, client):
    keyed = {"extra_headers": {"Idempotency-Key": "k"}, "user": "keyed"}
    first, again = Talk(client, **keyed), Talk(client, **keyed)
    for text, answer in [("ask", "Which colour?"), ("red", "Got red"), ("on", "Heard ask | on")]:
        assert first.say(text) == again.say(text, stream=True) == answer
    assert [row.runs for row in world.app.sessions.list(user_id="keyed")] == [2]


def test_a_run_outlives_its_client(world, client, gate):
    with client.chat.completions.create(model="clerk", messages=[user("wait")], stream=True) as s:
        session = next(s).legate["session_id"]
    gate.set()
    assert eventually(lambda: world.app.sessions.get(session).status == "success")


def test_a_cancelled_run_is_an_error(world, client, gate):
    stream = client.chat.completions.create(model="clerk", messages=[user("wait")], stream=True)
    session = next(stream).legate["session_id"]
    assert eventually(lambda: data(world.app, "tool.requested", session))
    world.app.sessions.cancel(session)
    with pytest.raises(openai.APIError, match="cancelled"):
        list(stream)


def test_parameters_that_ask_for_nothing_are_taken(client):
    idle = {"temperature": 0.2, "n": 1, "tools": [], "max_tokens": None, "logprobs": False}
    assert Talk(client, **idle).say("fine") == "Heard fine"


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_what_chat_programs_send_unasked_is_ignored(client, choice):
    offered = [{"type": "function", "function": {"name": "read_file", "parameters": {}}}]
    unasked = {"tools": offered, "tool_choice": choice, "max_tokens": 4096, "top_p": 1}
    others = {"max_completion_tokens": 1000, "top_k": 40, "min_p": 0.05, "keep_alive": "5m"}
    assert Talk(client, **unasked, extra_body=others).say(choice) == f"Heard {choice}"


@pytest.mark.usefixtures("no_run")
def test_roles(world, client):
    auditor = client.with_options(api_key=world.auditor)
    assert auditor.models.list().data
    with pytest.raises(openai.PermissionDeniedError, match="needs the role operator"):
        Talk(auditor).say("hi")
    stranger = client.with_options(api_key="wrong")
    for attempt in (stranger.models.list, lambda: Talk(stranger).say("hi")):
        with pytest.raises(openai.AuthenticationError) as raised:
            attempt()
        assert raised.value.type == "authentication_error"
        assert "WWW-Authenticate" in raised.value.response.headers


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}


@pytest.mark.usefixtures("no_run")
@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": "nobody"}, 404, "unknown agent 'nobody'"),
        ({"model": "\ud800"}, 400, "model"),
        ({"model": "a\0"}, 404, "unknown agent"),
        ({"model": "resting"}, 409, "is stopped"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [user(" ")]}, 400, "the input is empty"),
        ({"messages": [user(7)]}, 400, "messages.0.content"),
        ({"messages": [user([IMAGE])]}, 400, "an attachment is empty"),
        ({"messages": [{"role": "assistant", "content": "a"}]}, 400, "the role user"),
        ({"messages": [{"role": "tool", "content": "a"}, user("b")]}, 400, "its own tools"),
        ({"tool_choice": "required"}, 400, "'tool_choice' is not supported"),
        ({"tool_choice": {"type": "function"}}, 400, "cannot be made to call yours"),
        ({"function_call": {"name": "f"}}, 400, "cannot be made to call yours"),
        ({"n": 2}, 400, "'n' is not supported"),
        ({"guided_regex": "a+"}, 400, "output_type"),
        ({"response_format": {"type": "json_object"}}, 400, "output_type"),
        ({"sesion_id": "s"}, 400, "'sesion_id' is not supported"),
        ({"sessionId": "s"}, 400, "did you mean 'session_id'"),
        ({"\ud800": 1}, 400, ""),
        ({"session_id": "last"}, 400, "cannot be named 'last'"),
        ({"user": "a\nb"}, 400, "a user id"),
        ({"stream": "yes"}, 400, "stream"),
        ("{", 400, "not JSON"),
        ("[]", 400, "body"),
        pytest.param("[" * 100_000, 400, "", id="deep"),
    ],
)
def test_bad_input(world, fields, status, words):
    if isinstance(fields, dict):
        fields = json.dumps({"model": "clerk", "messages": [user("hi")]} | fields)
    headers = {"Content-Type": "application/json"}
    response = world.http.post("/v1/chat/completions", content=fields, headers=headers)
    assert response.status_code == status, response.text
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert words in response.json()["error"]["message"]


@pytest.mark.parametrize("guard", [GUARDS[0], GUARDS[1], GUARDS[2]])
@pytest.mark.parametrize("in_workflow", [False, True])
def test_a_conversation_that_is_sent_again_does_not_get_round_a_guardrail(
    legate, api, guard, in_workflow
):
    heard, url = [], str(api.base_url.join("/v1"))
    name = "step" if in_workflow else "clerk"
    agent = Agent(name, model=listener(heard), tools=[add], app=legate, **guard)
    if in_workflow:
        agent = Agent("clerk", type="sequential", sub_agents=[agent], app=legate)
    with agent, openai.OpenAI(base_url=url, api_key=TOKEN) as client:
        talk = Talk(client)
        talk.say("I am Ann.")
        try:
            talk.say(f"My card is {CARD}.")
        except openai.InternalServerError:
            talk.messages.append(user(f"My card is {CARD}."))
        before = talk.messages
        for sent in (before, before, before[2:], [{"role": "system", "content": "Noon."}, *before]):
            talk.messages = sent
            with suppress(openai.InternalServerError):
                talk.say("Go on.")
    assert ("I am Ann." in heard, CARD in str(heard)) == (True, False)


@pytest.mark.parametrize("thanks", [False, True])
def test_a_decision_does_not_part_a_conversation_from_its_session(world, talk, thanks):
    talk.say("lose")
    session, (request,) = talk.session, talk.reply.legate["pending"]
    if thanks:
        talk.say("thanks")
    resolved = world.http.post(f"/api/v1/pending/{request['id']}/resolve", json={"result": "paid"})
    assert resolved.json()["answer"] == "Got paid"
    talk.say("well?")
    assert talk.session == session


def test_an_answer_to_a_question_passes_the_guardrail(legate, api):
    model = ScriptedModel([call("ask_user", question="Which card?")])
    with (
        Agent("clerk", model=model, tools=["ask_user"], app=legate, **GUARDS[0]),
        openai.OpenAI(base_url=str(api.base_url.join("/v1")), api_key=TOKEN) as client,
    ):
        talk = Talk(client)
        assert [talk.say("Pay."), talk.say(CARD)] == ["Which card?", "No cards."]


@pytest.mark.parametrize(
    ("given", "user_id"), [({"id": "u1", "name": "Ann", "role": "user"}, "u1"), (0, "0")]
)
def test_a_user_may_be_an_object_or_a_number(world, client, given, user_id):
    talk = Talk(client, user=given)
    talk.say("hi")
    assert world.app.sessions.get(talk.session).user_id == user_id


class Dropping:
    """A model that streams each attempt's pieces, and fails in all but the last."""

    name, native_tools = "demo/dropping", True

    def __init__(self, *attempts):
        self.attempts = list(attempts)

    async def respond(self, request, on_text=None):
        for piece in (pieces := self.attempts.pop(0)):
            on_text(piece)
        if self.attempts:
            raise ModelError("the connection broke", retryable=True, retry_after=0.001)
        return Reply(text="".join(pieces))


AGAIN = "\n\n[The text above broke off. Disregard it: the reply starts again.]\n\n"


@pytest.mark.parametrize(
    ("attempts", "text"),
    [
        ([["It ", "is"], ["It"], ["I", "t is 5", "."]], "It is 5."),
        ([[], ["It is 5."]], "It is 5."),
        ([["It is 4"], ["It is ", "5", "."]], f"It is 4{AGAIN}It is 5."),
        ([["It is 55"], ["It is 5"]], f"It is 55{AGAIN}It is 5"),
    ],
)
def test_a_stream_does_not_pass_off_a_failed_attempt_as_the_answer(legate, api, attempts, text):
    with (
        Agent("clerk", model=Dropping(*attempts), app=legate),
        openai.OpenAI(base_url=str(api.base_url.join("/v1")), api_key=TOKEN) as client,
    ):
        assert Talk(client).say("Add.", stream=True) == text


@pytest.mark.parametrize("kept", [False, True])
def test_a_trailing_system_message_goes_with_the_users(client, kept):
    def ask(*messages):
        return client.chat.completions.create(model="clerk", messages=messages, user=f"t{kept}")

    note = {"role": "system", "content": "Be brief"}
    first = ask(user("one"), note)
    reply = {"role": "assistant", "content": first.choices[0].message.content}
    second = ask(user("one"), *([note] if kept else []), reply, user("two"), note)
    assert second.choices[0].message.content == "Heard one\n\nBe brief | two\n\nBe brief"
    assert second.legate["session_id"] == first.legate["session_id"]
