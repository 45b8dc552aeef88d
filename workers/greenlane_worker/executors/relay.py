"""Run as a Slurm batch job: joins a supervisor to the worker through files, so that either side may wait.

It takes `command-N` for N = 0, 1, ..., appends the job's output to `output`, and writes `answer-N` with the
supervisor's answer and the size of `output` at that moment. A command is a line for the supervisor, or the
number of the signal that asks for stacks. It may run under an older Python.
"""

from __future__ import annotations

import json
import os
import runpy
import select
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def publish(path: Path, value: object) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def request_stacks(folder: Path, number: int) -> None:
    """Signals only the processes that handle it, since it would kill the others."""
    for pid in runpy.run_path(str(folder / "supervisor.py"))["descendants"](os.getpid()):
        with suppress(OSError, IndexError):
            handled = Path(f"/proc/{pid}/status").read_bytes().split(b"SigCgt:")[1].split()[0]
            if int(handled, 16) >> (number - 1) & 1:
                os.kill(pid, number)
    time.sleep(1)


def main(folder: Path) -> None:
    os.mkfifo(folder / "pipe")
    pipe = os.open(folder / "pipe", os.O_RDWR | os.O_NONBLOCK)
    command = [sys.executable, "-I", "-S", str(folder / "supervisor.py")]
    supervisor = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert supervisor.stdin and supervisor.stdout
    supervisor.stdout.readline()
    taken = step = 0
    with supervisor, (folder / "output").open("ab") as output:
        publish(folder / "ready", dict(os.environ))
        # Listing the folder makes a network file system look again. It fails once the worker has given up.
        while True:
            if f"command-{taken}" in os.listdir(folder):  # noqa: PTH208
                order = json.loads((folder / f"command-{taken}").read_text())
                if isinstance(order, int):
                    request_stacks(folder, order)
                else:
                    supervisor.stdin.write(os.fsencode(order) + b"\n")
                    step = taken if order else step
                taken += 1
            ready = select.select([pipe, supervisor.stdout.fileno()], [], [], 0.1)[0]
            with suppress(BlockingIOError):
                output.write(os.read(pipe, 2**20))
                output.flush()
            if supervisor.stdout.fileno() in ready:
                answer = supervisor.stdout.readline().decode().strip()
                if not answer:
                    return
                os.fsync(output.fileno())
                publish(
                    folder / f"answer-{taken - 1 if answer == 'ended' else step}", [answer, output.tell()]
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
