"""Steers SQLite's choice of an index. It has no statistics here, and takes any equality to match about ten rows."""

from typing import TypeVar

from sqlalchemy import ColumnElement, cast
from sqlalchemy.orm import InstrumentedAttribute

T = TypeVar("T")


def unindexed(column: InstrumentedAttribute[T]) -> ColumnElement[T]:
    """For a condition that most of history meets, so that the search starts from another. PostgreSQL drops the cast."""
    return cast(column, column.type)
