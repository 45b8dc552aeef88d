import random
import subprocess
import sys
import threading

import pytest

from greenlane_worker import loop
from greenlane_worker.config import WorkerConfig
from support.gitrepo import GitRepo
from worker.standin import TOKEN, StandIn, until


@pytest.fixture
def service():
    service = StandIn()
    yield service
    service.close()


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def repo(tmp_path):
    repo = GitRepo(tmp_path / "repo")
    repo.commit({"README": "first\n"})
    return repo


@pytest.fixture
def marker():
    """A number of seconds to sleep, by which a test finds its own processes."""
    return f"600.{random.SystemRandom().randrange(10**9)}"


@pytest.fixture
def start_worker(service, home):
    """Starts a worker on a thread, and returns what stops it."""
    stoppers = []

    def start(**options):
        stop = threading.Event()
        config = WorkerConfig(service.url, TOKEN, "worker-1", home, **{"gpus": "none"} | options)
        thread = threading.Thread(target=loop.run, args=(config, stop))
        service.poll = None
        thread.start()

        def stopper():
            stop.set()
            thread.join(60)
            assert not thread.is_alive()

        stoppers.append(stopper)
        until(lambda: service.poll or not thread.is_alive())
        assert thread.is_alive()
        return stopper

    yield start
    for stopper in stoppers:
        stopper()


@pytest.fixture
def worker(start_worker):
    return start_worker()


@pytest.fixture
def spawn_worker(service, home, tmp_path):
    """Starts `greenlane worker` as a process."""
    processes = []
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n")

    def spawn(*options):
        command = [sys.executable, "-m", "greenlane", "worker", "--url", service.url, "--home", home]
        processes.append(subprocess.Popen([*command, "--token-file", tmp_path / "token", *options]))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.wait()
