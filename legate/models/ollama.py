"""Models served by Ollama, over its own API."""

import ast
import asyncio
import os
import re
from collections.abc import Iterator
from functools import partial

from pydantic import Field

from legate.domain.errors import ConfigurationError
from legate.domain.messages import (
    NO_SETTINGS,
    Message,
    ModelError,
    ModelSettings,
    Reply,
    Request,
    Usage,
)
from legate.domain.values import Json
from legate.models import history, settings
from legate.models.base import ModelUnavailable, OnText
from legate.models.concessions import NO_JSON_MODE, Body, Concessions, negotiate, takes_schema
from legate.models.draft import Draft, DraftCall, sent_arguments
from legate.models.names import wire_name, with_call_ids
from legate.models.plain import as_plain
from legate.models.wire import (
    Document,
    Function,
    encoded,
    function_tools,
    given,
    lines,
    merged,
    post,
)

_SHOW_SECONDS = 30
# Ollama reserves memory for the whole window: this much takes 2 GB for a typical 8B model.
_DEFAULT_WINDOW = 16_384
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp")
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


class OllamaModel:
    """The model `ollama/NAME`, at OLLAMA_HOST."""

    def __init__(self, model: str) -> None:
        self.name = f"ollama/{model}"
        self.native_tools = True
        self.context_window: int | None = None
        self.media_types: tuple[str, ...] = ()
        self._model = model
        self._shown = _Shown()
        self._usual_window = _DEFAULT_WINDOW
        self._url = ""

    async def activate(self) -> None:
        """Ask the server what the model can do, unless it has been asked."""
        if self._url:
            return
        url = server_url(os.environ.get("OLLAMA_HOST", ""))
        self._shown = await self._show(url)
        capabilities = self._shown.capabilities
        if capabilities and "completion" not in capabilities:
            raise ConfigurationError(
                f"{self.name} cannot chat: it offers {', '.join(capabilities)}"
            )
        self.native_tools = "tools" in capabilities
        self.media_types = _IMAGE_TYPES if "vision" in capabilities else ()
        # A model in Ollama's cloud takes none of this machine's memory.
        default = (self._shown.remote_host and self._shown.trained_window) or _DEFAULT_WINDOW
        self._usual_window = self._shown.own_window or _window_setting() or default
        self.context_window = self.window_for(NO_SETTINGS)
        self._url = url

    def window_for(self, chosen: ModelSettings, window: int | None = None) -> int:
        """Return the `num_ctx` that is sent for an agent with these settings and this window."""
        options = chosen.extra.get("options", {})
        asked = options.get("num_ctx") if isinstance(options, dict) else 0
        if asked is not None and (type(asked) is not int or asked < 1):
            raise ModelError(
                "`extra.options` must be an object, and its `num_ctx` a count of tokens"
            )
        wanted = asked or window or self._usual_window
        return min(wanted, self._shown.trained_window or wanted)

    async def deactivate(self) -> None:
        """Forget the server. Connections belong to the event loop, and close with it."""
        self._url = ""

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        """Make one attempt, streamed if there is an `on_text`."""
        await self.activate()
        build = partial(self._body, on_text is not None)
        send = partial(self._send, request, on_text)
        return await negotiate((self._url, self._model), request, build, send)

    async def _send(self, request: Request, on_text: OnText | None, body: Body) -> Reply:
        draft = _Chat(request, on_text)
        with draft.billed():
            async with post(f"{self._url}/api/chat", body) as response:
                if on_text is None:
                    draft.take(_Chunk.read(await response.aread()))
                else:
                    async for line in lines(response):
                        if line:
                            draft.take(_Chunk.read(line))
            return draft.result(self._model)

    async def _show(self, url: str) -> "_Shown":
        advice = "start it with `ollama serve`, or set OLLAMA_HOST"
        try:
            async with (
                asyncio.timeout(_SHOW_SECONDS),
                post(f"{url}/api/show", {"model": self._model}) as response,
            ):
                return _Shown.read(await response.aread())
        except TimeoutError:
            raise ModelUnavailable(f"Ollama is silent after {_SHOW_SECONDS} s: {advice}") from None
        except ModelError as error:
            if error.status is None:
                raise ModelUnavailable(f"cannot reach Ollama ({error}): {advice}") from None
            if error.status == 404:
                raise ConfigurationError(
                    f"Ollama has no model {self._model!r}: run `ollama pull {self._model}`"
                ) from None
            raise ConfigurationError(f"Ollama cannot show {self._model!r}: {error}") from None

    def _body(self, stream: bool, request: Request, made: Concessions) -> Body:
        chosen = request.settings
        body = given(
            model=self._model,
            messages=list(self._messages(request)),
            # Ollama drops a property's `$ref`, and with it all that the model knows.
            tools=function_tools(request.tools, inline=True) or None,
            think=self._think(chosen.reasoning),
            # Otherwise it drops the oldest messages, before and during a reply, without a word.
            truncate=False,
            shift=False,
            options=given(
                temperature=request.temperature,
                top_p=chosen.top_p,
                seed=chosen.seed,
                stop=[*self._shown.stops, *chosen.stop] if chosen.stop else None,
                num_predict=chosen.max_output_tokens,
            ),
        )
        if request.output_schema is not None and NO_JSON_MODE not in made:
            body["format"] = request.output_schema if takes_schema(made) else "json"
        fixed = {"stream": stream, "options": {"num_ctx": self.window_for(chosen, request.window)}}
        return given(**merged(merged(body, chosen.extra), fixed))

    def _think(self, reasoning: str | None) -> str | bool | None:
        if reasoning is None or "thinking" not in self._shown.capabilities:
            return None
        if self._shown.model_info.get("general.architecture") == "gptoss":
            # It takes only levels, and the other models only true or false.
            return "low" if reasoning == "off" else reasoning
        return reasoning != "off"

    def _messages(self, request: Request) -> Iterator[dict[str, Json]]:
        if request.system:
            yield {"role": "system", "content": request.system}
        messages = request.messages
        if not self.native_tools:
            messages = as_plain(messages)
        elif not request.tools:
            messages = history.without_calls(messages)
        for message, ids in with_call_ids(history.alternating(messages)):
            yield _message(message, ids, self._model)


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


