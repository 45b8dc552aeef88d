"""The parameters and the envelope that all lists share."""

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Path, Query
from pydantic import BaseModel, Field

from greenlane.store.views.paging import Rows, Slice

T = TypeVar("T")
Row = TypeVar("Row")

MAX_ID = 2**53
MAX_LIMIT = 200

Id = Annotated[int, Path(ge=0, le=MAX_ID)]
Cursor = Annotated[int | None, Query(ge=0, le=MAX_ID, description="The `next` of the page before.")]
Number = Annotated[int | None, Query(ge=1, le=MAX_ID)]
# PostgreSQL takes no NUL in text.
Words = Annotated[str | None, Query(max_length=1000, pattern=r"^[^\x00]*$")]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: int | None = Field(description="Pass it as `cursor` for the next page. Null on the last.")


def page_of(rows: Rows[Row], describe: Callable[[Row], T]) -> Page[T]:
    return Page(items=[describe(row) for row in rows.items], next=rows.next)


async def _slice(limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = 50, cursor: Cursor = None) -> Slice:
    return Slice(limit, cursor)


Paging = Annotated[Slice, Depends(_slice)]
