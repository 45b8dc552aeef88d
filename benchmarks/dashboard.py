"""Do pages stay as fast when history grows tenfold, and when a log grows a hundredfold?

    python benchmarks/dashboard.py [--postgres] [--runs 100000]

Two services run side by side, one with a tenth of the other's history, and are asked for each page in turn.
Each run has 4 jobs, with the results of 1,250 tests each. The logs are opened in Chromium, until the line
of evidence is in view. Needs about 2 GB of disk. Exits 1 if any ratio is above 2.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import httpx
from playwright.sync_api import sync_playwright
from sqlalchemy import ColumnElement, Integer, Text, case, cast, column, insert, literal, select, table, text
from sqlalchemy.orm import Session

from greenlane.core.pipeline import JobSpec
from greenlane.core.results import CODES
from greenlane.ops.context import Context
from greenlane.ops.upkeep import repos
from greenlane.protocol import Step
from greenlane.store import tables as t
from greenlane.store.queries import catalog
from greenlane.store.tables import packing

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import rows
from support.parts import program
from support.servers import Postgres
from support.stores import context
from web import scene, serving

JOBS, TESTS_OF_A_JOB, AUTHORS, RUNS_OF_A_PULL = 4, 1250, 100, 5
TARGET = 2

NUMBERS = table("numbers", column("n", Integer))
N = NUMBERS.c.n


def fill(db: Session, into: Any, count: int, **values: Any) -> None:
    """Makes `count` rows inside the database. `N` counts them from 0, and their ids come out as N + 1."""
    columns = [
        value if isinstance(value, ColumnElement) else literal(value, into.__table__.c[name].type)
        for name, value in values.items()
    ]
    db.execute(insert(into).from_select(list(values), select(*columns).where(count > N).order_by(N)))


def named(prefix: str, number: Any) -> Any:
    return literal(prefix, Text) + cast(number, Text)


def write_history(db: Session, runs: int) -> None:
    jobs = runs * JOBS
    db.execute(text("CREATE TEMPORARY TABLE numbers (n INTEGER PRIMARY KEY)"))
    counting = f"SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < {jobs}"
    db.execute(text(f"WITH RECURSIVE up(n) AS ({counting}) INSERT INTO numbers SELECT n FROM up"))

    def pull_of(run: Any) -> Any:
        return case((run % 3 == 0, None), else_=run // RUNS_OF_A_PULL + 1)

    def time_of(run: Any) -> Any:
        return rows.NOW - 7 * rows.DAY - (runs - run) * 300

    def state_of(run: Any) -> Any:
        return case((run % 7 == 0, "failed"), else_="passed")

    def ended(run: Any) -> dict[str, Any]:
        return {"state": state_of(run), "finished_at": time_of(run) + 900}

    sha, author = named("abc", N), named("author-", N // RUNS_OF_A_PULL % AUTHORS)
    branch = case((N % 3 == 0, "main"), else_=named("topic-", N // RUNS_OF_A_PULL))
    spec = JobSpec(name="job", group="job", template="job", steps=[Step(name="test", run="pytest")])
    of_run = {"repo_id": 1, "pull_id": pull_of(N), "branch": branch, "created_at": time_of(N)}
    # fmt: off
    fill(db, t.Pull, runs // RUNS_OF_A_PULL + 1, repo_id=1, number=N + 10_000, title="A change")
    fill(db, t.Tree, runs, **of_run, kind=case((N % 3 == 0, "branch"), else_="pull"), base_branch="main",
         head_sha=sha, base_sha=sha, merge_sha=sha, trusted=True, required=[])
    fill(db, t.Run, runs, **of_run, **ended(N), tree_id=N + 1, trigger="comment", source=sha, command="/bot run",
         actor=author, author=author, author_lower=author, title="A change", fail_fast=False)
    fill(db, t.Job, jobs, **ended(N // JOBS), tree_id=N // JOBS + 1, run_id=N // JOBS + 1, attempt_id=N + 1,
         name=named("job-", N % JOBS), definition=spec.model_dump(mode="json", exclude_defaults=True),
         created_at=time_of(N // JOBS))
    fill(db, t.RunJob, jobs, run_id=N // JOBS + 1, job_id=N + 1, position=N % JOBS)
    fill(db, t.Attempt, jobs, **ended(N // JOBS), job_id=N + 1, number=1, worker_id=rows.worker(db, "old").id,
         session="", token="", gpus=[], started_at=time_of(N // JOBS), lease_until=0)
    words = dict.fromkeys(("category", "signature", "summary", "advice", "excerpt", "why"), "words")
    fill(db, t.Failure, runs // 7, **words, job_id=N * 7 * JOBS + 1, attempt_id=N * 7 * JOBS + 1, step=0,
         test_id=N % TESTS_OF_A_JOB + 1, blame="this-pr", blocks=True)
    fill(db, t.GpuTime, runs * 300 // rows.DAY, day=int(rows.NOW // rows.DAY) - 31 - N, repo_id=1, outcome="passed",
         job_group="job-0", gpu_type="H100", gpu_seconds=3600)
    fill(db, t.ResultSet, jobs, repo_id=1, tree_id=N // JOBS + 1, job_id=N + 1, attempt_id=N + 1,
         job_group=named("job-", N % JOBS), on_base=N // JOBS % 3 == 0, hardware="H100", asked_hardware="1 H100",
         shard=1, shards=1, only_waived=False, whole=True, reach={}, flaky=0, done=True, created_at=time_of(N // JOBS))
    fill(db, t.Block, jobs, set_id=N + 1, chunk_id=N % JOBS + 1, **write_tests(db, runs))
    # fmt: on
    catalog.extend(db, 1, ["test_suite.py::test_new"])
    db.execute(text("DROP TABLE numbers"))


def write_tests(db: Session, runs: int) -> dict[str, Any]:
    """A suite for each job. Gives the columns of a block of their results."""
    slots = range(TESTS_OF_A_JOB)
    counts = packing.Counts(
        [runs for _ in slots],
        [0 for _ in slots],
        [0 if slot % 20 else slot % 13 for slot in slots],
        [rows.NOW for _ in slots],
    )
    for job in range(JOBS):
        suite = t.Suite(repo_id=1, job_group=f"job-{job}", step=0, invocation="", seen_at=rows.NOW)
        names = [f"test_suite.py::test_{job}_{slot}" for slot in slots]
        chunk_id, _ = catalog.add_chunk(db, rows.saved(db, suite).id, names)
        figures = {"seen_at": rows.NOW, "flakes": sum(counts.flakes), "slowest": 96}
        db.add(t.Tally(chunk_id=chunk_id, data=counts.pack(), **figures))
    return packing.pack_block({slot: (CODES["passed"], slot % 97) for slot in slots}, {})


@contextmanager
def service(home: Path, url: str | None, runs: int) -> Iterator[SimpleNamespace]:
    with context(home, url, repos=[{"name": "acme/attention", "forge": "local", "path": home}]) as ctx:
        repos.register(ctx)
        with ctx.db.write() as db:
            if url:
                db.execute(
                    text("SET LOCAL session_replication_role = replica")
                )  # Skips checks of foreign keys.
            write_history(db, runs)
        ids = scene.build(ctx, 1)
        if url:  # As autovacuum would have. The service never analyses SQLite, so nor does this.
            with ctx.db.write() as db:
                db.execute(text("ANALYZE"))
        with serving.served(ctx) as address:
            yield SimpleNamespace(ctx=ctx, url=address, runs=runs, **vars(ids))


def pages(site: SimpleNamespace) -> dict[str, str]:
    return serving.pages(site) | {
        "runs, the oldest": "/?cursor=40",
        "runs of an author": "/?author=author-7",
        "runs of a branch": "/?branch=topic-7",
        "runs of a PR": "/?pr=10007",
        "runs of a repository": f"/?repo={site.repo}",
        "runs in a rare state": "/?state=aborted",
        "runs, branch and state": "/?branch=topic-7&state=passed",
        "runs, main and a rare state": "/?branch=main&state=error",
        "runs, author and a rare state": "/?author=author-7&state=error",
        "runs, author and main": "/?author=maintainer&branch=main",
        "an old run": "/runs/8",
        "an old PR": f"/repos/{site.repo}/pulls/10007",
        "a long history": "/tests/1",
        "its part on the base": "/tests/1?base_only=true",
        "a new test of an old suite": f"/tests/{TESTS_OF_A_JOB + 1}",
        "all flaky tests": "/tests?ranking=flaky",
        "tests by name": "/tests?q=onnx",
    }


def in_turns(actions: list[Callable[[], object]], times: int) -> list[float]:
    """The median milliseconds of each. Taking turns spreads the machine's other work over both."""
    taken: list[list[float]] = [[] for _ in actions]
    for _ in range(times + 1):
        for action, times_of_it in zip(actions, taken, strict=True):
            start = time.perf_counter()
            action()
            times_of_it.append(1000 * (time.perf_counter() - start))
    return [statistics.median(each[1:]) for each in taken]


