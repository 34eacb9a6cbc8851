"""The paging parameters and the reply of every list."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Generic, Self, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

from legate.api.schemas import Parameters
from legate.projections.records import Page

T = TypeVar("T")


class Paging(Parameters):
    """An unknown parameter is refused, as a misspelt filter would otherwise select everything."""

    limit: int = Field(100, ge=1, le=1000, description="The most items that the page holds.")
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,18}$", description="The `next_cursor` of the page before."
    )


class PagingByName(Paging):
    """The cursor is the last name of the page before, in hex."""

    cursor: str | None = Field(
        None, pattern=r"^([0-9a-f]{2})+$", description="The `next_cursor` of the page before."
    )


Paged = Annotated[Paging, Query()]
ByName = Annotated[PagingByName, Query()]


class Listing(BaseModel, Generic[T]):
    """A page of a list. `next_cursor` is null on the last."""

    items: list[T]
    next_cursor: str | None

    @classmethod
    def of(cls, page: Page[T]) -> Self:
        return cls(items=page, next_cursor=page.next_cursor)

    @classmethod
    def whole(cls, items: list[T]) -> Self:
        return cls(items=items, next_cursor=None)

    @classmethod
    def by_name(cls, rows: Iterable[T], paging: PagingByName) -> Self:
        named = {vars(row)["name"].encode().hex(): row for row in rows}
        later = sorted(key for key in named if key > (paging.cursor or ""))
        page = later[: paging.limit]
        cursor = page[-1] if later[paging.limit :] else None
        return cls(items=[named[key] for key in page], next_cursor=cursor)

    @classmethod
    def by_place(cls, rows: Sequence[T], paging: Paging) -> Self:
        """Page rows by their index in the list."""
        start = int(paging.cursor or 0)
        end = start + paging.limit
        return cls(items=list(rows[start:end]), next_cursor=str(end) if rows[end:] else None)
