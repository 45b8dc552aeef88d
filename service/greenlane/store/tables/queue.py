"""The jobs that wait for a worker."""

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from greenlane.store.tables.base import Base


class Queued(Base):
    """A claim reads only the first few rows of each shape, so its cost does not grow with the queue."""

    __tablename__ = "queue"
    __table_args__ = (
        Index(None, "shape", "lane", "turn", "job_id"),
        Index(None, "share", "turn"),
    )

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    shape: Mapped[str]
    """A `core.placement.Needs`, as JSON."""
    lane: Mapped[int]
    """0 for high priority, and 1 for the rest."""
    turn: Mapped[float]
    share: Mapped[str]
    """Its pull request or branch, priority and GPU type. Shares take turns."""
    avoid: Mapped[list[int]]
    """Workers that it goes to only if there is no other."""
    reserved_by: Mapped[int | None] = mapped_column(ForeignKey("workers.id"), index=True)
