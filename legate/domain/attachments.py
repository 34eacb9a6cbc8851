"""Files that go with a message: images, PDFs, audio and text."""

import hashlib
import mimetypes
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr

from legate.domain.values import Count, Frozen


class Attachment(Frozen):
    """A file that goes with a message. The log's events hold all of it but its `data`."""

    digest: str
    """The SHA-256 of its bytes."""
    media_type: str
    size: Count
    name: str | None = None
    _read: Callable[[], bytes] | None = PrivateAttr(None)

    def __init__(
        self,
        data: bytes | Path | None = None,
        media_type: str | None = None,
        name: str | None = None,
        **stored: Any,
    ) -> None:
        if data is None:
            super().__init__(**stored | {"media_type": media_type, "name": name})
            return
        name = name or (data.name if isinstance(data, Path) else None)
        content = data.read_bytes() if isinstance(data, Path) else data
        media_type = media_type or mimetypes.guess_type(name or "")[0]
        digest = hashlib.sha256(content).hexdigest()
        fields = {"digest": digest, "media_type": media_type, "size": len(content), "name": name}
        super().__init__(**fields)
        self._read = lambda: content

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attachment) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def data(self) -> bytes:
        assert self._read
        return self._read()

    def read_by(self, read: Callable[[], bytes]) -> Self:
        """A copy whose bytes come from `read`."""
        copy = self.model_copy()
        copy._read = read
        return copy