def _window_setting() -> int | None:
    setting = os.environ.get("OLLAMA_CONTEXT_LENGTH", "").strip().strip("\"'")
    if not re.fullmatch(r"[0-9]{0,9}", setting):
        raise ConfigurationError("OLLAMA_CONTEXT_LENGTH is not a count of tokens, such as 32768")
    return int(setting) if setting else None


def _message(message: Message, ids: list[str], model: str) -> dict[str, Json]:
    said: dict[str, Json] = {"role": message.role, "content": message.text}
    if message.attachments:
        said["images"] = list(map(encoded, message.attachments))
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
        if (kept := (message.opaque or {}).get("ollama", {})).get("model") == model:
            said["thinking"] = kept["thinking"]
    return said


class _Shown(Document):
    capabilities: tuple[str, ...] = ()
    parameters: str = ""
    model_info: dict[str, Json] = Field(default_factory=dict)
    remote_host: str = ""

    @property
    def trained_window(self) -> int | None:
        size = self.model_info.get(f"{self.model_info.get('general.architecture')}.context_length")
        return size if isinstance(size, int) else None

    @property
    def own_window(self) -> int | None:
        """The Modelfile's `num_ctx`, which is written with an exponent from a million up."""
        found = re.search(r"^num_ctx +([0-9.]+(e\+0[0-9])?)$", self.parameters, re.MULTILINE)
        return int(float(found[1])) if found else None

    @property
    def stops(self) -> list[str]:
        """The Modelfile's stop sequences, which a request's own would replace."""
        quoted = re.findall(r'^stop +(".*")$', self.parameters, re.MULTILINE)
        return list(map(ast.literal_eval, quoted))


class _Call(Document):
    id: str = ""
    function: Function


class _Message(Document):
    content: str = ""
    thinking: str = ""
    tool_calls: tuple[_Call, ...] = ()


class _Chunk(Document):
    message: _Message | None = None
    done: bool
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0


class _Chat(Draft):
    def __init__(self, request: Request, on_text: OnText | None) -> None:
        super().__init__(request, on_text)
        self._thinking = ""

    def take(self, chunk: _Chunk) -> None:
        if chunk.message:
            if chunk.message.thinking:
                self._thinking += chunk.message.thinking
                self.written += len(chunk.message.thinking)
                self.thinks_apart()
            self.say(chunk.message.content)
            for made in chunk.message.tool_calls:
                self.calls.append(DraftCall(made.function.name, id=made.id))
                self.calls[-1].extend(made.function.arguments)
        # Ollama answers `"done": false`, even unstreamed, when it gives up on a model that loops.
        self.ended = chunk.done
        if chunk.done:
            self.finish = chunk.done_reason
            self.usage = Usage(input_tokens=chunk.prompt_eval_count, output_tokens=chunk.eval_count)

    def result(self, model: str) -> Reply:
        kept = {"ollama": {"model": model, "thinking": self._thinking}}
        opaque = kept if self.calls and self._thinking else None
        return self.reply(truncated=self.finish == "length", opaque=opaque)
