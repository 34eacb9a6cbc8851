"""`local/…`: the Model that puts llama.cpp's blocking calls behind the async protocol."""

from __future__ import annotations

import asyncio
import json
import threading
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from legate.domain.messages import NO_USAGE, ModelError, Reply, Request, Usage
from legate.domain.values import Json
from legate.extras import missing_extra
from legate.models.base import OnText
from legate.models.plain import plain_messages
from legate.models.thinking import ThinkingFilter
from legate.models.wire import given, merged
from legate.threads import in_thread

if TYPE_CHECKING:
    from legate.models.local.engine import Engine


class LocalModel:
    """A model in this process. `source` is `default`, a GGUF file or a Hugging Face repository.

    Objects with the same file and context window share one loaded copy, and take turns on it.
    """

    native_tools = False

    def __init__(
        self, source: str, *, context_window: int = 8192, max_output_tokens: int = 1024
    ) -> None:
        self.name = f"local/{source}"
        self._source = source
        self.context_window = context_window
        self._max_output_tokens = max_output_tokens
        self._engine: Engine | None = None

    async def activate(self) -> None:
        """Download, convert and load the model, as far as that has not been done."""
        engine = await self._attach()
        await in_thread(engine.load)

    async def deactivate(self) -> None:
        """Let go of the model. It is unloaded once no other object uses it."""
        engine, self._engine = self._engine, None
        if engine is not None:
            engine.users.discard(self)
            await in_thread(engine.unload)

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Reply to a request, activating the model if need be. Cancelling stops the generation."""
        thoughts, finish, usage = ThinkingFilter(self.name, on_text), None, NO_USAGE
        async with aclosing(self._chunks(request)) as chunks:
            async for chunk in chunks:
                if "error" in chunk:
                    raise self._failure(chunk["error"])
                if "usage" in chunk:
                    usage = _usage(chunk["usage"])
                for choice in chunk["choices"]:
                    finish = choice["finish_reason"] or finish
                    if choice["delta"].get("reasoning_content"):
                        thoughts.release()
                    thoughts.write(choice["delta"].get("content") or "")
        if finish is None:
            raise ModelError(f"{self.name} stopped before its reply was complete")
        text, truncated = thoughts.finish(), finish == "length"
        # Given a schema that it cannot compile, llama.cpp says nothing and decodes freely.
        if request.output_schema is not None and not truncated and not _is_json(text):
            raise ModelError(
                f"{self.name} cannot enforce the output schema: it is invalid, nothing fits it,"
                " or a stop sequence cut it short",
                usage=usage,
            )
        return Reply(text=text, usage=usage, truncated=truncated)

    async def _attach(self) -> Engine:
        engine = self._engine or await in_thread(self._prepare)
        engine.users.add(self)
        self._engine = engine
        return engine

    def _prepare(self) -> Engine:
        try:
            from legate.models.local.engine import shared_engine
            from legate.models.local.sources import gguf_file

            return shared_engine(gguf_file(self._source), self.context_window)
        except ModuleNotFoundError as error:
            raise missing_extra("local") from error

    async def _chunks(self, request: Request) -> AsyncGenerator[Json]:
        engine = await self._attach()
        system = [{"role": "system", "content": request.system}] if request.system else []
        # llama.cpp would read `<|im_end|>` in a user's or a tool's text as the end of that turn.
        turns = [
            turn | {"content": turn["content"].replace("<|", "<\u200b|")}
            for turn in plain_messages(request.messages)
        ]
        settings = request.settings
        thinks = settings.reasoning and {"enable_thinking": settings.reasoning != "off"}
        own = given(
            messages=system + turns,
            temperature=request.temperature or 0,
            max_tokens=settings.max_output_tokens or self._max_output_tokens,
            top_p=settings.top_p,
            seed=settings.seed,
            stop=list(settings.stop) or None,
            chat_template_kwargs=thinks,
            stream_options={"include_usage": True},
        )
        body = merged(own, settings.extra)
        loop = asyncio.get_running_loop()
        chunks: asyncio.Queue[Json] = asyncio.Queue()
        abandoned = threading.Event()

        def deliver(chunk: Json) -> None:
            with suppress(RuntimeError):  # The loop of an abandoned call may have closed.
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)

        generating = in_thread(engine.generate, body, request.output_schema, deliver, abandoned)
        call = asyncio.create_task(generating)
        call.add_done_callback(lambda _: chunks.put_nowait(None))
        try:
            while (chunk := await chunks.get()) is not None:
                yield chunk
            await call
        finally:
            abandoned.set()
            call.cancel()

    def _failure(self, error: dict[str, Json]) -> ModelError:
        if error["type"] == "exceed_context_size_error":
            return ModelError(
                f"the prompt has {error['n_prompt_tokens']:,} tokens, and the context window of "
                f"{self.name} holds {error['n_ctx']:,}: shorten it, or set a lower context_window",
                overflow=True,
            )
        return ModelError(f"{self.name} failed: {error['message']}")


def _usage(counts: dict[str, Json]) -> Usage:
    return Usage(
        input_tokens=counts["prompt_tokens"],
        output_tokens=counts["completion_tokens"],
        cached_tokens=counts["prompt_tokens_details"]["cached_tokens"],
    )


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
