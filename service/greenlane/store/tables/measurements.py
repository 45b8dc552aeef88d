"""The metrics of jobs, and the regressions that were accepted."""

from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from greenlane.store.tables.base import Base, Id
from greenlane.store.tables.runs import Job


class Measurement(Base):
    """The declared metrics of one attempt."""

    __tablename__ = "measurements"
    __table_args__ = (Index(None, "tree_id", "job_group"), Index(None, "job_group", "hardware", "tree_id"))

    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"), primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    tree_id: Mapped[int] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"))
    job_group: Mapped[str]
    hardware: Mapped[str]
    readings: Mapped[list[str]] = mapped_column(deferred=True)
    """Those of the job's own work: see `core.metrics.readings.dumped`."""
    plan: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    """A `core.metrics.plan.Plan`."""
    result: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """Once its job is concluded: a `core.metrics.findings.Result`."""

    job: Mapped[Job] = relationship()


class Acceptance(Base):
    """Regressions of one job that no longer block a pull request, or a branch."""

    __tablename__ = "acceptances"

    id: Mapped[Id]
    pull_id: Mapped[int | None] = mapped_column(ForeignKey("pulls.id", ondelete="CASCADE"), index=True)
    tree_id: Mapped[int | None] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"), index=True)
    """Where they were shown. Without a pull request, that is a commit of the branch."""
    job_group: Mapped[str]
    findings: Mapped[list[Any]]
    """Each a `core.metrics.findings.Finding` as it was shown, with who accepted it and why."""
    created_at: Mapped[float]
