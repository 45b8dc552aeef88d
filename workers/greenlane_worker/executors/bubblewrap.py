"""Runs each attempt in namespaces of its own, where all that it sees of the host is its programs."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from greenlane_worker.config import WorkerConfig
from greenlane_worker.environment import from_worker
from greenlane_worker.errors import CannotWork
from greenlane_worker.executors import default_signals
from greenlane_worker.executors.interface import AttemptContext, Sandbox
from greenlane_worker.executors.piped import INIT, Driver, PipedSandbox
from greenlane_worker.executors.supervisor import descendants
from greenlane_worker.gpus import device_files

ISOLATION = [
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *(
        "--cap-drop",
        "ALL",
        "--as-pid-1",
        "--die-with-parent",
        "--new-session",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ),
]
# Of /etc only what programs need, since the rest holds the host's keys.
SYSTEM = """
    usr bin sbin lib lib32 lib64 opt sys nix/store etc/alternatives etc/ld.so.* etc/passwd etc/group
    etc/hosts etc/resolv.conf etc/nsswitch.conf etc/host.conf etc/gai.conf etc/services etc/protocols
    etc/localtime etc/timezone etc/*-release etc/debian_version etc/mime.types etc/ssl/certs
    etc/ssl/cert.pem etc/ssl/openssl.cnf etc/ca-certificates etc/pki/ca-trust etc/pki/tls/certs
    etc/pki/tls/cert.pem etc/crypto-policies etc/python3* etc/java* etc/fonts etc/openmpi etc/OpenCL
    etc/vulkan etc/libibverbs.d etc/nccl.conf
"""
SEARCH_PATHS = re.compile(r"PATH|LD_LIBRARY_PATH|CUDA_(HOME|PATH)|SSL_CERT_\w+|\w+_CA_BUNDLE|PIP_CERT")


class Bubblewrap:
    isolates = True
    runs_images = False
    switches_images = False
    remote = False

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._private = [path.expanduser().resolve() for path in (config.home, config.token_file) if path]
        trial = ["bwrap", *ISOLATION, *self._host_mounts({}), *config.executor_args, "bash", "-c", ":"]
        done = subprocess.run(trial, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            raise CannotWork(
                f"bubblewrap cannot make a sandbox here: {done.stderr.strip()}\n"
                "It needs unprivileged user namespaces. Allow them, or choose another --executor."
            )

    def open(self, context: AttemptContext) -> Sandbox:
        env = from_worker(self._config, trusted=context.assignment.trusted, on_host=True)
        home, tmp = context.workspace.home, context.workspace.system_tmp
        home.mkdir(exist_ok=True)
        tmp.mkdir(exist_ok=True)
        command: list[str | Path] = ["bwrap", *ISOLATION, "--bind", tmp, "/tmp", *self._host_mounts(env)]
        for folder in [home, *context.writable]:
            command += ["--bind", folder, context.workspace.seen(folder)]
        for folder in context.readable:
            command += ["--ro-bind", folder, folder]
        network = device_files.of_infiniband(trusted=context.assignment.trusted)
        for file in [*device_files.of_gpus(context.devices), *network]:
            command += ["--dev-bind", file, file]
        command += [*self._config.executor_args, "--chdir", "/", "bash", *INIT]
        env |= {"HOME": str(context.workspace.seen(home)), **context.renumbered_gpus}
        command = [sys.executable, "-I", "-S", default_signals.__file__, *command]
        driver = Driver(command, {"PATH": os.environ.get("PATH", os.defpath)})

        def first_pid() -> int:
            return next(iter(descendants(driver.process.pid)), 0)

        def end(driver: Driver) -> None:
            driver.close()
            driver.process.kill()  # If the first process did not leave when its input ended.
            driver.process.wait()

        return PipedSandbox(context, env, driver, end, first_pid)

    def close(self) -> None:
        pass

    def _host_mounts(self, env: Mapping[str, str]) -> Iterator[str]:
        system = [path for pattern in SYSTEM.split() for path in Path("/").glob(pattern)]
        mounts: list[Path] = []
        for path in sorted({*system, *_programs(env), *self._config.mounts}):
            if path.exists() and not any(path.is_relative_to(mount) for mount in mounts):
                mounts.append(path)
                yield from ("--ro-bind", str(path), str(path))
        for mount in mounts:
            for private in self._private:
                if private.exists() and private.is_relative_to(mount.resolve()):
                    place = str(mount / private.relative_to(mount.resolve()))
                    yield from ("--tmpfs", place) if private.is_dir() else ("--ro-bind", os.devnull, place)


def _programs(env: Mapping[str, str]) -> Iterator[Path]:
    """What the job's search paths name, and the whole of any Python installation among them."""
    named = [Path(part) for name in env if SEARCH_PATHS.fullmatch(name) for part in env[name].split(":")]
    for path in named:
        found = [path]
        if (path.parent / "pyvenv.cfg").is_file():
            found += [path.parent, (path / "python").resolve().parent.parent]
            base = re.search(r"^home *= *(.+)", (path.parent / "pyvenv.cfg").read_text(), re.MULTILINE)
            found += [Path(base[1].strip()).parent] if base else []
        elif any(path.parent.glob("lib/python3*/os.py")):
            found.append(path.parent)
        for folder in found:
            too_wide = Path.home().is_relative_to(folder) or folder == Path("/tmp")
            if folder.is_absolute() and not too_wide:
                yield folder
