"""One test's results: all in the order that they came, or a branch's in the order of its commits."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from greenlane.core.results import OUTCOMES, PLAIN, Extra, TestOutcome
from greenlane.store.planner import unindexed
from greenlane.store.queries import branches, catalog
from greenlane.store.queries.catalog import Place
from greenlane.store.tables import Block, Branch, Job, ResultSet
from greenlane.store.tables.packing import Unpacked
from greenlane.store.views.paging import Rows, Slice, after_id

_BLOCKS_AT_ONCE = 64
_NUMBERS_OF_RUNS = 20
_BLOCKS_OF_A_NEW_TEST = 1000
_BLOCKS = select(ResultSet, Block.id, Block.outcomes, Block.data).join(Block).where(ResultSet.done)


class Result(NamedTuple):
    id: int
    test_id: int
    job_id: int
    on_base: bool
    hardware: str
    outcome: TestOutcome
    seconds: float
    extra: Extra
    created_at: float

    @classmethod
    def of(cls, its_set: ResultSet, block: Unpacked, place: Place) -> "Result":
        return cls(
            block.result_id(place.slot),
            place.test_id,
            its_set.job_id,
            its_set.on_base,
            its_set.hardware,
            OUTCOMES[block.outcomes[place.slot]],
            block.seconds(place.slot),
            block.extras.get(place.slot, PLAIN),
            its_set.created_at,
        )

    @property
    def numbers(self) -> dict[str, float]:
        return {name: value for name, value in self.extra.numbers.items() if math.isfinite(value)}

    @property
    def non_finite(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.extra.numbers.items() if not math.isfinite(value)}


def page_of(results: Iterable[Result], hardware: str | None, page: Slice, *, by_id: bool) -> Rows[Result]:
    """`by_id` says that their ids fall. A cursor then works even if its own result is gone."""
    cursor = page.cursor
    if cursor is not None and by_id:
        results = dropwhile(lambda each: each.id >= cursor, results)
    elif cursor is not None:
        results = islice(dropwhile(lambda each: each.id != cursor, results), 1, None)
    wanted = (each for each in results if hardware in (None, each.hardware))
    return after_id(list(islice(wanted, page.limit + 1)), page, lambda each: each.id)


def newest_first(db: Session, place: Place) -> Iterator[Result]:
    query = _BLOCKS.where(Block.chunk_id == place.chunk.id, ResultSet.copy_of.is_(None))
    query = query.where(Block.id > catalog.last_block_before(db, place))
    query = query.order_by(Block.id.desc()).limit(_BLOCKS_AT_ONCE)
    rows = db.execute(query).all()
    while rows:
        yield from _of_test(((row[0], Unpacked(*row[1:])) for row in rows), place)
        rows = db.execute(query.where(Block.id < rows[-1].id)).all() if len(rows) == _BLOCKS_AT_ONCE else []


def on_branch(db: Session, place: Place, branch: Branch | None, *, whole: bool = False) -> Iterator[Result]:
    """The newest commit first, and of one commit, the newest job. `whole` leaves out experiments and reuse."""
    query = _BLOCKS.where(
        unindexed(Block.chunk_id) == place.chunk.id, ResultSet.job_group == place.chunk.suite.job_group
    )
    if whole:
        query = query.join(Job, Job.id == ResultSet.job_id).where(Job.counts, ResultSet.copy_of.is_(None))
    for page in branches.pages(_since_it_was_added(db, place, branch.trees) if branch else []):
        rows = db.execute(query.where(ResultSet.tree_id.in_(page))).all()
        ordered = sorted(rows, key=lambda row: (page.index(row[0].tree_id), -row[0].job_id))
        yield from _of_test(((row[0], Unpacked(*row[1:])) for row in ordered), place)


def numbers(
    db: Session, places: list[Place], branch: str, hardware: str | None = None
) -> dict[str, list[float]]:
    """What these tests last recorded on a branch, by name, newest first."""
    found = branches.as_base(db, places[0].chunk.suite.repo_id, branch)
    values: dict[str, list[float]] = defaultdict(list)
    for place in places:
        results = page_of(
            on_branch(db, place, found, whole=True), hardware, Slice(_NUMBERS_OF_RUNS), by_id=False
        )
        for result in results.items:
            for name, value in result.numbers.items():
                values[name].append(value)
    return dict(values)


def _since_it_was_added(db: Session, place: Place, tree_ids: Sequence[int]) -> Sequence[int]:
    """A new test has too few results to fill a page, so the search for them would reach the first commit."""
    query = select(ResultSet.tree_id).join(Block).where(Block.chunk_id == place.chunk.id)
    query = query.where(Block.id > catalog.last_block_before(db, place))
    found = db.scalars(query.limit(_BLOCKS_OF_A_NEW_TEST)).all()
    return list(filter(set(found).__contains__, tree_ids)) if len(found) < _BLOCKS_OF_A_NEW_TEST else tree_ids


def _of_test(blocks: Iterable[tuple[ResultSet, Unpacked]], place: Place) -> Iterator[Result]:
    return (Result.of(its_set, block, place) for its_set, block in blocks if block.has(place.slot))
