"""Runs jobs as the worker's own user, with no isolation."""

import os
import sys
from contextlib import suppress

from greenlane_worker import home_view
from greenlane_worker.config import WorkerConfig
from greenlane_worker.environment import from_worker
from greenlane_worker.executors import supervisor
from greenlane_worker.executors.interface import AttemptContext, Sandbox
from greenlane_worker.executors.piped import Driver, PipedSandbox


class Processes:
    isolates = False
    runs_images = False
    switches_images = False
    remote = False

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        # Starting Python costs more than a short job, so supervisors are used again.
        self._idle = [_new_supervisor()]

    def open(self, context: AttemptContext) -> Sandbox:
        env = from_worker(self._config, trusted=context.assignment.trusted, on_host=True)
        env = home_view.enter(context.workspace.home, env)
        env["CUDA_VISIBLE_DEVICES"] = ",".join(device.selector for device in context.devices)
        if context.devices:
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # As nvidia-smi counts them. CUDA puts the fastest first.
        return PipedSandbox(context, env, self._take(), self._release)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> Driver:
        with suppress(IndexError):
            while (driver := self._idle.pop()).process.poll() is not None:
                driver.close()
            return driver
        return _new_supervisor()

    def _release(self, driver: Driver) -> None:
        if driver.idle:
            self._idle.append(driver)
        else:
            driver.close()


def _new_supervisor() -> Driver:
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    return Driver([sys.executable, "-I", "-S", supervisor.__file__], env)
