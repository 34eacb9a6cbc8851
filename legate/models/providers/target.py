"""A provider's model in Pydantic AI, and the traits by which its requests differ."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai.models import Model


@dataclass(frozen=True)
class Target:
    """The model that requests are built for."""

    name: str
    """Its name in the log, `provider/name`."""
    model: Model[Any]

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def profile(self) -> Mapping[str, Any]:
        """What Pydantic AI knows of the model."""
        return self.model.profile

    @property
    def is_claude(self) -> bool:
        return self.provider == "anthropic" or "claude" in self.name

    @property
    def is_mistral(self) -> bool:
        """True for Mistral's own service, and for its models at any other."""
        return self.provider == "mistral" or self.profile.get("tool_call_id_length") == 9

    @property
    def has_blocks(self) -> bool:
        """True if messages are lists of blocks, and not in Chat Completions' form."""
        return self.provider in ("anthropic", "bedrock")

    def takes(self, media_type: str) -> bool:
        """False if the model is known not to take this kind of file."""
        if media_type.startswith("image/"):
            return bool(self.profile["supports_image_input"])
        if media_type.startswith("audio/"):
            return bool(self.profile["supports_audio_file_input"])
        documents = self.profile["supported_document_media_types"]
        return self.profile["supports_document_input"] and media_type in documents
