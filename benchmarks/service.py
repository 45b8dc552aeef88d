"""The service's speed and memory beside Buildbot's, on the same five workloads in one run.

    python benchmarks/service.py --peer-python VENV/bin/python [--json]

Our side is `greenlane serve` (SQLite, synchronous=FULL, threads) and one `greenlane worker` with four slots.
Each delivery is a signed GitHub push of about 10 KB. One that starts a job names a new, real commit, which the
service fetches, reads its pipeline file from, and reports a status on, to a stand-in forge in this process.
"""

import argparse
import asyncio
import hmac
import json
import os
import secrets
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

PEER = Path(__file__).resolve().parents[2] / "shared/peers/buildbot_peer.py"
REPO, SECRET = "acme/app", secrets.token_hex(16)
SLOTS, CONNECTIONS, PATIENCE = 4, 16, 180
INTAKE, STARTS, JOBS, LOG_LINES = 1000, 20, 200, 1_000_000


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"greenlane did not get there within {PATIENCE} s")
        time.sleep(0.05)


async def read_message(reader: asyncio.StreamReader) -> bytes:
    """Reads one HTTP message, and gives its head."""
    head = (await reader.readuntil(b"\r\n\r\n")).lower()
    length = head.partition(b"content-length:")[2].split()
    await reader.readexactly(int(length[0]) if length else 0)
    return head


def start_forge() -> str:
    """Answers what the service asks of GitHub when it serves pushes. Gives its address."""
    repository = {"private": False, "owner": {}, "default_branch": "main", "html_url": ""}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await read_message(reader):
                body = json.dumps([] if b"/comments" in head else repository).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener)).serve_forever()

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def make_commits(bare: Path, branch: str, count: int, job: dict[str, object]) -> list[str]:
    def file(name: str, text: str) -> str:
        return f"M 100644 inline {name}\ndata {len(text)}\n{text}\n"

    pipeline = file(".greenlane.yml", json.dumps({"version": 1, "jobs": {branch: job}}))
    commit = (
        f"commit refs/heads/{branch}\ncommitter dev <dev@example.invalid> 1700000000 +0000\ndata 6\nChange\n"
    )
    stream = "".join(commit + pipeline + file("app.py", f"VERSION = {number}") for number in range(count))
    subprocess.run(["git", "-C", bare, "fast-import", "--quiet"], input=stream, text=True, check=True)
    return subprocess.check_output(["git", "-C", bare, "rev-list", "--reverse", branch], text=True).split()


