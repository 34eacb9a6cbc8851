"""Attachments over HTTP. They are anyone's files, so no browser may take one for our own."""

import re
from urllib.parse import quote

from fastapi import Response
from pydantic import Field

from legate.api.schemas import Command
from legate.domain.attachments import Attachment, from_base64
from legate.domain.media_types import PICTURES, UNKNOWN

# Any other type might be run: as a page, or as a script or a style of our origin.
_INERT = (
    *PICTURES,
    *("application/pdf", "application/json", "text/plain", "text/csv", "text/markdown"),
    *("audio/wav", "audio/mpeg", "audio/flac", "audio/ogg", "audio/aac", "audio/mp4"),
)


class NewAttachment(Command):
    data: str = Field(description="In base64. At most 32 MB once decoded.")
    media_type: str | None = Field(None, description="Default: by its content or its name.")
    name: str | None = None

    def decoded(self) -> Attachment:
        return from_base64(self.data, self.media_type, self.name)


def download(attachment: Attachment) -> Response:
    """The bytes, as a file to save. A page's `img` may still show a picture."""
    name = attachment.name or f"attachment-{attachment.digest[:12]}"
    plain, exact = re.sub(r"[^A-Za-z0-9.-]+", "_", name), quote(name, safe="")
    headers = {
        "Content-Disposition": f"attachment; filename=\"{plain}\"; filename*=UTF-8''{exact}",
        "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
        "Cross-Origin-Resource-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    media_type = attachment.media_type if attachment.media_type in _INERT else UNKNOWN
    return Response(attachment.data, headers=headers, media_type=media_type)
