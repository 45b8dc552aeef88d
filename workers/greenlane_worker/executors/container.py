"""Runs each attempt in a Podman or Docker container made from the job's image."""

import getpass
import json
import os
import re
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

from greenlane.protocol import Assignment
from greenlane_worker.config import WorkerConfig
from greenlane_worker.environment import from_worker
from greenlane_worker.errors import CannotWork, JobFault, MachineFault
from greenlane_worker.executors.interface import AttemptContext, Sandbox
from greenlane_worker.executors.piped import INIT, Driver, PipedSandbox
from greenlane_worker.gpus import device_files

# Podman would read these prefixes as files or daemons of the host.
IMAGE = re.compile(
    r"(?!(dir|oci|sif|tarball|ostree|[\w]+-(archive|daemon|storage)):(?!\w))\w[\w.:/@-]*", re.ASCII
)
NO_SUCH_IMAGE = re.compile(r"manifest unknown|manifest for .* not found|invalid reference|name unknown")
MAX_PROCESSES = 32768


class Containers:
    isolates = True
    runs_images = True
    switches_images = True
    remote = False

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._engine = config.executor
        if config.image is None:
            raise CannotWork(f"--executor {self._engine} needs --image, for jobs that name none.")
        self._default_image = config.image
        for mount in config.mounts:
            for private in filter(None, (config.home, config.token_file)):
                if private.expanduser().resolve().is_relative_to(mount.resolve()):
                    raise CannotWork(f"--mount {mount} would show {private} to every job. Mount less.")
        if (done := self._ask("ps", "--quiet")).returncode != 0:
            raise CannotWork(f"{self._engine} does not work here: {done.stderr.strip()}")
        # There the container's root is the worker's user, and any other user is not.
        self._is_rootless_docker = (
            self._engine == "docker"
            and "name=rootless" in self._ask("info", "--format={{json .SecurityOptions}}").stdout
        )
        self._runs_as_root = self._engine == "podman" or self._is_rootless_docker
        self._memlock = self._most_locked_memory()

    def open(self, context: AttemptContext) -> Sandbox:
        image = context.assignment.image or self._default_image
        env = self._image_env(image, context)
        env |= from_worker(self._config, trusted=context.assignment.trusted, on_host=False)
        env |= context.renumbered_gpus
        # The image has no name for the worker's uid, and Python's getpass looks here first.
        env |= dict.fromkeys(("USER", "LOGNAME"), "root" if self._runs_as_root else _user_name())
        home = context.workspace.home
        home.mkdir(exist_ok=True)
        env.setdefault("HOME", str(context.workspace.seen(home)))
        name = f"greenlane-{context.assignment.attempt}-{uuid.uuid4().hex[:8]}"
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        command: list[str | Path] = [
            *(
                self._engine,
                "run",
                "--rm",
                "--interactive",
                f"--name={name}",
                "--pull=never",
                "--log-driver=none",
            ),
            # The default of 64 MiB is too little for NCCL and data loaders. Only what is used counts.
            f"--shm-size={memory // 2}",
            f"--pids-limit={MAX_PROCESSES}",
            "--security-opt=no-new-privileges",
            "--security-opt=label=disable",  # Or SELinux keeps the job from its folders and its GPUs.
            *self._memlock,
            *(f"--device={each}" for each in device_files.of_infiniband(trusted=context.assignment.trusted)),
            *self._engine_options(context),
            *(f"--volume={folder}:{context.workspace.seen(folder)}" for folder in [home, *context.writable]),
            *(f"--volume={folder}:{folder}:ro" for folder in [*context.readable, *self._config.mounts]),
            *self._config.executor_args,
            *_limits(context.assignment),
            *("--entrypoint=bash", image, *INIT),
        ]

        def remove(driver: Driver) -> None:
            self._ask("rm", "--force", *(["--time=0"] if self._engine == "podman" else []), name)
            driver.close()

        def first_pid() -> int:
            pid = self._ask("inspect", "--format={{.State.Pid}}", name).stdout.strip()
            return int(pid) if pid.isdecimal() else 0

        return PipedSandbox(context, env, Driver(command, None), remove, first_pid)

    def close(self) -> None:
        pass

    def image_id(self, image: str) -> str | None:
        done = self._ask("image", "inspect", "--format={{.Id}}", image) if IMAGE.fullmatch(image) else None
        return done.stdout.strip() if done and done.returncode == 0 else None

    def _engine_options(self, context: AttemptContext) -> list[str]:
        gpus = [device.uuid or device.selector for device in context.devices]
        # Either way the job's files belong to the worker's user, who has to remove them.
        if self._engine == "podman":
            return ["--user=0:0", "--http-proxy=false", *(f"--device=nvidia.com/gpu={gpu}" for gpu in gpus)]
        # CUDA images ask for every GPU through this variable.
        devices = f'--gpus="device={",".join(gpus)}"' if gpus else "--env=NVIDIA_VISIBLE_DEVICES=void"
        user = "0:0" if self._runs_as_root else f"{os.getuid()}:{os.getgid()}"
        return [f"--user={user}", "--init=false", devices]

    def _most_locked_memory(self) -> list[str]:
        """RDMA needs it. A container that asks for more than its engine may have does not start."""
        if self._is_rootless_docker or any("memlock" in each for each in self._config.executor_args):
            return []
        most = "-1"
        if self._engine == "podman":
            script = "ulimit -l unlimited 2>/dev/null; ulimit -Hl"
            kib = subprocess.run(
                ["bash", "-c", script], capture_output=True, text=True, check=True
            ).stdout.strip()
            most = str(int(kib) * 1024) if kib.isdecimal() else most
        return [f"--ulimit=memlock={most}:{most}"]

    def _image_env(self, image: str, context: AttemptContext) -> dict[str, str]:
        if not IMAGE.fullmatch(image):
            raise JobFault(f"{image!r} is not an image name. Write it like nvcr.io/nvidia/pytorch:25.01-py3.")
        inspect = ("image", "inspect", "--format={{json .Config.Env}}", image)
        if (done := self._ask(*inspect)).returncode != 0:
            self._pull(image, context)
            done = self._ask(*inspect)
        env = dict(pair.partition("=")[::2] for pair in json.loads(done.stdout or "null") or [])
        env.pop("NVIDIA_VISIBLE_DEVICES", None)
        return {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"} | env

    def _pull(self, image: str, context: AttemptContext) -> None:
        context.log.say(f"pulling {image}")
        command = [self._engine, "pull", "--quiet", image]
        with (
            tempfile.TemporaryFile("w+") as output,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as pull,
        ):
            while pull.poll() is None and context.stop_signal.reason is None:
                with suppress(subprocess.TimeoutExpired):
                    pull.wait(0.2)
            pull.kill()
            context.stop_signal.check()
            output.seek(0)
            if pull.returncode != 0:
                cause = output.read().strip()[-1000:]
                fault = JobFault if NO_SUCH_IMAGE.search(cause) else MachineFault
                raise fault(f"The image {image} cannot be pulled: {cause}")

    def _ask(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self._engine, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def _limits(assignment: Assignment) -> list[str]:
    cpus, memory = assignment.cpus, assignment.memory_mib
    limits = [f"--cpus={cpus}"] if cpus else []
    return limits + ([f"--memory={memory}m", f"--memory-swap={memory}m"] if memory else [])


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # The worker is itself in a container.
        return "greenlane"
