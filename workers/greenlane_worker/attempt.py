"""One attempt, from its assignment to its last result."""

import base64
import errno
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from greenlane.protocol import (
    MAX_MESSAGE_CHARS,
    RECORD,
    Assignment,
    Cache,
    Round,
    RoundResult,
    StepResult,
    TestPlan,
    Trouble,
)
from greenlane_worker import artifacts, caches, environment, platforms
from greenlane_worker.checkout import Checkout
from greenlane_worker.checkpoint import Checkpoint
from greenlane_worker.client import Lease, Refused
from greenlane_worker.errors import JobFault, MachineFault, PodEnding, Withdrawn
from greenlane_worker.executors.interface import AttemptContext, Bookmark, Sandbox
from greenlane_worker.gpus.health import GpuUsage
from greenlane_worker.lists.facts import GpuFacts
from greenlane_worker.lists.list_files import BadTestList
from greenlane_worker.log import Log
from greenlane_worker.machine import Machine
from greenlane_worker.masking import Secrets
from greenlane_worker.ports import Port
from greenlane_worker.runners.session import Session
from greenlane_worker.steps import Steps
from greenlane_worker.stop_signal import StopSignal
from greenlane_worker.stored_caches import StoredCaches
from greenlane_worker.workspace import Workspace

logger = logging.getLogger(__name__)

OWN_IMAGE = (
    "The base commit names another image, but ran in this commit's, since an attempt on a cluster has only one."
    " What the change of image does to the metrics was not measured."
)


@dataclass(frozen=True)
class _Prepared:
    context: AttemptContext
    sandbox: Sandbox
    session: Session
    steps: Steps


def _are_clean(steps: list[StepResult]) -> bool:
    """A script may swallow the status of its tests."""
    tests = (test for step in steps for each in step.invocations for test in each.tests)
    return not any(step.exit_code for step in steps) and not any(test.outcome == "failed" for test in tests)


