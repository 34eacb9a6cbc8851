"""What an agent's webhook does with a delivery: check who sent it, and make a message of it."""

import asyncio
import hmac
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from legate.application.context import AppContext
from legate.application.credentials.extensions import extensions_of
from legate.application.credentials.webhook_secrets import read_secret
from legate.application.definitions.spec import AgentSpec
from legate.application.results import new_request
from legate.domain.agent.definition import is_import
from legate.domain.agent.webhook import IN_CODE, SIGNATURE_HEADER, Step, Webhook, signature
from legate.domain.errors import (
    ConfigurationError,
    LegateError,
    TemplateLimitError,
    WebhookConfigurationError,
)
from legate.domain.session.requests import RunRequest
from legate.domain.validation import unknown
from legate.domain.values import Json, as_text, canonical, read_json
from legate.tools.user_code import USER_FAULTS, call_user

_STEP_TIMEOUT_S = 10


class Headers(Mapping[str, str]):
    """HTTP headers, whose names match in any case."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._values = {name.lower(): value for name, value in given.items()}

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True)
class WebhookRequest:
    """An inbound delivery. `body` is its raw bytes."""

    body: bytes
    headers: Headers
    query: Mapping[str, str]


class Refused(LegateError):
    """A refusal. The sender sees the message and `status`; only the delivery log has `cause`."""

    def __init__(self, status: int, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.cause = cause or message


def hmac_sha256(request: WebhookRequest, secret: str | None) -> bool:
    if not (sent := request.headers.get(SIGNATURE_HEADER)):
        raise WebhookConfigurationError(f"the header {SIGNATURE_HEADER} is missing")
    if not (
        secret and sent.isascii() and hmac.compare_digest(sent, signature(secret, request.body))
    ):
        raise WebhookConfigurationError(f"{SIGNATURE_HEADER} is not the signature of this body")
    return True


VALIDATORS: dict[str, Callable[..., Any]] = {"hmac_sha256": hmac_sha256}


class WebhookSteps:
    """A webhook's secret, validator, transformer and extractor. Raises if one cannot be found."""

    def __init__(self, ctx: AppContext, source: AgentSpec, webhook: Webhook) -> None:
        self._ctx, self._source, self._webhook = ctx, source, webhook
        self._where = f"{source.where}: webhook"
        shared = ctx.settings.webhooks
        named = None if webhook.allow_unsigned else webhook.secret or shared.global_secret
        self.secret = read_secret(ctx, named, f"{self._where}.secret") if named else None
        validator = webhook.validator or (named and shared.global_validator)
        self._validator = self._function("validator", validator)
        self._transformer = self._function("transformer", webhook.transformer)
        self._extractor = self._function("session_extractor", webhook.session_extractor)

    async def validate(self, request: WebhookRequest) -> None:
        # Without a secret, a validator that compares would find a missing token equal to it.
        if not (self.secret or self._webhook.allow_unsigned):
            raise Refused(401, "this webhook has no secret, and does not set allow_unsigned")
        if self._validator:
            verdict = await _call("validator", 401, self._validator, request, self.secret)
            if verdict is not True:
                cause = f"the validator gave a {type(verdict).__name__}, and not True"
                raise Refused(401, "the validator refused it", None if not verdict else cause)

    async def message(self, request: WebhookRequest) -> RunRequest | None:
        """Turn a delivery into a message, or None if the transformer gives nothing."""
        text, body = await asyncio.to_thread(_read, request)
        if self._transformer:
            made = await _call_with_body("transformer", self._transformer, body, request)
            if made is None or not (text := as_text(canonical(made, "the input"))).strip():
                return None
        session_id = None
        if self._extractor:
            found = await _call_with_body("session_extractor", self._extractor, body, request)
            session_id = str(found) if type(found) is int else found
        return replace(new_request(text, session_id), delivery=True)

    def _function(self, step: Step, text: str | None) -> Callable[..., Any] | None:
        where = f"{self._where}.{step}"
        if not text:
            return None
        if text == IN_CODE:
            if step not in self._source.webhook_steps:
                raise ConfigurationError(f"{where} is a function that this process does not have")
            return self._source.webhook_steps[step]
        if is_import(text):
            return self._ctx.project.function(text, where)
        if step != "validator":
            return partial(_render, step, text)
        if text not in (known := VALIDATORS | extensions_of(self._ctx).validators):
            raise ConfigurationError(f"{where}: {unknown('validator', text, known)}")
        return known[text]


def _read(request: WebhookRequest) -> tuple[str, Json]:
    """The body as text, and as a value: JSON, a form's fields, or else that text."""
    try:
        text = request.body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refused(400, "the body is not UTF-8 text") from None
    kind = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    try:
        return text, canonical(json.loads(text), "the body")
    except RecursionError:
        raise Refused(422, "the body nests more than 64 deep") from None
    except ValueError as error:
        if kind.endswith(("/json", "+json")):
            raise Refused(400, f"the body is not JSON: {error}") from None
    if kind != "application/x-www-form-urlencoded":
        return text, text
    fields = dict(parse_qsl(text, keep_blank_values=True))
    is_githubs = any(name in request.headers for name in ("X-GitHub-Event", SIGNATURE_HEADER))
    if is_githubs and fields.keys() == {"payload"}:  # Its default: the JSON, wrapped in a form.
        payload = read_json(fields["payload"])
        if isinstance(payload, dict):
            return fields["payload"], payload
    return text, fields


async def _render(step: Step, template: str, body: Json, request: WebhookRequest) -> str:
    from jinja2 import TemplateError

    from legate.domain.templates.sandbox import render
    from legate.runtime.templates.limits import run_limited

    names = {"body": body, "headers": request.headers, "query": request.query}
    try:
        text: str = await run_limited(render, template, names)
    except (TemplateError, TemplateLimitError) as error:
        raise WebhookConfigurationError(f"the {step} cannot use this body: {error}") from None
    return text.strip()


async def _call_with_body(
    step: Step, function: Callable[..., Any], body: Json, request: WebhookRequest
) -> Any:
    also = {}
    with suppress(ValueError):  # Some built-in functions have no signature.
        if "request" in [*inspect.signature(function).parameters][1:]:
            also["request"] = request
    return await _call(step, 400, function, body, **also)


async def _call(
    step: Step, status: int, function: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    try:
        return await asyncio.wait_for(call_user(function, *args, **kwargs), _STEP_TIMEOUT_S)
    except WebhookConfigurationError as error:
        raise Refused(status, str(error)) from None
    except TimeoutError:
        raise Refused(503, f"the {step} took too long") from None
    except USER_FAULTS as error:
        cause = f"the {step} raised {type(error).__name__}: {error}"
        raise Refused(status, f"the {step} failed on this delivery", cause) from None
