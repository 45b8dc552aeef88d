"""A question about a few commits or a new test does not walk through all of history."""

import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from sqlalchemy import event

from greenlane.core.options import TestKey as Key
from greenlane.core.quarantine import Place
from greenlane.ops.upkeep import repos
from greenlane.store import queries as q
from greenlane.store import tables as t
from greenlane.store.views import metric_history, past_results
from support import results
from support.stores import context
from web import scene

# With no statistics, SQLite makes the same plan for a few rows as for millions.
WALKS = re.compile(
    r"SCAN (run_jobs|jobs|failures|blocks|result_sets|measurements)|AUTOMATIC"
    r"|\((state|chunk_id|repo_id|job_group)=\?\)$"
)

QUESTIONS = {
    "a pull request's reports": lambda db, s: q.runs.unpublished_of_pull(db, s.tree.pull_id),
    "a commit's reports": lambda db, s: q.runs.unpublished_of_tree(db, s.tree.id),
    "a test on a branch": lambda db, s: list(past_results.on_branch(db, s.test, s.main)),
    "a test's record": lambda db, s: q.records.of_tests(db, s.tree, s.spec, [s.key]),
    "a quarantined test": lambda db, s: q.quarantines.results(db, 1, "main", s.key.id, s.place),
    "experiments": lambda db, s: q.quarantines.experiments_for(db, 1, [s.job]),
    "passes to reuse": lambda db, s: q.reuse.last_passes(db, s.job),
    "failures on a head": lambda db, s: q.reuse.has_failed_on_head(db, s.job),
    "a branch's verdicts": lambda db, s: q.searches.newest_verdicts(db, 1, "main"),
    "some commits' verdicts": lambda db, s: q.searches.verdicts_on(db, 1, ["a", "b"], "job"),
    "the last pass": lambda db, s: q.searches.last_passed_sha(db, s.job, "main"),
    "a plot": lambda db, s: metric_history.along(db, 1, "main", "job", "H100", {"test"}),
    "levels": lambda db, s: list(q.measurements.along(db, s.job, "H100", ["a"])),
    "a head's metrics": lambda db, s: q.measurements.on_head(db, s.job),
    "some commits' metrics": lambda db, s: q.measurements.on_commits(db, s.job, "H100", ["a", "b"]),
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with context(home, repos=[{"name": "acme/attention", "forge": "local", "path": home}]) as ctx:
        repos.register(ctx)
        yield ctx, scene.build(ctx, 1, large=False)


def subjects(db, ids):
    job, test = db.get_one(t.Job, ids.failed_job), q.catalog.find(db, ids.test)
    suite = test.chunk.suite
    return SimpleNamespace(
        job=job,
        tree=job.tree,
        test=test,
        main=q.branches.named(db, 1, "main"),
        spec=job.spec.model_copy(update={"group": suite.job_group}),
        key=Key(suite.step, suite.invocation, q.catalog.names(db, test.chunk.id)[test.slot]),
        place=Place(group=suite.job_group, step=suite.step, invocation=suite.invocation),
    )


@pytest.mark.parametrize("question", QUESTIONS)
def test_on_sqlite_the_search_starts_from_what_is_asked_about(history, question):
    ctx, ids = history
    plans = []

    def explain(_connection, cursor, statement, values, *_):
        plans.append([row[3] for row in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values)])

    with ctx.db.read() as db:
        given = subjects(db, ids)
        event.listen(db.connection(), "before_cursor_execute", explain)
        QUESTIONS[question](db, given)
    steps = [step for plan in plans for step in plan if " branches " not in step and " suites " not in step]
    assert steps and not [step for step in steps if WALKS.search(step)]


def test_a_new_tests_history_reads_nothing_from_before_it_was_added(ctx, monkeypatch):
    runs = ["old"], ["old"], ["old", "new"], ["old"], ["new", "newest"]
    jobs = [results.passing_job(ctx, number, *names) for number, names in enumerate(runs, 1)]
    branch = t.Branch(trees=[job.tree_id for job in reversed(jobs)])
    unpack = Mock(wraps=past_results.Unpacked)
    monkeypatch.setattr(past_results, "Unpacked", unpack)
    with ctx.db.read() as db:
        places = results.places(db, 1)
        for name, ran_in, blocks in ("old", [3, 2, 1, 0], 5), ("new", [4, 2], 3), ("newest", [4], 1):
            place = places[name]
            for found in past_results.newest_first(db, place), past_results.on_branch(db, place, branch):
                unpack.reset_mock()
                assert [each.job_id for each in found] == [jobs[at].id for at in ran_in]
                assert unpack.call_count == blocks
