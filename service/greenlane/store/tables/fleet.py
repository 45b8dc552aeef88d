"""Workers, and the attempts that they make."""

from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship, validates

from greenlane.core.placement.needs import Like
from greenlane.core.states import AttemptState, transition
from greenlane.store.tables.base import NEVER_REUSE_IDS, Base, Id, only_where
from greenlane.store.tables.runs import Job

CONTROLLER = "controller"
"""The `executor` of a row that only holds the token of some pools."""
PENDING = ""
"""The `holder` of an attempt whose pod has not started."""


class Worker(Base):
    __tablename__ = "workers"
    # Each job of an autoscaler's pool leaves a row behind.
    __table_args__ = (only_where("joined IS NULL OR token_hash IS NOT NULL", "name"),)

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    token_hash: Mapped[str | None] = mapped_column(unique=True)
    """None once revoked."""
    drained: Mapped[str | None]
    """Why it is given no new job."""
    resumed_at: Mapped[float] = mapped_column(default=0)
    """Its failures before this are forgiven."""
    session: Mapped[str] = mapped_column(default="")
    sequence: Mapped[int] = mapped_column(default=0)
    seen_at: Mapped[float | None]
    """None until its first poll."""
    exited_at: Mapped[float | None]
    """Set if its newest poll said that it was the last."""
    held: Mapped[list[int] | None]
    """The attempts that it had at its newest poll, with those that it was still ending."""
    gpus: Mapped[list[Any]] = mapped_column(default=list)
    """As `protocol.Gpu`."""
    host: Mapped[dict[str, Any] | None]
    """A `protocol.Host`."""
    slots: Mapped[int] = mapped_column(default=0)
    executor: Mapped[str] = mapped_column(default="")
    accepts_untrusted: Mapped[bool] = mapped_column(default=False)
    runs_images: Mapped[bool] = mapped_column(default=False)
    asked: Mapped[dict[str, float] | None]
    platforms: Mapped[dict[str, Any] | None]
    """As `protocol.Orders.describe` and `protocol.Poll.platforms`."""
    joined: Mapped[str | None]
    """The pool whose join token it used."""

    @hybrid_property
    def is_controller(self) -> bool:
        return (self.executor == CONTROLLER) & (self.seen_at == None)  # noqa: E711 (`is` has no SQL)

    @property
    def is_pool(self) -> bool:
        """Of a controller, whose name comes before the slash."""
        return "/" in self.name


class Attempt(Base):
    __tablename__ = "attempts"
    __table_args__ = (
        UniqueConstraint("job_id", "number"),
        Index(None, "state", "worker_id"),
        Index(None, "worker_id", "id"),
        Index(None, "log_expired", "finished_at"),
        only_where("record_key IS NOT NULL", "record_key", "id"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[Id]
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    number: Mapped[int]
    worker_id: Mapped[int] = mapped_column(ForeignKey("workers.id"))
    session: Mapped[str]
    token: Mapped[str]
    gpus: Mapped[list[int]]
    gpu_types: Mapped[list[str] | None]
    """One for each of its GPUs. None before schema 0004."""
    arch: Mapped[str | None]
    """None if its worker did not say."""
    state: Mapped[AttemptState] = mapped_column(default=AttemptState.RUNNING)
    reason: Mapped[str | None]
    started_at: Mapped[float]
    finished_at: Mapped[float | None]
    lease_until: Mapped[float]
    log_size: Mapped[int] = mapped_column(default=0)
    """As of the last round; the stored log of a running attempt is longer."""
    log_expired: Mapped[bool] = mapped_column(default=False)
    peak_gpu_memory_mib: Mapped[int | None]
    gpu_utilisation: Mapped[float | None]
    platform: Mapped[str | None]
    """The worker's digest of what it ran on. Without one, its pass is never reused elsewhere."""
    record_key: Mapped[str | None]
    """Under `select`, what its tests' records are kept and found by: see `core.affected`."""
    holder: Mapped[str | None]
    """In a pool, the pod that has taken it up."""

    job: Mapped[Job] = relationship()
    worker: Mapped[Worker] = relationship()

    @property
    def is_pending(self) -> bool:
        return self.holder == PENDING

    @property
    def hardware(self) -> Like:
        types = {name.lower() for name in self.gpu_types or ()}
        return Like(types.pop() if len(types) == 1 else None if self.gpus else "", self.arch)

    @validates("state")
    def _transition(self, _: str, state: AttemptState) -> AttemptState:
        return transition(self.state, AttemptState(state))


class GpuLease(Base):
    """The key is what stops one GPU from going to two attempts."""

    __tablename__ = "gpu_leases"

    worker_id: Mapped[int] = mapped_column(ForeignKey("workers.id"), primary_key=True)
    gpu: Mapped[int] = mapped_column(primary_key=True)
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"), index=True)


class Artifact(Base):
    __tablename__ = "artifacts"
    __table_args__ = (UniqueConstraint("attempt_id", "name"), NEVER_REUSE_IDS)

    id: Mapped[Id]
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"))
    name: Mapped[str]
    key: Mapped[str]
    """Where its bytes are among the files."""
    size: Mapped[int]
    digest: Mapped[str | None]
    """Of outputs, once a job with `inputs` has needed them."""
    created_at: Mapped[float] = mapped_column(index=True)


class GpuTime(Base):
    """Where GPU time went, summed by day so that reading it never scans attempts."""

    __tablename__ = "usage"

    day: Mapped[int] = mapped_column(primary_key=True)
    """Since the epoch."""
    repo_id: Mapped[int] = mapped_column(ForeignKey("repos.id"), primary_key=True)
    outcome: Mapped[str] = mapped_column(primary_key=True)
    """`passed`, `failed`, `aborted`, `retried` (machine faults and experiments), `saved` by reuse, or `unaffected`."""
    job_group: Mapped[str] = mapped_column(primary_key=True, default="")
    gpu_type: Mapped[str] = mapped_column(primary_key=True, default="")
    """These two are empty where they were not recorded."""
    gpu_seconds: Mapped[float]


class SelectionDay(Base):
    """How `select` fared in one job, summed by day."""

    __tablename__ = "selection_days"

    day: Mapped[int] = mapped_column(primary_key=True)
    repo_id: Mapped[int] = mapped_column(ForeignKey("repos.id"), primary_key=True)
    job_group: Mapped[str] = mapped_column(primary_key=True)
    left_out: Mapped[int] = mapped_column(default=0)
    checked: Mapped[int] = mapped_column(default=0)
    """Tests that counted as unaffected, and ran all the same."""
    missed: Mapped[int] = mapped_column(default=0)
    """Those of them that failed."""
    missed_in: Mapped[int | None]
    """The last job with any."""
    would_save: Mapped[float] = mapped_column(default=0)
    """GPU-seconds, on pull requests under `affected-first`."""
