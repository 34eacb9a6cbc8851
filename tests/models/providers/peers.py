"""What the tests of the `providers` extra share."""

import os

import pytest

from legate.domain.attachments import Attachment
from tests.models.remote import Peer
from tests.servers.anthropic import AnthropicServer
from tests.servers.bedrock import BedrockServer
from tests.servers.hosted import (
    AzureServer,
    DeepSeekServer,
    GroqServer,
    MistralServer,
    OpenRouterServer,
)

SERVERS = (
    AnthropicServer,
    BedrockServer,
    OpenRouterServer,
    AzureServer,
    DeepSeekServer,
    GroqServer,
    MistralServer,
)
PHOTO = Attachment(b"\x89PNG\r\n\x1a\n a photo", "image/png", "photo.png")
PAPER = Attachment(b"%PDF-1.7 a paper", "application/pdf", "paper.pdf")
SOUND = Attachment(b"RIFF....WAVE a sound", "audio/wav", "sound.wav")


def peers(*servers, streamed=(False, True)):
    """A fixture that gives a Peer for each server, streamed and not."""
    cases = [
        pytest.param((server, mode), id=f"{server.__name__}{'-streamed' if mode else ''}")
        for server in servers
        for mode in streamed
    ]

    @pytest.fixture(params=cases)
    def peer(request, home):
        make, mode = request.param
        with make() as server:
            os.environ.update(server.env)
            yield Peer(server, mode)

    return peer
