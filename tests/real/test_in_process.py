"""What only the in-process runtime has to get right."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from legate.domain.messages import Message, ModelError, Request
from legate.models.local import LocalModel
from tests.kit import run_python

pytestmark = pytest.mark.real_models

ENDLESS = {"type": "array", "items": {"const": 1}, "minItems": 2000}


def ask(text="What is the capital of France?", system="Answer in one sentence.", **options):
    return Request("small", system, [Message(role="user", text=text)], **options)


@pytest.fixture
async def model(small_gguf):
    model = LocalModel(str(small_gguf), context_window=2048)
    yield model
    await model.deactivate()


@pytest.fixture
async def chunks(model):
    """Every chunk that llama.cpp produces, whether or not anyone still waits for it."""
    await model.activate()
    seen, generate = [], model._engine.generate

    def watch(body, schema, on_chunk, abandoned):
        generate(body, schema, lambda chunk: (seen.append(chunk), on_chunk(chunk)), abandoned)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model._engine, "generate", watch)
        yield seen


async def test_a_shared_prefix_is_read_once_even_with_another_conversation_between(model):
    rules = ask(system="Be brief and kind. " * 30)
    first = await model.respond(rules)
    await model.respond(ask())
    again = await model.respond(replace(rules, messages=[Message(role="user", text="Say hello.")]))
    assert first.usage.cached_tokens == 0
    assert again.usage.cached_tokens >= 150


async def test_concurrent_calls_get_their_own_replies(model):
    questions = [ask(f"What is the capital of {land}?") for land in ("France", "Japan")]
    france, japan = await asyncio.gather(*map(model.respond, questions))
    assert "Paris" in france.text
    assert "Tokyo" in japan.text


async def test_a_reply_ends_at_the_output_limit(small_gguf):
    model = LocalModel(str(small_gguf), context_window=2048, max_output_tokens=8)
    reply = await model.respond(ask(output_schema=ENDLESS))
    await model.deactivate()
    assert (reply.truncated, reply.usage.output_tokens) == (True, 8)


async def test_a_schema_that_cannot_be_enforced_is_an_error(model):
    with pytest.raises(ModelError, match="cannot enforce the output schema"):
        await model.respond(ask(output_schema={"$ref": "#/$defs/Absent"}))


async def test_cancelling_stops_the_generation(model, chunks):
    call = asyncio.create_task(model.respond(ask(output_schema=ENDLESS), lambda _: call.cancel()))
    with pytest.raises(asyncio.CancelledError):
        await call
    assert "Paris" in (await model.respond(ask())).text
    finishes = {choice["finish_reason"] for chunk in chunks for choice in chunk["choices"]}
    assert finishes == {None, "stop"}  # The endless reply never reached "length".


async def test_cancelling_stops_the_reading_of_a_long_prompt(model, chunks):
    call = asyncio.create_task(model.respond(ask("word " * 1900)))
    while not chunks and not call.done():
        await asyncio.sleep(0.01)
    call.cancel()
    assert "Paris" in (await model.respond(ask())).text
    progress = [chunk["prompt_progress"] for chunk in chunks if "prompt_progress" in chunk]
    assert max(step["processed"] for step in progress) < 1900


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_deactivating_frees_the_weights_and_the_next_call_loads_them(small_gguf, tmp_path):
    copy = tmp_path / "own.gguf"
    copy.write_bytes(small_gguf.read_bytes())
    model = LocalModel(str(copy), context_window=2048)
    for _ in range(2):
        assert "Paris" in (await model.respond(ask())).text
        assert str(copy) in Path("/proc/self/maps").read_text()
        await model.deactivate()
        assert str(copy) not in Path("/proc/self/maps").read_text()


def test_a_process_exits_silently_in_the_middle_of_a_reply(small_gguf):
    program = f"""
import asyncio, sys, threading
from legate.domain.messages import Message, Request
from legate.models.local import LocalModel
request = Request("small", "", [Message(role="user", text="Count.")], output_schema={ENDLESS})
begun = threading.Event()
async def main():
    call = LocalModel(sys.argv[1]).respond(request, lambda _: begun.set())
    await asyncio.gather(call, return_exceptions=True)
threading.Thread(target=asyncio.run, args=[main()], daemon=True).start()
assert begun.wait(120)
"""
    run = subprocess.run([sys.executable, "-c", program, small_gguf], capture_output=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, b"", b"")


def test_the_child_of_a_fork_loads_the_model_again(small_gguf):
    forks = f"""
        import os, signal
        from legate import Agent
        agent = Agent("a", model="local/{small_gguf}", instruction="Answer in one word.")
        assert agent.ask("Say yes.").success
        if not os.fork():
            signal.alarm(100)
            print(agent.ask("Say yes.").status, flush=True)
            agent.stop()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    assert run_python(forks) == "success\n"
