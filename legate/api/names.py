"""The sessions and models that a request may name."""

from typing import Annotated

from fastapi import HTTPException, Path
from pydantic import AfterValidator

from legate.api.paths import Segment
from legate.application.app import Legate, core_of
from legate.application.finding import ExactId

SessionId = Annotated[Segment, Path(description="An id, a unique prefix of one, or `last`.")]
# Otherwise a repeated command could reach another session, whose id starts with this one.
WholeId = Annotated[Segment, AfterValidator(ExactId), Path(description="The whole id.")]


def check_model(legate: Legate, model: str) -> None:
    """A local model's name is a file to load or a repository to download."""
    if model.startswith("local/") and model != core_of(legate).settings.model:
        raise HTTPException(
            422, f"the model {model!r} is local, and is not this server's LEGATE_MODEL"
        )
