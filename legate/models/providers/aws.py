"""Bedrock's client. boto3 signs and parses in a thread, and the event loop does the sending."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import boto3
import httpx
from botocore import UNSIGNED
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, NoRegionError

from legate.domain.errors import ConfigurationError
from legate.models import settings
from legate.models.providers.exchange import Exchange, current

_TOKEN = "AWS_BEARER_TOKEN_BEDROCK"
_CREDENTIALS = (_TOKEN, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE")


def runtime_client(name: str) -> Any:
    """Make a client with Bedrock's own key, or else with the credentials that boto3 finds."""
    token = settings.api_key(_TOKEN)
    config = Config(
        retries={"total_max_attempts": 1, "mode": "standard"},
        signature_version=UNSIGNED if token else "v4",
    )
    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        if not (token or session.get_credentials()):
            raise ConfigurationError(
                f"{name} needs a key: set {_TOKEN}, or AWS_ACCESS_KEY_ID and"
                " AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
                variables=_CREDENTIALS,
            )
        client = session.client("bedrock-runtime", config=config)
    except NoRegionError:
        raise ConfigurationError(
            f"{name} needs a region: set AWS_REGION", variables=("AWS_REGION",)
        ) from None
    except (BotoCoreError, ValueError) as error:
        raise ConfigurationError(f"{name} cannot be used: {error}") from None
    bearer = {"authorization": f"Bearer {token}"} if token else {}
    client.meta.events.register("before-send", partial(_send, bearer))
    return client


def _send(bearer: Mapping[str, str], request: Any, **_: object) -> Any:
    exchange = current.get()
    headers = {**request.headers, **bearer}
    sending = exchange.send(
        httpx.Request("POST", request.url, headers=headers, content=request.body)
    )
    response = exchange.from_thread(sending)
    body = _Body(exchange, response)
    return AWSResponse(request.url, response.status_code, dict(response.headers), body)


class _Body:
    """A response's body, in the form that botocore reads."""

    def __init__(self, exchange: Exchange, response: httpx.Response) -> None:
        self._exchange = exchange
        self._chunks = response.aiter_bytes()

    def stream(self) -> Iterator[bytes]:
        while chunk := self._exchange.from_thread(self._next()):
            yield chunk

    def close(self) -> None:
        """Do nothing: the exchange closes its response."""

    async def _next(self) -> bytes:
        return await anext(self._chunks, b"")