def delivery(branch: str, sha: str) -> bytes:
    repository = {"full_name": REPO} | {
        f"url_{n}": f"http://127.0.0.1/{REPO}/{secrets.token_hex(28)}" for n in range(96)
    }
    commit = {"id": sha, "message": "Change", "modified": ["app.py"]}
    push = {"ref": f"refs/heads/{branch}", "after": sha, "repository": repository, "sender": {"login": "dev"}}
    body = json.dumps(push | {"commits": [commit], "head_commit": commit}).encode()
    headers = {
        "Host": "127.0.0.1",
        "Content-Type": "application/json",
        "Content-Length": len(body),
        "X-GitHub-Event": "push",
        "X-GitHub-Delivery": sha,
        "X-Hub-Signature-256": "sha256=" + hmac.digest(SECRET.encode(), body, "sha256").hex(),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /webhooks/github HTTP/1.1\r\n{lines}\r\n".encode() + body


@contextmanager
def greenlane(*arguments: object, **env: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "greenlane", *map(str, arguments)]
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


class Ours:
    def __init__(self, root: Path, stack: ExitStack) -> None:
        self.home, self.stamp, self.bare = root / "service", root / "stamp", root / f"{REPO}.git"
        subprocess.run(["git", "init", "--quiet", "--bare", "--initial-branch=main", self.bare], check=True)
        make_commits(self.bare, "main", 1, {"run": "true"})
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.home.mkdir()
        (self.home / "greenlane.toml").write_text(
            f'[github]\nurl = "file://{root}"\napi_url = "{start_forge()}"\ntoken = "t"\nwebhook_secret = "{SECRET}"\n'
            f'[[repos]]\nname = "{REPO}"\nbranches = ["start", "jobs", "log"]\n'
        )
        add = [sys.executable, "-m", "greenlane", "workers", "add", "one", "--home", self.home]
        token = subprocess.check_output(add, text=True, stderr=subprocess.DEVNULL).strip()
        self.server = stack.enter_context(greenlane("serve", "--home", self.home, "--port", self.port))
        flags = [
            "--url",
            f"http://127.0.0.1:{self.port}",
            "--home",
            root / "worker",
            "--gpus",
            "none",
            "--slots",
            SLOTS,
        ]
        self.worker = stack.enter_context(greenlane("worker", *flags, GREENLANE_WORKER_TOKEN=token))
        wait_for(lambda: self.ask("count(*) FROM workers WHERE seen_at"))
        time.sleep(2)

    def ask(self, query: str) -> int:
        with closing(sqlite3.connect(f"{(self.home / 'greenlane.db').as_uri()}?mode=ro", 30, uri=True)) as db:
            return int(db.execute(f"SELECT {query}").fetchone()[0])

    def push(self, branch: str, shas: list[str]) -> float:
        """Gives the time at which the first was sent."""
        pending = iter([delivery(branch, sha) for sha in shas])

        async def connection() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            with closing(writer):
                for request in pending:
                    writer.write(request)
                    if not (head := await read_message(reader)).startswith(b"http/1.1 202"):
                        raise RuntimeError(f"A delivery was not stored: {head!r}")

        async def send() -> None:
            await asyncio.gather(*(connection() for _ in range(min(CONNECTIONS, len(shas)))))

        began = time.time()
        asyncio.run(send())
        return began

    def finish(self, branch: str, count: int) -> None:
        runs = f"count(*) FROM runs WHERE branch = '{branch}'"
        wait_for(lambda: self.ask(f"{runs} AND state != 'running'") >= count)
        if self.ask(f"{runs} AND state = 'passed'") != count:
            raise RuntimeError(f"Expected exactly {count} passed runs of {branch}")


def intake(ours: Ours) -> float:
    began = ours.push("unwatched", [secrets.token_hex(20) for _ in range(INTAKE)])
    seconds = time.time() - began
    wait_for(lambda: ours.ask("count(*) FROM deliveries WHERE done") == INTAKE)
    return INTAKE / seconds


def start(ours: Ours) -> float:
    job = {"run": f"date +%s.%N > {ours.stamp}.new && mv {ours.stamp}.new {ours.stamp} && test -e app.py"}
    waits = []
    for number, sha in enumerate(make_commits(ours.bare, "start", STARTS, job), 1):
        time.sleep(0.5)
        began = ours.push("start", [sha])
        wait_for(ours.stamp.exists)
        waits.append(float(ours.stamp.read_text()) - began)
        ours.stamp.unlink()
        ours.finish("start", number)
    return statistics.median_low(waits) * 1000


def jobs(ours: Ours) -> float:
    began = ours.push("jobs", make_commits(ours.bare, "jobs", JOBS, {"run": "true", "checkout": False}))
    ours.finish("jobs", JOBS)
    return JOBS / (time.time() - began)


def log(ours: Ours) -> float:
    wait_for(lambda: not ours.ask("count(*) FROM runs WHERE NOT published"))
    job = {"run": f"seq -f '%09.0f {('compiling a module ' * 5)[:89]}' {LOG_LINES}", "checkout": False}
    began = ours.push("log", make_commits(ours.bare, "log", 1, job))
    ours.finish("log", 1)
    seconds = time.time() - began
    folder = ours.home / f"files/attempts/{ours.ask('max(id) FROM attempts')}"
    if sum(path.stat().st_size for path in folder.rglob("*")) < 100 * LOG_LINES:
        raise RuntimeError("The log was not stored whole")
    return seconds


def memory(ours: Ours) -> float:
    return int(Path(f"/proc/{ours.server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


# Each with its unit, whether more is better, and where the peer's output has it.
WORKLOADS = {
    intake: ("a second", True, ("intake", "acks_per_s")),
    start: ("ms", False, ("latency", "p50_ms")),
    jobs: ("a second", True, ("throughput", "jobs_per_s")),
    log: ("s", False, ("big_log", "seconds")),
    memory: ("MiB", False, ("master_memory", "peak_mib")),
}


def run_peer(python: Path | None, scratch: Path) -> Any:
    if not PEER.exists():
        sys.exit(f"The peer's side is {PEER}, which is absent. --ours-only does without it.")
    if python is None:
        print("Installing Buildbot. --peer-python names an environment that has it.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", scratch / "peer"], check=True)
        python = scratch / "peer/bin/python"
        packages = ["buildbot[zstd]", "buildbot-worker", "buildbot-www"]
        subprocess.run([python, "-m", "pip", "install", "-qq", *packages], check=True, stdout=sys.stderr)
    return json.loads(subprocess.check_output([python, PEER]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--peer-python", type=Path, help="a Python that has Buildbot; by default one is made")
    parser.add_argument("--ours-only", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="greenlane-speed-") as scratch, ExitStack() as stack:
        peer = None if asked.ours_only else run_peer(asked.peer_python, Path(scratch))
        side = Ours(Path(scratch), stack)
        ours = {workload.__name__: round(workload(side), 2) for workload in WORKLOADS}
    result: dict[str, Any] = {"ours": ours, "buildbot": peer, "load": round(os.getloadavg()[0], 2)}
    lines = []
    for workload, (unit, more_is_better, (part, figure)) in WORKLOADS.items():
        name = workload.__name__
        lines.append(f"{name:<7} ours {ours[name]:>8g} {unit:<9}")
        if peer:
            theirs = peer[part][figure]
            result[name] = round(ours[name] / theirs if more_is_better else theirs / ours[name], 2)
            lines[-1] += f" Buildbot {theirs:>7g}   {result[name]}x"
    print(json.dumps(result) if asked.json else "\n".join(lines))


if __name__ == "__main__":
    main()
