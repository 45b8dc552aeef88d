"""Runs each attempt in one Slurm allocation, which outlives the worker. The nodes share the worker's home."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenlane.protocol import ARCHITECTURES, Assignment, Host
from greenlane_worker import home_view
from greenlane_worker.config import WorkerConfig
from greenlane_worker.environment import from_worker
from greenlane_worker.errors import CannotWork, MachineFault
from greenlane_worker.executors import relay, slurm_images, supervisor
from greenlane_worker.executors.interface import AttemptContext, Bookmark, Sandbox
from greenlane_worker.executors.slurm_images import Image, Runtime
from greenlane_worker.gpus.inventory import MAX_GPUS, Device, declared
from greenlane_worker.runners.pytest.plugin.endings import STACK_SIGNAL

CHECK_SECONDS = 0.1
SQUEUE_SECONDS = 5.0
SECONDS_TO_END = 120
LIVE = {"PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "RESIZING", "STOPPED", "SIGNALING"}
KILLED = {-15, -9, 143, 137}
FROM_ALLOCATION = re.compile(r"SLURM\w+|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
# Slurm refuses these for a job with no GPU. It gets the CPUs and memory of one.
PER_GPU = {"--cpus-per-gpu": "--cpus-per-task", "--mem-per-gpu": "--mem"}
PER_GPU |= dict.fromkeys(("--ntasks-per-gpu", "--gpu-bind", "--gpu-freq", "--gres-flags"), "")


class Slurm:
    isolates = False
    switches_images = False
    remote = True

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        partition = re.search(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(config.executor_args))
        listed = _slurm("sinfo", "--noheader", "--Node", "--format=%N %P %G")
        if listed.returncode != 0:
            raise CannotWork(f"Slurm does not answer: {listed.stderr.strip()}")
        self._gres: dict[str, str] = {}
        self._nodes: dict[str, list[str]] = {}
        for node, name, gres in (line.split(None, 2) for line in listed.stdout.splitlines()):
            if name.rstrip("*") in partition[1].split(",") if partition else name.endswith("*"):
                self._nodes[node] = []
                for kind, count in re.findall(r"(?:^|,)gpu(?::([^:,(]+))?:(\d+)", gres):
                    self._gres[kind.upper() or "GPU"] = f"gpu:{kind}" if kind else "gpu"
                    self._nodes[node] += [kind.upper() or "GPU"] * int(count)
        self._runtime: Runtime | None = "apptainer" if shutil.which("apptainer") else None
        if "--container-image" in _slurm("srun", "--help").stdout:
            self._runtime = "pyxis"
        self.runs_images = self._runtime is not None

    def devices(self) -> list[Device]:
        """Those of the partition. They cap what is submitted at once; Slurm does the placing."""
        found = [(node, kind) for node, kinds in self._nodes.items() for kind in kinds][:MAX_GPUS]
        return [declared(index, kind, "", node) for index, (node, kind) in enumerate(found)]

    def host(self) -> Host:
        """A partition of several architectures has none, since Slurm might choose either."""
        lines = _slurm("scontrol", "--oneliner", "show", "nodes").stdout.splitlines()
        # Free text, such as a node's `Reason`, comes after these.
        every = (dict(reversed(re.findall(r"(\w+)=(\S+)", line))) for line in lines)
        nodes = [node for node in every if node.get("NodeName") in self._nodes]
        kinds = {ARCHITECTURES.get(node["Arch"]) for node in nodes if "Arch" in node}
        return Host(
            arch=kinds.pop() if len(kinds) == 1 else None,
            cpus=max((int(node.get("CPUEfctv") or node["CPUTot"]) for node in nodes), default=0),
            memory_mib=max((int(node["RealMemory"]) for node in nodes), default=0),
            is_cluster=True,
        )

    def open(self, context: AttemptContext) -> Sandbox:
        assignment, home = context.assignment, context.workspace.home
        name = self._runtime and (assignment.image or self._config.image)
        # On several nodes the steps need `srun`, which an image lacks.
        is_inside = bool(name) and assignment.nodes == 1
        env = from_worker(self._config, trusted=assignment.trusted, on_host=not is_inside)
        mounts = slurm_images.mounts(context, self._config.mounts)
        if is_inside:
            home.mkdir(exist_ok=True)
            env["HOME"] = str(home)
        else:
            # For the containers that a step starts by itself.
            env = home_view.enter(home, env) | {"GREENLANE_MOUNTS": mounts}
            env["APPTAINER_BIND"] = ",".join(filter(None, [env.get("APPTAINER_BIND"), mounts]))
        bookmark = context.bookmark or {"job": self._submit(context), "sent": 0, "read": 0}
        image = (
            Image(self._runtime, name, context, mounts, bookmark["job"]) if self._runtime and name else None
        )
        if image and not is_inside:
            env["GREENLANE_IN_IMAGE"] = image.for_srun
        return Allocation(context, env, bookmark, image)

    def close(self) -> None:
        pass

    def _submit(self, context: AttemptContext) -> int:
        folder, nodes = context.workspace.control, context.assignment.nodes
        for script in (relay, supervisor):
            shutil.copy(str(script.__file__), folder)
        minutes = math.ceil(context.assignment.round.timeout / 60) + 5
        options = [f"--job-name=greenlane-{context.assignment.attempt}", f"--nodes={nodes}", "--no-requeue"]
        options += [f"--chdir={context.workspace.root}", "--output=slurm.out", "--parsable"]
        # The second half is for experiments after a failure, and is given up if the partition allows less.
        options += [f"--time={2 * minutes}", f"--time-min={minutes}"]
        if context.devices:
            names = (name.upper() for name in (context.devices[0].type, *context.devices[0].aliases))
            gres = next((self._gres[name] for name in names if name in self._gres), "gpu")
            options.append(f"--gres={gres}:{math.ceil(len(context.devices) / nodes)}")
        batch = (
            f"#!/bin/sh\npython=$(command -v {shlex.quote(sys.executable)} || echo python3)\n"
            f'exec "$python" -I -S {shlex.join([str(folder / "relay.py"), str(folder)])}\n'
        )
        given = self._config.executor_args
        sized = _with_size(given if context.devices else _without_gpus(given), context.assignment)
        done = _slurm("sbatch", *options, *sized, text=batch)
        job = re.search(r"^\d+", done.stdout, re.MULTILINE)
        if done.returncode != 0 or job is None:
            raise MachineFault(f"Slurm refused the job: {done.stderr.strip()}")
        context.log.say(f"submitted as Slurm job {job[0]}")
        return int(job[0])


class Allocation:
    """Commands and output are files that stay, so from a bookmark the same calls give the same results."""

    def __init__(
        self, context: AttemptContext, env: dict[str, str], bookmark: Bookmark, image: Image | None
    ) -> None:
        self.env = env | {"CUDA_VISIBLE_DEVICES": ""}
        if context.devices:
            self.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # As Slurm counts them. CUDA puts the fastest first.
        self._context = context
        self._image = image
        self._steps_image = image if context.assignment.nodes == 1 else None
        self._folder = context.workspace.control
        self._job, self._sent, self._read = bookmark["job"], bookmark["sent"], bookmark["read"]
        self._asked = time.monotonic()
        self._queue_reason = ""
        self._busy = self._load("command-0") is not None

    def wait_until_ready(self) -> None:
        while (allocation := self._load("ready")) is None:
            self._check_alive()
            self._context.stop_signal.sleep(CHECK_SECONDS)
        if self._steps_image:
            self._fetch(self._steps_image)
            self.env = self._steps_image.environment() | self.env
        elif self._image and not self._sent:
            self._context.log.say(
                "steps run on the first node, and enter the image with `srun $GREENLANE_IN_IMAGE`"
            )
        self.env |= {name: value for name, value in allocation.items() if FROM_ALLOCATION.fullmatch(name)}

    def start(self, launcher: Path) -> None:
        self._busy = True
        self._send(str(self._steps_image.wrap(launcher) if self._steps_image else launcher))

    def wait(self, seconds: float, write: Callable[[bytes], None]) -> int | None:
        answer = self._pump(seconds, write)
        if answer is not None and int(answer) in KILLED:
            self._check_alive(now=True)  # Pre-emption is not the job's failure.
        return None if answer is None else int(answer)

    def request_stacks(self, on_this_host: Callable[[list[int]], None]) -> None:
        self._send(int(STACK_SIGNAL))

    def processes(self) -> set[int]:
        return set()

    def end_processes(self, write: Callable[[bytes], None]) -> None:
        if self._busy:
            self._busy = False
            while self._load(f"command-{self._sent}"):  # A step that was started after the bookmark.
                self._sent += 1
            self._send("")
            if self._pump(SECONDS_TO_END, write) is None:
                raise MachineFault(f"The processes of Slurm job {self._job} did not end")

    def bookmark(self) -> Bookmark:
        return {"job": self._job, "sent": self._sent, "read": self._read}

    def close(self) -> None:
        if self._image and self._image.removal and self._sent:
            _slurm(*self._image.removal)
        _slurm("scancel", str(self._job))

    def _fetch(self, image: Image) -> None:
        """It is the allocation's first command."""
        if self._sent:
            return
        self._context.log.say(f"starting {image.name}")
        self._busy = True
        self._send(str(image.trial()))
        while (status := self.wait(1, self._context.log.write)) is None:
            self._context.stop_signal.check()
        if status:
            raise image.failure()

    def _send(self, command: str | int) -> None:
        relay.publish(self._folder / f"command-{self._sent}", command)
        self._sent += 1

    def _load(self, name: str) -> Any:
        if name in os.listdir(self._folder):  # noqa: PTH208  A listing makes a network file system look again.
            return json.loads((self._folder / name).read_text())
        return None

    def _pump(self, seconds: float, write: Callable[[bytes], None]) -> str | None:
        deadline = time.monotonic() + seconds
        while True:
            # Measured before looking for the answer, so that nothing written after the answer is taken.
            with (self._folder / "output").open("rb") as output:
                size = output.seek(0, os.SEEK_END)
                answer, end = self._load(f"answer-{self._sent - 1}") or (None, size)
                output.seek(self._read)
                while chunk := output.read(max(0, min(2**20, end - self._read))):
                    write(chunk)
                    self._read += len(chunk)
            if answer is not None and self._read >= end:
                return str(answer)
            self._check_alive()
            if time.monotonic() >= deadline:
                return None
            time.sleep(CHECK_SECONDS)

    def _check_alive(self, *, now: bool = False) -> None:
        if not now and time.monotonic() < self._asked + SQUEUE_SECONDS:
            return
        done = _slurm("squeue", "--noheader", "--states=all", f"--jobs={self._job}", "--format=%T %r")
        self._asked = time.monotonic()
        if done.returncode != 0 and "Invalid job id" not in done.stderr:
            return  # Jobs run on while the controller is away.
        state, _, reason = done.stdout.strip().partition(" ")
        if state not in LIVE:
            self._busy = False
            remarks = ""
            with suppress(OSError):
                remarks = (self._context.workspace.root / "slurm.out").read_text(errors="replace")[-500:]
            raise MachineFault(f"Slurm job {self._job} ended early ({state or 'gone'}). {remarks}".strip())
        if state == "PENDING" and reason != self._queue_reason:
            self._queue_reason = reason
            self._context.log.say(f"waiting in Slurm's queue ({reason})")


