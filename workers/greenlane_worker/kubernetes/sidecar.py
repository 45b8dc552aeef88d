"""The agent's executor: runs steps in the other container of its pod, through two named pipes."""

import os
import select
import time
from collections.abc import Callable

from greenlane_worker.errors import JobFault, MachineFault, PodEnding
from greenlane_worker.executors.interface import AttemptContext, Sandbox
from greenlane_worker.executors.piped import Channel, PipedSandbox
from greenlane_worker.files import remove
from greenlane_worker.kubernetes.handover import SHARED_MEMORY, VOLUME, Handover, out_of_memory
from greenlane_worker.runners.pytest.plugin.endings import STACK_SIGNAL

SECONDS_TO_ANSWER = 60
SECONDS_FOR_STACKS = 1
NO_LIMIT = 2**62
"""cgroup v1 writes none as nearly 2**63 bytes."""


class Sidecar:
    isolates = False
    """Both containers have the folders at the same paths."""
    runs_images = True
    switches_images = False
    remote = False

    def __init__(self, handover: Handover) -> None:
        self._handover = handover
        self._pipes = _Pipes()

    @property
    def has_ended(self) -> bool:
        return self._pipes.has_ended

    def open(self, context: AttemptContext) -> Sandbox:
        # The kubelet waits twice as long before each restart. So the turns of metrics, being many, share a container.
        if context.is_fresh:
            self._pipes.close()
            self._pipes = _Pipes()
        for left in SHARED_MEMORY.iterdir():  # It is the pod's, and outlives a container.
            remove(left)
        context.workspace.home.mkdir(exist_ok=True)
        return _SidecarSandbox(context, self._pipes)

    def platform(self) -> str | None:
        return self._handover.platform

    def close(self) -> None:
        self._pipes.close()


class _Pipes(Channel):
    """The container exits when they are closed, and the kubelet then starts a new one, which waits for new pipes."""

    def __init__(self) -> None:
        self.has_ended = False
        self.oom_kills = 0
        for name in ("answers", "orders"):  # It looks for the second.
            os.mkfifo(VOLUME / name)
        answers = os.open(VOLUME / "answers", os.O_RDONLY | os.O_NONBLOCK)  # Or this would wait for a writer.
        os.set_blocking(answers, True)
        super().__init__(
            os.fdopen(os.open(VOLUME / "orders", os.O_RDWR), "wb", 0), os.fdopen(answers, "rb", 0)
        )

    def unlink(self) -> None:
        for name in ("orders", "answers"):
            (VOLUME / name).unlink(missing_ok=True)

    def ask(self, question: str) -> list[int]:
        """Only between steps."""
        self.tell(question)
        while select.select([self.answers], [], [], SECONDS_TO_ANSWER)[0]:
            for line in self.receive():
                if line.startswith("answer"):
                    return [int(word) for word in line.split() if word.isdecimal()]
        raise MachineFault(f"The job's container did not answer in {SECONDS_TO_ANSWER} s")

    def _why_it_ended(self, output: str) -> Exception:
        self.has_ended = True
        return PodEnding("the job's container has ended")


class _SidecarSandbox(PipedSandbox):
    def __init__(self, context: AttemptContext, pipes: _Pipes) -> None:
        super().__init__(context, {}, pipes, release=lambda _: None)
        self._pipes = pipes

    def wait_until_ready(self) -> None:
        super().wait_until_ready()
        if self.env:
            return
        self._pipes.unlink()
        entries = os.fsdecode((VOLUME / "environ").read_bytes()).split("\0")[:-1]
        env = dict(entry.partition("=")[::2] for entry in entries)
        if env.get("HOME", "/") in ("/", "/root"):  # The runtime's default, and not the image's choice.
            env["HOME"] = str(self._context.workspace.home)
        # The image has no name for an untrusted job's uid, and Python's getpass looks here first.
        env |= dict.fromkeys(("USER", "LOGNAME"), "greenlane" if os.getuid() else "root")
        self.env = env | self._context.renumbered_gpus

    def wait(self, seconds: float, write: Callable[[bytes], None]) -> int | None:
        code = super().wait(seconds, write)
        if code is not None:
            before, self._pipes.oom_kills = self._pipes.oom_kills, sum(self._pipes.ask("oom_kills"))
            if self._pipes.oom_kills > before:
                # Asked of the kernel, since a namespace's LimitRange can give a limit that the Job lacks.
                limits = [each for each in self._pipes.ask("memory_limit") if each < NO_LIMIT]
                if limits:
                    raise JobFault(out_of_memory(f"{limits[0] >> 20}Mi"))
                raise MachineFault(out_of_memory(None))
        return code

    def request_stacks(self, on_this_host: Callable[[list[int]], None]) -> None:
        self._pipes.tell(f"signal_handlers {int(STACK_SIGNAL)}")
        time.sleep(SECONDS_FOR_STACKS)

    def processes(self) -> set[int]:
        return set(self._pipes.ask("job_processes"))

    def end_processes(self, write: Callable[[bytes], None]) -> None:
        if not self._pipes.has_ended:
            super().end_processes(write)
