"""The parts of a message's content: text, and files that are sent with the request."""

from pydantic import BaseModel

from legate.api.chat.errors import ChatError
from legate.domain.attachments import Attachment, from_base64, from_data_url
from legate.domain.errors import ConfigurationError


class _ImageUrl(BaseModel, strict=True):
    url: str


class _Audio(BaseModel, strict=True):
    data: str
    format: str


class _File(BaseModel, strict=True):
    file_data: str | None = None
    filename: str | None = None


class Part(BaseModel, strict=True):
    type: str
    text: str = ""
    image_url: _ImageUrl | str | None = None
    input_audio: _Audio | None = None
    file: _File | None = None

    def attachment(self, place: str) -> Attachment:
        """The file of a part that is not text."""
        try:
            return self._attachment(place)
        except ConfigurationError as error:
            raise ChatError(400, str(error), "invalid_value", place) from None

    def _attachment(self, place: str) -> Attachment:
        match self:
            case Part(type="image_url", image_url=_ImageUrl(url=url) | str(url)):
                return from_data_url(url)
            case Part(type="input_audio", input_audio=_Audio() as audio):
                return from_base64(audio.data, f"audio/{audio.format}")
            case Part(type="file", file=_File(file_data=str(data), filename=name)):
                is_url = ":" in data[:16]  # Clients send it both ways.
                return from_data_url(data, name) if is_url else from_base64(data, None, name)
        why = "agents read text, image_url, input_audio, and a file's file_data but no file_id"
        what = f"this part of type {self.type[:40]!r} is not supported"
        raise ChatError(400, f"{what}: {why}", "unsupported_parameter", place)