def _without_gpus(arguments: Sequence[str]) -> list[str]:
    instead, kept, rest = [], [], iter(arguments)
    for argument in rest:
        option, equals, value = argument.partition("=")
        if option not in PER_GPU:
            kept.append(argument)
            continue
        value = value if equals else next(rest, "")
        instead += [f"{PER_GPU[option]}={value}"] if PER_GPU[option] else []
    return instead + kept


def _with_size(arguments: Sequence[str], assignment: Assignment) -> list[str]:
    """The job's memory takes the place of the operator's, since Slurm refuses two ways of asking."""
    kept, rest = [], iter(arguments)
    for argument in rest:
        option, equals, _ = argument.partition("=")
        if not (assignment.memory_mib and option in ("--mem", "--mem-per-cpu", "--mem-per-gpu")):
            kept.append(argument)
        elif not equals:
            next(rest, "")
    kept += [f"--mincpus={assignment.cpus}"] if assignment.cpus else []
    return kept + ([f"--mem={assignment.memory_mib}M"] if assignment.memory_mib else [])


def _slurm(*command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    # A batch job inherits all of this.
    passed = re.compile(r"PATH|HOME|USER|LD_LIBRARY_PATH|SLURM_CONF(_SERVER)?")
    env = {name: value for name, value in os.environ.items() if passed.fullmatch(name)}
    return subprocess.run(command, env=env, input=text, capture_output=True, text=True, check=False)
