"""Downloads and uploads of exports and checkpoints."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import HTTPException, Response
from pydantic import BaseModel, Field

from legate.api.schemas import Parameters
from legate.domain.errors import StoreError

MEDIA_TYPES = {
    "json": "application/json",
    "html": "text/html",
    "yaml": "application/yaml",
    "py": "text/x-python",
}
# A page holds what models and tools said, so it gets no script, request or origin.
_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; sandbox"
)


class Signer(Parameters):
    # The application would take any other text for a path.
    public_key: str | None = Field(
        None, pattern=r"^[0-9a-fA-F]{64}$", description="The key that must have signed it."
    )


def download(text: str, name: str, format: str) -> Response:
    stem = re.sub(r"[^A-Za-z0-9-]+", "_", name)[:80]
    headers = {
        "Content-Disposition": f'attachment; filename="{stem}.{format}"',
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(text, headers=headers, media_type=MEDIA_TYPES[format])


def body_is(kind: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes an `Upload`."""
    schema = {"$ref": f"#/components/schemas/{kind.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@contextmanager
def upload_errors() -> Iterator[None]:
    """Answer 422 for a StoreError, which a bad upload raises too. The code must read no store."""
    try:
        yield
    except StoreError as error:
        raise HTTPException(422, str(error)) from None
