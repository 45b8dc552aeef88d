"""The worker's side of the pytest plugin, for one attempt."""

import contextlib
import dataclasses
import json
import os
import secrets
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from greenlane.protocol import Invocation, ReportFile, Round, TestPlan
from greenlane_worker.testing import testdb
from greenlane_worker.testing.budget import Budget
from greenlane_worker.testing.durations import read_durations
from greenlane_worker.testing.facts import GpuFacts, facts, platforms
from greenlane_worker.testing.injection import Injection
from greenlane_worker.testing.invocations import InvocationReader, starts
from greenlane_worker.testing.job_files import Folder, open_folder
from greenlane_worker.testing.list_files import read_list
from greenlane_worker.testing.plugin import FOLDER_VARIABLE, LISTS, ORDERS, ROLE_VARIABLE, endings
from greenlane_worker.testing.plugin.orders import Entry, Orders
from greenlane_worker.testing.reports import remove, take_reports
from greenlane_worker.testing.stacks import request_stacks
from greenlane_worker.testing.usage import Usage
from greenlane_worker.testing.waives import parse_waives

NO_PLUGIN = (
    "No pytest with greenlane's plugin ran in this job, so its tests were not chosen from its lists."
    " A script that starts pytest with an empty environment hides the plugin."
)
TOO_MANY = "The job reported more results than can be sent. The rest count as not run."


class Session:
    """`folder` and the folder that holds `checkout` must be the attempt's own, and visible to the job.

    Raises BadTestList if a file that the plan names cannot be used.
    """

    def __init__(
        self, folder: Path, *, checkout: Path, job: str, plan: TestPlan, gpus: Sequence[GpuFacts]
    ) -> None:
        self._checkout = checkout.resolve()
        self._plan = plan
        waives, entries, durations = {}, None, {}
        # The pipeline's waives also come to a job that has no checkout.
        if plan.waives and any(os.path.lexists(checkout / name) for name in (".git", plan.waives)):
            waives = parse_waives(read_list(checkout, plan.waives), plan.waives, platforms(job, gpus))
        if db := plan.test_db:
            entries = testdb.select(
                read_list(checkout, db.file), db.file, db.context, facts(job, gpus) | db.facts
            )
            entries += _waived_within(entries, waives) if plan.only_waived else []
        if plan.shard:
            durations = read_durations(checkout, plan.durations_file) | plan.shard.durations

        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder.resolve()
        (folder / LISTS).write_text(
            json.dumps({"waives": waives, "entries": entries, "durations": durations})
        )
        self._injection = Injection(self._folder, self._checkout)
        self._usage = Usage(waives, (entry.name for entry in entries or ()))
        self._budget = Budget()
        self._first_round: int | None = None
        self._round: int | None = None
        self._step = ""
        self._reports = folder
        self._started = time.monotonic()
        self._saw_pytest = self._overflowed = False

    @property
    def notes(self) -> list[str]:
        notes = self._usage.notes()
        if not self._saw_pytest and (self._plan.only_waived or self._plan.test_db):
            notes.append(NO_PLUGIN)
        return [*notes, TOO_MANY] if self._overflowed else notes

    @property
    def unused_waives(self) -> list[str]:
        return self._usage.unused_waives()

    def start_step(self, round: Round, step_index: int, env: dict[str, str], reports: Path) -> dict[str, str]:
        """The step's final environment."""
        if round.number != self._round:
            self._budget = Budget()
        if self._first_round is None:
            self._first_round = round.number
        self._round, self._reports, self._started = round.number, reports, time.monotonic()
        self._step = f"step-{secrets.token_hex(4)}"
        plan = self._plan
        orders = Orders(
            checkout=str(self._checkout),
            picks=[pick.model_dump() for pick in round.picks if pick.step in (None, step_index)],
            others=round.others,
            shard=[plan.shard.index, plan.shard.count] if plan.shard else None,
            first=plan.first,
            only_waived=plan.only_waived,
            test_timeout=plan.test_timeout,
            verbose=plan.verbose,
        )
        # If an earlier step wrecked the folder, pytest says so and goes on without the plugin.
        with contextlib.suppress(OSError), open_folder(self._folder) as folder:
            folder.make_folder(self._step)
            with folder.enter(self._step) as step:
                step.create(ORDERS, json.dumps(dataclasses.asdict(orders)))
        env = {name: value for name, value in env.items() if name != ROLE_VARIABLE}
        env[FOLDER_VARIABLE] = str(self._folder / self._step)
        return self._injection.environment(env, ["--capture=no", "-v"] if plan.verbose else [])

    def last_progress(self) -> float:
        """When a test last started or ended, by `time.monotonic()`; before any has, when the step started."""
        newest = 0.0
        with self._open_step() as step:
            for name in step.names():
                with step.enter(name) as folder:
                    files = (folder.status(file) for file in folder.names() if file.endswith(".events"))
                    newest = max([newest, *(status.st_mtime for status in files if status)])
        return max(time.monotonic() - max(time.time() - newest, 0), self._started)

    def dump_stacks(self, pids: Iterable[int]) -> None:
        """Call with the job's live processes before ending it for a time limit. It may wait a few seconds."""
        with self._open_step() as step:
            request_stacks(step, pids)

    def finish_step(
        self, exit_code: int, stopped: str | None, limit: float | None = None
    ) -> tuple[list[Invocation], list[ReportFile]]:
        """`limit` is the number of seconds behind `stopped`, for the message."""
        reader = InvocationReader(str(self._checkout), self._budget)
        invocations = []
        repeats = set()
        with self._open_step() as step:
            found = starts(step)
            for start in found:
                with step.enter(start.folder) as folder:
                    cause = partial(_cause, exit_code, stopped, limit, start is found[-1])
                    invocations.append(reader.read(folder, start.key, cause))
                    if self._round == self._first_round:
                        self._usage.read(folder)
                if start.xml:
                    repeats.add(start.xml)
        with open_folder(self._folder) as folder:
            remove(folder, self._step)
        self._saw_pytest |= bool(invocations)
        self._overflowed |= reader.overflowed
        return invocations, take_reports(self._reports, repeats, self._budget)

    @contextlib.contextmanager
    def _open_step(self) -> Iterator[Folder]:
        with open_folder(self._folder) as folder, folder.enter(self._step) as step:
            yield step


def _cause(exit_code: int, stopped: str | None, limit: float | None, is_last: bool, stack: str) -> str:
    """How the step ended speaks for its last pytest, and for any that lived to give its stack."""
    if stopped == "silence" and (is_last or stack):
        return f"Timed out: no output for {f'{limit:g} s' if limit else 'too long'} while this test ran"
    if stopped and (is_last or stack):
        return f"Timed out: the time limit{f' of {limit:g} s' if limit else ''} passed while this test ran"
    return endings.exit_cause(exit_code if is_last else None)


def _waived_within(entries: list[Entry], waives: Iterable[str]) -> list[Entry]:
    """To try a waived test within a `unittest/` entry, it becomes an entry itself."""
    listed = {entry.name for entry in entries}
    paths = {
        word.rstrip("/") for name in listed if name.startswith("unittest/") for word in shlex.split(name)
    }
    prefixes = tuple(path + separator for path in paths for separator in ("/", "::"))
    return [
        Entry(name, None, False)
        for name in waives
        if name not in listed and name.startswith(prefixes) and name.partition("::")[0].endswith(".py")
    ]