class Attempt:
    workspace: Workspace
    _port: Port

    def __init__(
        self,
        machine: Machine,
        checkpoint: Checkpoint,
        slot: Path | None = None,
        stop_signal: StopSignal | None = None,
    ) -> None:
        """With a `slot`, it goes on from where an earlier start of the worker left it."""
        self.assignment = checkpoint.assignment
        self.slot = slot
        self._may_have_processes = False
        self.stop_signal = stop_signal or StopSignal()
        self._machine = machine
        self._checkpoint = checkpoint
        self._lease = Lease(machine.http, self.assignment, self.stop_signal)
        self._usage = GpuUsage()
        self.notes: list[str] = []
        self._platform: str | None = None
        self._waited = 0
        self._log: Log | None = None
        self._prepared: _Prepared | None = None
        self._parked_session: Session | None = None
        passed_on = environment.from_worker(machine.config, trusted=True, on_host=True)
        hidden = [*self.assignment.secrets.values(), *environment.passwords(passed_on)]
        self._secrets = Secrets(hidden)
        self._held = ExitStack()
        self._held_slot = ExitStack()
        if slot:
            self._held_slot.enter_context(machine.home.using(slot))
        self._held_caches = ExitStack()
        self._cache_folders: dict[Cache, Path] = {}
        self._held_sandbox = ExitStack()
        # A job that outlived the worker has them, before any new one can ask.
        for folder in [*checkpoint.caches, *(checkpoint.parked.caches if checkpoint.parked else ())]:
            caches.hold(folder, self.assignment, machine.home, self._held_caches)

    @classmethod
    def new(
        cls, machine: Machine, assignment: Assignment, stop_signal: StopSignal | None = None
    ) -> "Attempt":
        return cls(machine, Checkpoint(assignment=assignment, round=assignment.round), None, stop_signal)

    def run(self, release: Callable[[], None]) -> None:
        """Calls `release` as soon as its GPUs are free, which is before its files are gone."""
        number = self.assignment.attempt
        logger.info("Attempt %d started: %s", number, self.assignment.job)
        home = self._machine.home
        if self.slot is None:
            self.slot = home.slots.take(is_seen=not self._machine.executor.isolates)
            self._held_slot.enter_context(home.using(self.slot))
        self.workspace = Workspace(self.slot, is_mounted=self._machine.executor.isolates)
        try:
            with ExitStack() as running:
                running.callback(self._machine.gpus.give_back, self._usage)
                running.callback(self._machine.gpus.wait_for_memory, self._usage)
                running.enter_context(self._held_caches)
                self._run_rounds(running)
            logger.info("Attempt %d finished", number)
        except (Withdrawn, MachineFault) as error:
            logger.info("Attempt %d ended: %s", number, error)
        except Exception:
            logger.exception("Attempt %d broke off", number)
        finally:
            with self._held:
                self._clean_up(release)

    def _run_rounds(self, running: ExitStack) -> None:
        checkpoint = self._checkpoint
        while True:
            try:
                result = self._round_result(running)
            except Withdrawn as reason:
                self._stop_job(str(reason) if isinstance(reason, PodEnding) else "cancelled")
                caches.remember(self.assignment, self.workspace, self._machine.home)
                raise
            if checkpoint.round != self.assignment.round or result.trouble or not _are_clean(result.steps):
                caches.remember(self.assignment, self.workspace, self._machine.home)
            self._machine.home.slots.expect_back(self.workspace.root, soon=True)
            following = self._report(result)
            if following is None:
                return
            self._machine.home.slots.expect_back(self.workspace.root, soon=False)
            checkpoint.begin(following)

    def _round_result(self, running: ExitStack) -> RoundResult:
        trouble = None
        try:
            prepared = self._prepared or self._prepare(running)
            if self._checkpoint.result is not None:
                return self._checkpoint.result
            self._run_round(prepared)
        except Withdrawn:
            raise
        except Exception as error:
            trouble = self._trouble(error)
            self._may_have_processes |= trouble.machine and self._prepared is not None
            self._stop_job(trouble.message)
        if self.assignment.keep_workspace and self._checkpoint.round == self.assignment.round:
            self.notes.append(
                f"The workspace is kept for {self.assignment.keep_workspace / 60:.0f} minutes"
                f" on the worker {self._machine.config.name}. There, enter it with `cd {self.workspace.checkout}`"
            )
        session = self._prepared.session if self._prepared and not self._checkpoint.round.base else None
        notes = dict.fromkeys([*self.notes, *(session.notes if session else [])])
        return RoundResult(
            number=self._checkpoint.round.number,
            steps=self._checkpoint.steps,
            trouble=trouble,
            log_size=0,
            waited=self._waited,
            notes=[self._secrets.mask_text(note) for note in notes],
            unused_waives=[self._secrets.mask_text(waive) for waive in session.unused_waives]
            if session
            else [],
            peak_gpu_memory_mib=self._usage.peak_mib,
            gpu_utilisation=self._usage.utilisation,
            platform=self._platform,
        )

    @property
    def _side(self) -> Assignment:
        """The job as the commit in the workspace defines it."""
        own, base = self.assignment, self._checkpoint.base
        if base is None:
            return own
        differences = {
            "secrets": {name: value for name, value in own.secrets.items() if name in base.secrets},
            "tests": base.tests.model_copy(update={"shard": own.tests.shard}),
            "image": base.image if self._machine.executor.switches_images else own.image,
        }
        return own.model_copy(update=dict(base) | differences)

    def _new_session(self) -> Session:
        side, workspace = self._side, self.workspace
        devices = self._machine.gpus.devices(side.gpus)
        return Session(
            workspace.session,
            checkout=workspace.checkout,
            seen_checkout=workspace.seen(workspace.checkout),
            job=side.job,
            plan=self._plan(),
            gpus=[GpuFacts(each.type, each.name, each.memory_mib, each.capability) for each in devices],
            secrets=list(side.secrets),
            steps=side.steps,
            env=side.env,
        )

    def _plan(self) -> TestPlan:
        plan = self._side.tests
        if plan.shard is None or not plan.shard.fetch_durations:
            return plan
        return plan.model_copy(
            update={"shard": plan.shard.model_copy(update={"durations": self._lease.durations()})}
        )

    def _prepare(self, running: ExitStack) -> _Prepared:
        machine, assignment, checkpoint, workspace = (
            self._machine,
            self.assignment,
            self._checkpoint,
            self.workspace,
        )
        resumed = checkpoint.bookmark is not None
        if not resumed:
            workspace.create(shared_tmp=machine.executor.remote)
        log = self._log = Log(workspace.root / "log", self._lease, self._secrets, checkpoint.log_size)
        running.callback(log.close)
        self._port = running.enter_context(closing(Port(checkpoint.port)))
        checkpoint.port = self._port.number
        if resumed:
            for objects in checkpoint.mirrors:
                self._held.enter_context(machine.home.using(objects.parent))
        else:
            self._refuse_what_cannot_run_here()
            self._fill_workspace()
        session = self._new_session()
        machine.gpus.borrow(assignment.gpus, self._usage, self.stop_signal, log.say)
        context = AttemptContext(
            self._side,
            workspace,
            machine.gpus.devices(assignment.gpus),
            log,
            self.stop_signal,
            checkpoint.caches,
            checkpoint.mirrors,
            checkpoint.bookmark,
        )
        running.enter_context(self._held_sandbox)
        prepared = self._open_sandbox(context, session)
        # Only now is its image here. Steps on several nodes run outside any image.
        is_asked = (assignment.tells_platform or assignment.tests.select) and assignment.nodes == 1
        platform = platforms.digest(machine, assignment.image) if is_asked and not resumed else None
        self._platform = platform if assignment.tells_platform else None
        running.callback(session.selecting.close)
        if assignment.tests.select and not resumed:
            self._fetch_records(session, platform)
        return prepared

    def _fetch_records(self, session: Session, platform: str | None) -> None:
        if platform is None:
            session.selecting.give_up("its worker cannot tell what is installed")
        elif not self._lease.records(platform, session.records):
            session.records.unlink()

    def _upload_record(self, session: Session) -> None:
        """Without it, pull requests go by an earlier one."""
        selecting = session.selecting
        if selecting.has_news:
            selecting.has_news = False
            with suppress(Refused):
                self._lease.put_artifact(RECORD, selecting.record, selecting.record.tell())

    def _open_sandbox(self, context: AttemptContext, session: Session) -> _Prepared:
        sandbox = self._machine.executor.open(context)
        self._held_sandbox.pop_all()  # One that was found by its bookmark takes the place of the last.
        self._held_sandbox.callback(sandbox.close)
        folders = self._cache_folders.values() or self._checkpoint.caches
        session.selecting.caches = [str(self.workspace.seen(each)) for each in folders]
        steps = Steps(context, sandbox, session, self._checkpoint, self._secrets, self._port)
        self._prepared = _Prepared(context, sandbox, session, steps)
        steps.save()
        return self._prepared

    def _start_afresh(self, used: _Prepared) -> _Prepared:
        bookmark = self._leave_sandbox(used)
        self.workspace.renew()
        self._fill_workspace()
        used.session.checkout_renewed()
        context = replace(used.context, mirrors=self._checkpoint.mirrors, bookmark=bookmark, is_fresh=True)
        return self._open_sandbox(context, used.session)

    def _change_sides(self, used: _Prepared) -> _Prepared:
        """Gives the turn to the base commit, or back to the job's own."""
        checkpoint, bookmark = self._checkpoint, self._leave_sandbox(used)
        is_first_turn = checkpoint.parked is None
        self.workspace.swap()
        checkpoint.swap()
        if is_first_turn:
            self._fill_workspace()
        if checkpoint.base and checkpoint.base.image != self._side.image:
            self.notes.append(OWN_IMAGE)
        session, self._parked_session = self._parked_session or self._new_session(), used.session
        given = replace(used.context, caches=checkpoint.caches, mirrors=checkpoint.mirrors, bookmark=bookmark)
        return self._open_sandbox(replace(given, assignment=self._side, is_fresh=False), session)

    def _leave_sandbox(self, used: _Prepared) -> Bookmark | None:
        """It goes first, so that nothing of the job's runs beside git. An allocation is kept."""
        bookmark = used.sandbox.bookmark()
        if bookmark is None:
            self._held_sandbox.close()
        return bookmark

    def _refuse_what_cannot_run_here(self) -> None:
        self.stop_signal.check()
        if not self.assignment.trusted and not self._machine.config.accept_untrusted:
            raise MachineFault("This worker does not take untrusted pull requests")
        if self.assignment.nodes > 1 and not self._machine.executor.remote:
            raise MachineFault("This worker cannot run a job on several nodes")

    def _fill_workspace(self) -> None:
        assignment, checkpoint, home = self._side, self._checkpoint, self._machine.home
        folders = list(map(self._take_cache, assignment.caches))
        if assignment.source is not None:
            checkout = Checkout(
                assignment.source, assignment.trusted, self.workspace, home, self._lease, self._held
            )
            checkout.make()
            checkpoint.mirrors = checkout.borrowed
        artifacts.download_inputs(assignment.inputs, self.workspace, self._lease)
        self._cache_folders = dict(zip(assignment.caches, folders, strict=True))
        for cache, folder in self._cache_folders.items():
            if cache.path:
                caches.link(self.workspace.checkout, cache.path, folder)
            if folder not in checkpoint.caches:
                checkpoint.caches.append(folder)
            if cache.env:
                checkpoint.cache_env[cache.env] = str(folder)

    def _take_cache(self, cache: Cache) -> Path:
        place, fetch = (self.assignment, self.workspace, self._machine.home), self._stored_caches.fetch
        if self._checkpoint.base:
            return caches.for_the_base(cache, *place, fetch)
        return caches.as_first_found(cache, caches.take(cache, *place, self._held_caches, fetch), *place)

    @cached_property
    def _stored_caches(self) -> StoredCaches:
        assert self._log
        return StoredCaches(self._machine, self.assignment, self.workspace, self._lease, self._log.say)

    def _run_round(self, prepared: _Prepared) -> None:
        assert self._log
        assignment, machine, current = self.assignment, self._machine, self._checkpoint.round
        if current.base != self._checkpoint.base:
            prepared = self._change_sides(prepared)
        if current.fresh and self._checkpoint.round_started is None:
            prepared = self._start_afresh(prepared)
        asked_at = time.monotonic()
        prepared.sandbox.wait_until_ready()
        self._waited = round(time.monotonic() - asked_at) if current.fresh else 0
        # What experiments left in place of the first round's files is not worth keeping.
        globs = assignment.artifacts
        before = artifacts.artifact_versions(globs if current.collect_artifacts else (), self.workspace)
        prepared.steps.run_round()
        prepared.sandbox.end_processes(self._log.write)
        self._log.finish_line()
        if not machine.gpus.wait_for_memory(self._usage):
            self._log.say("GPU memory is still in use, though all of the job's processes have ended")
        if not prepared.steps.passing():
            self.stop_signal.check()  # Whatever stops the worker may have reached the job first.
            if fault := machine.gpus.fault(assignment.gpus) or machine.home.shortage():
                raise MachineFault(fault)
        self._upload_record(prepared.session)
        if globs and (current == assignment.round or current.collect_artifacts):
            self.notes += artifacts.upload_artifacts(globs, self.workspace, self._lease, but=before)
        if current.collect_outputs and assignment.outputs and prepared.steps.passing():
            if folders := self._checkpoint.caches:
                caches.copy_out(assignment.outputs, folders, self.workspace)
            artifacts.upload_outputs(assignment.outputs, self.workspace, self._lease)
        # A test that failed on a cold cache must not find it warm on another worker.
        if current == assignment.round and prepared.steps.passing() and _are_clean(self._checkpoint.steps):
            for cache, folder in self._cache_folders.items():
                self._stored_caches.store(cache, folder)

    def _trouble(self, error: Exception) -> Trouble:
        if isinstance(error, JobFault | BadTestList | MachineFault):
            message = str(error)
        elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = "The worker's disk is full"
        else:
            logger.error("Attempt %d met an error", self.assignment.attempt, exc_info=error)
            message = f"The worker failed: {type(error).__name__}: {error}"
        return Trouble(
            message=self._secrets.mask_text(message)[:MAX_MESSAGE_CHARS],
            machine=not isinstance(error, JobFault | BadTestList),
        )

    def _stop_job(self, text: str) -> None:
        """Ends the job's processes and says why. On a full disk there may be no room to say it."""
        if (log := self._log) is None:
            return

        def write(output: bytes) -> None:
            with suppress(OSError):
                log.write(output)

        if self._prepared:
            try:
                self._prepared.sandbox.end_processes(write)
            except (MachineFault, PodEnding, OSError):
                self._may_have_processes = True
        with suppress(OSError):
            log.say(text)
        log.flush()

    def _report(self, result: RoundResult) -> Round | None:
        self._checkpoint.result = result
        if self._prepared:
            with suppress(OSError):
                self._prepared.steps.save()
        size, tail = self._log.ship_all_but_tail() if self._log else (0, b"")
        ends = {"log_size": size, "log_tail": base64.b64encode(tail).decode()}
        try:
            following = self._lease.report(result.model_copy(update=ends))
        except Refused as error:
            trouble = Trouble(message=f"The job's test results were refused: {error}", machine=False)
            following = self._lease.report(
                result.model_copy(update={**ends, "steps": [], "trouble": trouble})
            )
        if self._log:
            self._log.shipped_to(size)
        return following if self._prepared else None

    def _clean_up(self, release: Callable[[], None]) -> None:
        home, left = self._machine.home, self.workspace
        is_kept = self.assignment.keep_workspace and self._prepared
        try:
            with ExitStack() as leaving:
                leaving.callback(release)
                leaving.callback(home.slots.give_back, left.root, may_have_processes=self._may_have_processes)
                leaving.enter_context(self._held_slot)
                if is_kept:
                    if self._checkpoint.base:
                        left.swap()
                    left.keep_until(time.time() + self.assignment.keep_workspace)
                else:
                    left = home.vacate(left, self._held)
            if left is not self.workspace:
                left.remove()
        except OSError as error:
            logger.warning("%s is left for later: %s", left.root, error)
