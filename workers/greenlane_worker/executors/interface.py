"""What every executor does."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from greenlane.protocol import Assignment, Host
from greenlane_worker.config import WorkerConfig
from greenlane_worker.gpus.inventory import Device
from greenlane_worker.log import Log
from greenlane_worker.stop_signal import StopSignal
from greenlane_worker.workspace import Workspace

Bookmark = dict[str, int]
PINNED_IMAGE = re.compile(r".+@sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class AttemptContext:
    """What one attempt has been given."""

    assignment: Assignment
    workspace: Workspace
    devices: list[Device]
    log: Log
    stop_signal: StopSignal
    caches: list[Path] = field(default_factory=list)
    mirrors: list[Path] = field(default_factory=list)
    bookmark: Bookmark | None = None
    """Where an earlier start of the worker left off."""
    is_fresh: bool = False
    """An experiment wants nothing that the job has left behind."""

    @property
    def writable(self) -> list[Path]:
        """Each is a mount of its own, so that a job cannot swap it for a link."""
        own = self.workspace
        return [own.work, own.checkout, own.reports, own.session, own.tmp, *self.caches]

    @property
    def renumbered_gpus(self) -> dict[str, str]:
        """For a job that can open no GPUs but its own, which CUDA and NVML then count from 0."""
        visible = ",".join(map(str, range(len(self.devices))))
        return {"CUDA_VISIBLE_DEVICES": visible} | ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if visible else {})

    @property
    def readable(self) -> list[Path]:
        return [self.workspace.control, *self.mirrors]


class Sandbox(Protocol):
    """The place where one attempt's processes run. It has each of the attempt's folders where `Workspace.seen` says."""

    env: dict[str, str]
    """The environment before the job's own variables. Complete once it is ready."""

    def wait_until_ready(self) -> None: ...

    def start(self, launcher: Path) -> None:
        """Runs a bash script, which sends its output to the workspace's pipe."""

    def wait(self, seconds: float, write: Callable[[bytes], None]) -> int | None:
        """Passes output on for up to `seconds`. Returns the exit code once all of it is passed on."""

    def request_stacks(self, on_this_host: Callable[[list[int]], None]) -> None:
        """Has hung tests write their stacks. `on_this_host` can do it, given the job's live processes."""

    def processes(self) -> set[int]:
        """The job's live processes, where this host can see them."""

    def end_processes(self, write: Callable[[bytes], None]) -> None:
        """Ends everything that the scripts so far have started, and passes on their last output."""

    def bookmark(self) -> Bookmark | None:
        """What finds this sandbox again, if it outlives the worker."""

    def close(self) -> None: ...


class Executor(Protocol):
    isolates: bool
    """Each job has processes and mounts of its own."""
    runs_images: bool
    switches_images: bool
    """The sandboxes of one attempt may have different images."""
    remote: bool
    """Jobs run on other hosts, which share the worker's home."""

    def open(self, context: AttemptContext) -> Sandbox: ...

    def close(self) -> None: ...


class ExecutorClass(Protocol):
    isolates: bool

    def __call__(self, config: WorkerConfig) -> Executor:
        """Raises CannotWork if it cannot run jobs here."""


@runtime_checkable
class HoldsImages(Protocol):
    """An executor that runs the copy of an image which this host has, and pulls one only if it has none."""

    def image_id(self, image: str) -> str | None: ...


@runtime_checkable
class KnowsItsPlatform(Protocol):
    """An executor for one attempt, whose controller has answered for what it runs on."""

    def platform(self) -> str | None: ...


@runtime_checkable
class Cluster(Protocol):
    """An executor that knows its own GPUs and CPUs, which are not this host's."""

    def devices(self) -> list[Device]: ...

    def host(self) -> Host: ...
