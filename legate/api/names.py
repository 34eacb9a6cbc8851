"""The names in a request: path segments, sessions and models."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import HTTPException, Path
from pydantic import AfterValidator

from legate.application.app import Legate
from legate.application.results import ExactId

Segment = Annotated[str, AfterValidator(lambda text: unquote(text))]
"""A path parameter that may hold any text: it undoes what `KeepEncodedSlashes` did."""
SessionId = Annotated[Segment, Path(description="An id, a unique prefix of one, or `last`.")]
# Otherwise a repeated command could reach another session, whose id starts with this one.
WholeId = Annotated[Segment, AfterValidator(ExactId), Path(description="The whole id.")]


def check_model(legate: Legate, model: str | None) -> None:
    """Refuse a local model other than the server's, as it names a file to load or download."""
    if model and model.startswith("local/") and model != legate.config.model:
        raise HTTPException(
            422, f"the model {model!r} is local, and is not this server's LEGATE_MODEL"
        )
