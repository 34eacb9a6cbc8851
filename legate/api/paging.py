"""What every list takes and gives."""

from typing import Generic, Self, TypeVar

from pydantic import BaseModel, Field

from legate.projections.records import Page

T = TypeVar("T")


class Paging(BaseModel, extra="forbid"):
    """An unknown parameter is refused, as a misspelt filter would otherwise select everything."""

    limit: int = Field(100, ge=1, le=1000, description="The most items that the page holds.")
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,18}$", description="The `next_cursor` of the page before."
    )


class Listing(BaseModel, Generic[T]):
    """A page of a list. `next_cursor` is null on the last."""

    items: list[T]
    next_cursor: str | None

    @classmethod
    def of(cls, page: Page[T]) -> Self:
        return cls(items=page, next_cursor=page.next_cursor)