def job_with_log(ctx: Context, megabytes: int) -> int:
    """Its evidence lies two thirds of the way in."""
    block = "".join(f"{line}\n" for line in scene.passing_lines(1000)).encode()
    blocks = megabytes * 10**6 // len(block) + 1
    before = blocks * 2 // 3
    with ctx.db.write() as db:
        write = scene.Writer(ctx, db, db.get_one(t.Repo, 1))
        job = write.job(write.run(None, "failed", 3600), "job", "failed")
        write.failure(job, None, log_line=before * 1000 + 1)
    for part in [block] * before + [scene.ERROR.encode() + b"\n"] + [block] * (blocks - before):
        ctx.logs.append(job.attempt_id, ctx.logs.size(job.attempt_id), part)
    return int(job.id)


def report(name: str, small: float, large: float) -> float:
    print(f"{name:32}{small:9.1f}{large:9.1f}{large / small:7.2f}", flush=True)
    return large / small


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--runs", type=int, default=100_000)
    asked = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(Postgres(durable=True)) if asked.postgres else None
        sites = [
            stack.enter_context(service(folder / str(runs), server and server.new_database(), runs))
            for runs in (asked.runs // 10, asked.runs)
        ]
        http = stack.enter_context(httpx.Client(timeout=120, headers={"Accept": "text/html"}))

        def get(site: SimpleNamespace, name: str) -> None:
            assert http.get(site.url + pages(site)[name]).status_code == (404 if name == "not-found" else 200)

        print(f"{'median ms, by runs':32}{sites[0].runs:9,}{sites[1].runs:9,}  ratio")
        ratios = [
            report(name, *in_turns([partial(get, site, name) for site in sites], 15))
            for name in pages(sites[0])
        ]

        logs = [f"{sites[1].url}/jobs/{job_with_log(sites[1].ctx, megabytes)}" for megabytes in (1, 100)]
        tab = (
            stack.enter_context(sync_playwright())
            .chromium.launch(executable_path=program("chromium-headless-shell"))
            .new_page()
        )

        def open_log(address: str) -> None:
            tab.goto(address)
            line = tab.locator(".evidence", has_text=scene.ERROR).bounding_box()
            assert line and 0 < line["y"] < 720

        print(f"\n{'median ms, by log':32}{'1 MB':>9}{'100 MB':>9}  ratio")
        ratios.append(report("the service's answer", *in_turns([partial(http.get, log) for log in logs], 15)))
        ratios.append(report("in view in Chromium", *in_turns([partial(open_log, log) for log in logs], 9)))
    print(f"\nThe worst ratio is {max(ratios):.2f}; the target is {TARGET}.")
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
