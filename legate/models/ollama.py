"""Models served by Ollama, over its own API."""

import asyncio
import os
import re
from collections.abc import Iterator

from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelError, Reply, Request, Usage
from legate.domain.values import Json
from legate.models import settings
from legate.models.base import OnText
from legate.models.draft import Draft, DraftCall, sent_arguments
from legate.models.names import wire_name, with_call_ids
from legate.models.plain import plain_messages
from legate.models.wire import Document, Function, function_tools, lines, post

_SHOW_SECONDS = 30
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class OllamaModel:
    """The model `ollama/NAME`, at OLLAMA_HOST."""

    def __init__(self, model: str) -> None:
        self.name = f"ollama/{model}"
        self.native_tools = True
        self._model = model
        self._url = ""

    async def activate(self) -> None:
        """Ask the server what the model can do, unless it has been asked."""
        if self._url:
            return
        url = server_url(os.environ.get("OLLAMA_HOST", ""))
        capabilities = await self._capabilities(url)
        if capabilities and "completion" not in capabilities:
            raise ConfigurationError(
                f"{self.name} cannot chat: it offers {', '.join(capabilities)}"
            )
        self.native_tools = "tools" in capabilities
        self._url = url

    async def deactivate(self) -> None:
        """Forget the server. Connections belong to the event loop, and close with it."""
        self._url = ""

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        await self.activate()
        body = self._body(request) | {"stream": on_text is not None}
        draft = Draft(request, on_text)
        with draft.billed():
            async with post(f"{self._url}/api/chat", body) as response:
                if on_text is None:
                    _take(draft, _Chunk.read(await response.aread()))
                else:
                    async for line in lines(response):
                        if line:
                            _take(draft, _Chunk.read(line))
            return draft.reply(truncated=draft.finish == "length")

    async def _capabilities(self, url: str) -> tuple[str, ...]:
        advice = "start it with `ollama serve`, or set OLLAMA_HOST"
        try:
            async with (
                asyncio.timeout(_SHOW_SECONDS),
                post(f"{url}/api/show", {"model": self._model}) as response,
            ):
                return _Shown.read(await response.aread()).capabilities
        except TimeoutError:
            raise ConfigurationError(
                f"Ollama is silent after {_SHOW_SECONDS} s: {advice}"
            ) from None
        except ModelError as error:
            if error.status is None:
                raise ConfigurationError(f"cannot reach Ollama ({error}): {advice}") from None
            if error.status == 404:
                raise ConfigurationError(
                    f"Ollama has no model {self._model!r}: run `ollama pull {self._model}`"
                ) from None
            raise ConfigurationError(f"Ollama cannot show {self._model!r}: {error}") from None

    def _body(self, request: Request) -> dict[str, Json]:
        system = [{"role": "system", "content": request.system}] if request.system else []
        said = _messages(request) if self.native_tools else plain_messages(request.messages)
        body: dict[str, Json] = {"model": self._model, "messages": [*system, *said]}
        if request.tools:
            # Ollama drops a property's `$ref`, and with it all that the model knows.
            body["tools"] = function_tools(request.tools, inline=True)
        if request.output_schema is not None:
            body["format"] = request.output_schema
        if request.temperature is not None:
            body["options"] = {"temperature": request.temperature}
        return body


def server_url(setting: str) -> str:
    """Turn a value of OLLAMA_HOST into a URL, as Ollama's own client does."""
    scheme, _, rest = setting.strip().strip("\"'").rpartition("://")
    address, slash, path = rest.partition("/")
    if re.fullmatch(r"[0-9a-fA-F]*(:[0-9a-fA-F]*){2,}", address):
        address = f"[{address}]"
    parts = re.fullmatch(r"(.*):([0-9]+)", address)
    host, port = parts.groups() if parts else (address, "" if scheme else "11434")
    url = f"{scheme or 'http'}://{_LOOPBACK.get(host, host)}{port and ':'}{port}{slash}{path}"
    return settings.checked_url(url, "OLLAMA_HOST")


def _messages(request: Request) -> Iterator[dict[str, Json]]:
    for message, ids in with_call_ids(request.messages):
        said: dict[str, Json] = {"role": message.role, "content": message.text}
        if message.role == "tool":
            said |= {"tool_name": wire_name(message.tool), "tool_call_id": ids[0]}
        elif message.calls:
            said["tool_calls"] = [
                {
                    "id": call_id,
                    "function": {"name": wire_name(call.name), "arguments": sent_arguments(call)},
                }
                for call, call_id in zip(message.calls, ids, strict=True)
            ]
        yield said


class _Shown(Document):
    capabilities: tuple[str, ...] = ()


class _Call(Document):
    id: str = ""
    function: Function


class _Message(Document):
    content: str = ""
    tool_calls: tuple[_Call, ...] = ()


class _Chunk(Document):
    message: _Message | None = None
    done: bool
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0


def _take(draft: Draft, chunk: _Chunk) -> None:
    if chunk.message:
        draft.say(chunk.message.content)
        for made in chunk.message.tool_calls:
            draft.calls.append(DraftCall(made.function.name, id=made.id))
            draft.calls[-1].extend(made.function.arguments)
    # Ollama answers `"done": false`, even unstreamed, when it gives up on a model that loops.
    draft.ended = chunk.done
    if chunk.done:
        draft.finish = chunk.done_reason
        draft.usage = Usage(input_tokens=chunk.prompt_eval_count, output_tokens=chunk.eval_count)
