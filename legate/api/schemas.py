"""Shared request and reply models. Unknown fields are refused, so `dry_run` cannot be misspelt."""

from datetime import datetime
from typing import Annotated, Any, Self

from fastapi import Body, Depends, Query
from pydantic import BaseModel, BeforeValidator

from legate.application.results import Result
from legate.domain.messages import Usage
from legate.domain.session.events import BestEffort, Status
from legate.domain.values import Json, canonical
from legate.projections.records import Pending


class Command(BaseModel, extra="forbid", strict=True):
    """An object with no fields."""

    def given(self) -> dict[str, Any]:
        """The fields that were sent, so that a null differs from none."""
        return {name: getattr(self, name) for name in self.model_fields_set}


class Parameters(BaseModel, extra="forbid"):
    pass


async def _no_query(_: Annotated[Parameters, Query()]) -> None:
    """Refuse any query parameter, by validating the query against a model with no fields."""


# Alone, pydantic would take `2026` for seconds since 1970.
Time = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]
NO_QUERY = Depends(_no_query)
NoBody = Annotated[Command | None, Body()]


class RunResult(BaseModel):
    """How a run ended, or the `pending` requests that it waits on."""

    answer: Json
    status: Status
    success: bool
    error_message: str | None
    session_id: str
    run_id: str
    agent: str
    usage: Usage
    best_effort: BestEffort | None
    pending: list[Pending]
    wakes_at: datetime | None = None

    @classmethod
    def of(cls, result: Result) -> Self:
        fields = vars(result) | {"answer": canonical(result.answer, "the answer")}
        return cls(**fields, success=result.success)
