"""Checks GPU health on a real, otherwise idle GPU, through `greenlane run`. Needs torch, and about a minute.

    python benchmarks/gpu_health.py

Each allocation below takes 60% of the GPU's memory, so two at once cannot fit.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from greenlane_worker.gpus.health import Gpus, probe
from greenlane_worker.gpus.nvml import Nvml

PATIENCE = 90
WAIT_SECONDS = 5
ALLOCATE = """\
import os, sys, time, torch
size = int(torch.cuda.get_device_properties(0).total_memory * 0.6)
block = torch.ones(size, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
print(f"process {os.getpid()} holds {size >> 30} GiB", flush=True)
with open(sys.argv[1], "w") as file:
    file.write(str(os.getpid()))
time.sleep(float(sys.argv[2]))
"""


class Trial:
    def __init__(self, folder: Path, nvml: Nvml) -> None:
        self.folder = folder
        self.nvml = nvml
        self.device = nvml.devices[0]
        (folder / "allocate.py").write_text(ALLOCATE)

    def allocate(self, name: str, seconds: float) -> list[str]:
        """A command that takes the memory, writes its pid to the file `name`, and holds on."""
        return [sys.executable, str(self.folder / "allocate.py"), str(self.folder / name), str(seconds)]

    def until(self, name: str, process: subprocess.Popen[str]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not (self.folder / name).exists():
            require(process.poll() is None and time.monotonic() < deadline, f"`{name}` never happened")
            time.sleep(0.05)

    def problem(self) -> str | None:
        return Gpus([self.device], self.nvml).problems()[0]

    @contextmanager
    def run(self, jobs: dict[str, dict[str, object]]) -> Iterator[subprocess.Popen[str]]:
        """Starts `greenlane run` on these jobs. Afterwards, requires that they all passed."""
        repo = self.folder / "repo"
        repo.mkdir()
        (repo / ".greenlane.yml").write_text(json.dumps({"version": 1, "jobs": jobs}, indent=2))
        git = ["git", "-c", "user.name=maintainer", "-c", "user.email=maintainer@example.com"]
        for command in (
            "init -qb main",
            "add -A",
            "commit -qm Base",
            "switch -qc pr",
            "commit --allow-empty -qm PR",
        ):
            subprocess.run([*git, *command.split()], cwd=repo, check=True)
        run = [sys.executable, "-m", "greenlane", "run", "/bot run", "--json", "--base", "main"]
        run += ["--repo", str(repo), "--home", str(self.folder / "home")]
        with started(run) as process:
            yield process
            output = process.communicate(timeout=PATIENCE)[0]
        require(output.strip(), f"greenlane run exited with {process.returncode}")
        result = json.loads(output)
        print(result["report"])
        states = {job["name"]: job["state"] for job in result["jobs"]}
        require(states == dict.fromkeys(jobs, "passed"), f"the jobs ended as {states}")


@contextmanager
def started(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def an_idle_gpu_is_in_service_and_passes_the_probe(trial: Trial) -> None:
    print(trial.device, trial.nvml.read(trial.device.index), sep="\n")
    require(trial.problem() is None, f"it is out of service: {trial.problem()}")
    failure = probe(trial.device)
    require(failure is None, f"the probe failed: {failure}")


def a_detached_process_does_not_harm_the_next_job(trial: Trial) -> None:
    pid_file = shlex.quote(str(trial.folder / "orphan"))
    leak = f"setsid {shlex.join(trial.allocate('orphan', PATIENCE))} &"
    leak += f" until [ -s {pid_file} ]; do sleep .1; done"
    jobs: dict[str, dict[str, object]] = {
        "Leak": {"gpus": {"count": 1}, "run": f"{leak}; sleep 1", "timeout": "2m"},
        "Next": {"gpus": {"count": 1}, "run": shlex.join(trial.allocate("next", 1)), "needs": ["Leak"]},
    }
    with trial.run(jobs) as run:
        trial.until("orphan", run)
        print("With the detached process:", trial.nvml.read(trial.device.index))
    orphan = (trial.folder / "orphan").read_text()
    require(not Path(f"/proc/{orphan}").exists(), f"process {orphan} is still alive")
    print(f"Process {orphan} is gone:", trial.nvml.read(trial.device.index))


def someone_elses_process_makes_a_job_wait(trial: Trial) -> None:
    touch = f"touch {shlex.quote(str(trial.folder))}"
    jobs: dict[str, dict[str, object]] = {
        # Shows that the worker is taking jobs, so that only the GPU can be what the other waits for.
        "Witness": {"run": f"{touch}/witness"},
        "Patient": {
            "gpus": {"count": 1},
            "run": f"{touch}/begun; {shlex.join(trial.allocate('patient', 1))}",
        },
    }
    with started(trial.allocate("outsider", 3 * PATIENCE)) as outsider:
        trial.until("outsider", outsider)
        print("The worker's reason:", trial.problem())
        with trial.run(jobs) as run:
            trial.until("witness", run)
            time.sleep(WAIT_SECONDS)
            require(run.poll() is None, "the run ended instead of waiting")
            require(not (trial.folder / "begun").exists(), "the job started on an occupied GPU")
            require(outsider.poll() is None, "the other process did not survive")
            outsider.kill()
            freed = time.monotonic()
            trial.until("begun", run)
            print(f"The job began {time.monotonic() - freed:.1f} s after the process ended.")


CHECKS: list[Callable[[Trial], None]] = [
    an_idle_gpu_is_in_service_and_passes_the_probe,
    a_detached_process_does_not_harm_the_next_job,
    someone_elses_process_makes_a_job_wait,
]


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with closing(Nvml()) as nvml:
        if not nvml.devices:
            sys.exit("NVML finds no GPU.")
        os.environ.update(CUDA_VISIBLE_DEVICES=nvml.devices[0].selector, CUDA_DEVICE_ORDER="PCI_BUS_ID")
        verdicts = []
        for check in CHECKS:
            name, began, verdict = check.__name__.replace("_", " "), time.monotonic(), "ok"
            print(f"\n== {name}")
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                try:
                    check(Trial(Path(folder), nvml))
                except Exception:
                    traceback.print_exc()
                    verdict = "FAILED"
            verdicts.append(f"{verdict}: {name} ({time.monotonic() - began:.0f} s)")
        print(f"\nOn {nvml.devices[0].name}:", *verdicts, sep="\n")
    sys.exit(any(verdict.startswith("FAILED") for verdict in verdicts))


if __name__ == "__main__":
    main()
