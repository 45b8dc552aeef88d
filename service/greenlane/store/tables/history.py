"""The history of tests. No test and no result has a row of its own.

A suite's tests are entered in chunks, where each has a slot for good. A job's results are one set, with one
block for each chunk. Tallies and branches' states are derived from those, in the background.
"""

from typing import Any

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from greenlane.store.tables.base import NEVER_REUSE_IDS, Base, Id, only_where


class Suite(Base):
    """The tests of one start of a runner, or of one report file. A script may run a file twice."""

    __tablename__ = "suites"
    __table_args__ = (Index(None, "repo_id", "job_group"), NEVER_REUSE_IDS)

    id: Mapped[Id]
    repo_id: Mapped[int] = mapped_column(ForeignKey("repos.id"))
    job_group: Mapped[str]
    """The job's name without its shard number."""
    step: Mapped[int]
    invocation: Mapped[str]
    label: Mapped[str] = mapped_column(default="")
    """Tells people which start it is."""
    seen_at: Mapped[float]
    """To within a day."""


class Chunk(Base):
    """The names of some tests of a suite. Names are only ever added."""

    __tablename__ = "chunks"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[Id]
    suite_id: Mapped[int] = mapped_column(ForeignKey("suites.id"), index=True)
    first_test_id: Mapped[int | None] = mapped_column(unique=True)
    """A test's id is this plus its slot. It is None only within the transaction that makes the row."""
    size: Mapped[int]
    capacity: Mapped[int]
    names: Mapped[bytes] = mapped_column(deferred=True)
    growth: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """For each addition of names, its first slot and the id of the chunk's newest block before it."""

    suite: Mapped[Suite] = relationship(lazy="joined", innerjoin=True)


class ResultSet(Base):
    """One attempt's results, after any experiments."""

    __tablename__ = "result_sets"
    __table_args__ = (
        Index(None, "repo_id", "job_group", "id"),
        Index(None, "tree_id", "job_group"),
        only_where("counted_to IS NOT NULL", "repo_id", "counted_to"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[Id]
    repo_id: Mapped[int] = mapped_column(ForeignKey("repos.id"))
    tree_id: Mapped[int] = mapped_column(ForeignKey("trees.id", ondelete="CASCADE"))
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), index=True)
    attempt_id: Mapped[int | None] = mapped_column(index=True)
    copy_of: Mapped[int | None]
    """For a job that was reused, the set of the job that ran. A copy has no attempt."""
    job_group: Mapped[str]
    on_base: Mapped[bool]
    hardware: Mapped[str]
    asked_hardware: Mapped[str]
    shard: Mapped[int]
    shards: Mapped[int]
    only_waived: Mapped[bool]
    whole: Mapped[bool]
    """The job ran all its steps and tests, so a suite that is not here no longer exists."""
    reach: Mapped[dict[str, int]]
    """A `core.history.Reach` for each suite's id."""
    flaky: Mapped[int]
    done: Mapped[bool] = mapped_column(default=False)
    """Set by the transaction that concludes the job. Nothing reads the set before."""
    counted_to: Mapped[int | None] = mapped_column(default=None)
    """The tallies hold its blocks up to the chunk of this id. None once they hold all, and before it is done."""
    created_at: Mapped[float] = mapped_column(index=True)


class Block(Base):
    """A set's results for the tests of one chunk: see `packing`."""

    __tablename__ = "blocks"
    __table_args__ = (
        UniqueConstraint("set_id", "chunk_id"),
        Index(None, "chunk_id", "id"),
        NEVER_REUSE_IDS,
    )

    id: Mapped[Id]
    set_id: Mapped[int] = mapped_column(ForeignKey("result_sets.id", ondelete="CASCADE"))
    chunk_id: Mapped[int] = mapped_column(ForeignKey("chunks.id", ondelete="CASCADE"))
    size: Mapped[int]
    failed: Mapped[int]
    flaky: Mapped[int]
    waived: Mapped[int]
    slowest: Mapped[float]
    outcomes: Mapped[bytes]
    data: Mapped[bytes]


class Tally(Base):
    """How often each test of a chunk has run, failed and flaked, in results that are gone too."""

    __tablename__ = "tallies"

    chunk_id: Mapped[int] = mapped_column(ForeignKey("chunks.id", ondelete="CASCADE"), primary_key=True)
    seen_at: Mapped[float]
    flakes: Mapped[int]
    slowest: Mapped[float]
    """No test of the chunk usually takes longer."""
    data: Mapped[bytes]


class Branch(Base):
    __tablename__ = "branches"
    __table_args__ = (UniqueConstraint("repo_id", "name"),)

    id: Mapped[Id]
    repo_id: Mapped[int] = mapped_column(ForeignKey("repos.id"))
    name: Mapped[str]
    is_default: Mapped[bool]
    trees: Mapped[list[int]] = mapped_column(deferred=True)
    """Those of its commits that have results, newest commit first."""
    tested_sha: Mapped[str | None]
    """The newest of them on which a job reached its tests, other than chosen or waived ones."""


class BranchState(Base):
    """The tests of a chunk that are broken or waived on a branch."""

    __tablename__ = "branch_states"

    branch_id: Mapped[int] = mapped_column(ForeignKey("branches.id", ondelete="CASCADE"), primary_key=True)
    chunk_id: Mapped[int] = mapped_column(
        ForeignKey("chunks.id", ondelete="CASCADE"), primary_key=True, index=True
    )
    tests: Mapped[dict[str, Any]]
    """A `core.history.TestState` for each slot."""
