"""Cuts lists into pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Slice:
    """Which page is wanted. A cursor is the last id seen, or in a ranking, how many rows were."""

    limit: int
    cursor: int | None = None


@dataclass(frozen=True)
class Rows(Generic[T]):
    items: Sequence[T]
    next: int | None


def after_id(found: Sequence[T], page: Slice, id_of: Callable[[T], int]) -> Rows[T]:
    """`found` holds one row more than the limit if there is another page."""
    items = found[: page.limit]
    return Rows(items, id_of(items[-1]) if len(found) > page.limit else None)


def after_offset(found: Sequence[T], page: Slice) -> Rows[T]:
    return Rows(found[: page.limit], (page.cursor or 0) + page.limit if len(found) > page.limit else None)
