"""Call a provider's model through Pydantic AI."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from pydantic_ai.framing import second_model_prompt
from pydantic_ai.messages import ModelResponse, ModelResponseStreamEvent

from legate.domain.messages import ModelError, Reply, Request
from legate.domain.values import to_json
from legate.models.base import OnText
from legate.models.providers import arguments, errors, formats, reasoning
from legate.models.providers.exchange import Exchange, exchanging
from legate.models.providers.formats import Format
from legate.models.providers.replies import Reading
from legate.models.providers.requests import Prepared, prepare
from legate.models.providers.target import Target

_STALE_REASONING = re.compile(
    r"signature|thinking.{0,30}block|encrypted.content|different conversation", re.IGNORECASE
)


class Client:
    """Gets one reply a call.

    A request is sent again only if the server refuses its response format or its earlier
    reasoning, which it does before the model writes anything, and then without that part.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._accepted: dict[str, Format] = {}
        """The format that worked for each schema whose best one was refused."""

    async def respond(self, request: Request, on_text: OnText | None) -> Reply:
        if self.target.is_claude and (names := arguments.wire_names(request.tools)):
            reply = await self._respond(arguments.renamed(request, names), on_text)
            return arguments.restored(reply, names)
        return await self._respond(request, on_text)

    async def _respond(self, request: Request, on_text: OnText | None) -> Reply:
        try:
            return await self._in_best_format(request, on_text)
        except ModelError as error:
            stale = error.status == 400 and _STALE_REASONING.search(str(error))
            if not (stale and any(reasoning.kept(m, self.target) for m in request.messages)):
                raise
        messages = [message.model_copy(update={"opaque": None}) for message in request.messages]
        return await self._in_best_format(replace(request, messages=messages), on_text)

    async def _in_best_format(self, request: Request, on_text: OnText | None) -> Reply:
        choices, schema = formats.formats(request, self.target), to_json(request.output_schema)
        if (accepted := self._accepted.get(schema)) in choices:
            choices = choices[choices.index(accepted) :]
        *better, last = choices
        for form in better:
            try:
                return await self._send(request, form, on_text)
            except ModelError as error:
                if not formats.is_refusal(error):
                    raise
                self._accepted[schema] = choices[choices.index(form) + 1]
        return await self._send(request, last, on_text)

    async def _send(self, request: Request, form: Format, on_text: OnText | None) -> Reply:
        call = prepare(request, self.target, form)
        reading = Reading(request, self.target, on_text)
        # Outside this, Pydantic AI adds notes beside any text that looks like its own markup.
        with reading.draft.billed(), second_model_prompt():
            async with exchanging(call.fields) as exchange:
                if on_text is None:
                    reading.take_text(await self._whole(call, reading, exchange))
                else:
                    # A generator, so that an error of `on_text` is not taken for the provider's.
                    async with aclosing(self._events(call, reading, exchange)) as events:
                        async for event in events:
                            reading.take_event(event)
            return reading.reply()

    async def _whole(self, call: Prepared, reading: Reading, exchange: Exchange) -> ModelResponse:
        model = self.target.model
        with errors.translating(exchange.was_sent):
            messages = model.prepare_messages(call.messages, call.parameters)
            response = await model.request(messages, call.settings, call.parameters)
            reading.take_response(response)
        return response

    async def _events(
        self, call: Prepared, reading: Reading, exchange: Exchange
    ) -> AsyncGenerator[ModelResponseStreamEvent]:
        model = self.target.model
        with errors.translating(exchange.was_sent):
            messages = model.prepare_messages(call.messages, call.parameters)
            async with model.request_stream(messages, call.settings, call.parameters) as stream:
                try:
                    async for event in stream:
                        yield event
                finally:
                    reading.take_response(stream.get())
