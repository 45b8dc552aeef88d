"""Records test results as the service does, for jobs that `rows` put into the tables."""

from dataclasses import replace

from sqlalchemy import update

from greenlane.core.blame import Outcome
from greenlane.core.blame.facts import Process
from greenlane.core.results import Results, ResultsByProcess, Seen
from greenlane.ops.history import recording
from greenlane.store import queries
from greenlane.store import tables as t
from support import rows

PROCESS = (0, "pytest")


def record(ctx, attempt_id, tests, *, at=None, complete=None, unfinished=0):
    """`tests` holds the fields of a `Seen` for each. The attempt's failures are linked to their tests."""
    results = Results.of(Seen(**test) for test in tests)
    process = Process(
        key=PROCESS[1], tests=results, unfinished=unfinished, exit_status=int(bool(results.failures))
    )
    complete = not results.failures and not unfinished if complete is None else complete
    outcome = Outcome(complete, [], ResultsByProcess([(PROCESS, results)]), None, 0, {PROCESS: process})
    ctx = ctx if at is None else replace(ctx, now=lambda: at)
    with ctx.db.read() as db:
        attempt = queries.attempts.with_its_tree(db, attempt_id)
    recorded = recording.record(ctx, attempt, outcome, outcome.tests)
    with ctx.db.write() as db:
        recording.publish(db, recorded, ctx.now())
        for key, test_id in recorded.test_ids.items():
            its_own = t.Failure.attempt_id == attempt_id, t.Failure.node_id == key.id
            db.execute(update(t.Failure).where(*its_own).values(test_id=test_id))


def passing_job(ctx, number, *names):
    """Of a new run, in which these tests passed."""
    with ctx.db.write() as db:
        job = rows.job(db, rows.run(db, number), state="passed")
        attempt = rows.attempt(db, job, rows.worker(db, f"gpu-{number}"))
    record(ctx, attempt.id, [{"id": name, "outcome": "passed"} for name in names])
    return job


def places(db, repo_id):
    """Each test's place, by its name."""
    found = queries.catalog.search(db, queries.catalog.chunks_of(db, repo_id), bool)
    return {name: place for place, name in found}
