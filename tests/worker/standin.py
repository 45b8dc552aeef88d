"""A stand-in for the service: the worker's protocol over real HTTP, with the test deciding every order."""

import base64
import itertools
import json
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from greenlane import protocol
from greenlane.protocol import Assignment, Next, Orders, Poll, Round, RoundResult, Source, Step
from support.gitrepo import git

TOKEN = "worker-token-for-tests"


# Prints until the test has begun, or a limit on silence would pass while a busy machine is starting pytest.
HANGS = {
    "test_op.py": "import time\ndef test_hangs():\n    open('hanging', 'w'); time.sleep(600)\n",
    "hang.sh": "until [ -e hanging ]; do echo .; sleep .1; done &\nPYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $1 -m pytest",
}


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def processes_with(marker):
    """Live processes whose command line holds `marker`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if marker.encode() in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found


class Job:
    def __init__(self, service, assignment, rounds):
        self.service, self.assignment, self.rounds = service, assignment, list(rounds)
        self.log = bytearray()
        self.artifacts = {}
        self.results = {}
        self.taken = self.cancelled = self.stale = False

    @property
    def text(self):
        return self.log.decode(errors="replace")

    @property
    def lines(self):
        """What the job itself printed."""
        return [
            line for line in self.text.splitlines() if not line.startswith(("--- greenlane", "greenlane:"))
        ]

    @property
    def result(self):
        return self.results[0]

    @property
    def codes(self):
        assert self.result.trouble is None, self.result.trouble
        return [step.exit_code for step in self.result.steps]

    def prints(self, text):
        until(lambda: text in self.text or self.results)
        assert text in self.text, (self.text, self.results)
        return self

    def done(self):
        until(lambda: self.taken and self.assignment.attempt not in self.service.held)
        return self

    def cancel(self):
        with self.service.changed:
            self.cancelled = True
            self.service.changed.notify_all()
        return self.done()

    def store(self, offset, data):
        if offset <= len(self.log):
            self.log += data[len(self.log) - offset :]


class StandIn:
    def __init__(self):
        self.jobs = {}
        self.repositories = {}
        self.lfs = {}
        self.inputs = {}
        self.bundles = []
        self.poll = None
        self.down = False
        self.refused = 0
        self.changed = threading.Condition()
        self._numbers = itertools.count(1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"service": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def held(self):
        return {held.attempt for held in self.poll.held} if self.poll else set()

    def start(self, *scripts, repo=None, timeout=120, rounds=(), **fields):
        steps = [
            Step(name=f"step {n}", run=run) if isinstance(run, str) else run for n, run in enumerate(scripts)
        ]
        number = next(self._numbers)
        if repo:
            self.repositories[""] = (repo, repo.head)
        defaults = {
            "attempt": number,
            "token": f"attempt-token-{number}",
            "job": "Test",
            "repository": "org/project",
            "trusted": True,
            "source": repo and Source(repository="org/project", commit=repo.head),
            "gpus": [],
            "steps": steps,
            "silence_timeout": 120,
            "round": Round(number=0, steps=range(len(steps)), timeout=timeout, collect_outputs=True),
        }
        with self.changed:
            job = self.jobs[number] = Job(self, Assignment(**defaults | fields), rounds)
            self.changed.notify_all()
        return job

    def run(self, *scripts, **fields):
        return self.start(*scripts, **fields).done()

    def answer_poll(self, poll):
        def orders():
            start = [job.assignment for job in self.jobs.values() if not job.taken and poll.slots]
            cancel = [n for n in self.held if self.jobs[n].cancelled and n not in poll.cancelling]
            return Orders(start=start, cancel=cancel)

        with self.changed:
            if not (self.poll and self.poll.session == poll.session and self.poll.sequence > poll.sequence):
                self.poll = poll
            for number, job in self.jobs.items():
                job.taken |= bool(job.results) or any(held.attempt == number for held in poll.held)
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.poll is not poll or orders() != Orders(), poll.wait)
            return orders() if self.poll is poll else Orders()

    def answer_attempt(self, job, route, rest, query, body):
        if route == "log":
            job.store(int(query["offset"][0]), body)
            return 200, protocol.LogSize(size=len(job.log))
        if route == "rounds":
            result = RoundResult.model_validate_json(body)
            tail = base64.b64decode(result.log_tail)
            job.store(result.log_size - len(tail), tail)
            assert len(job.log) >= result.log_size
            job.results[result.number] = result
            more = result.trouble is None and result.number < len(job.rounds)
            return 200, Next(round=job.rounds[result.number] if more else None)
        if route == "artifacts":
            job.artifacts[unquote(rest)] = body
            return 204, b""
        if route == "inputs":
            return 200, self.inputs[int(rest)]
        if route == "lfs":
            return (200, self.lfs[rest]) if rest in self.lfs else (422, b'{"detail": "no such object"}')
        return self._bundle(protocol.SourceRequest.model_validate_json(body))

    def _bundle(self, request):
        repo, commit = self.repositories[request.path]
        self.bundles.append(request)
        git(repo.path, "update-ref", protocol.SOURCE_REF, commit)
        with tempfile.NamedTemporaryFile() as file:
            command = [
                "git",
                "bundle",
                "create",
                "-q",
                file.name,
                protocol.SOURCE_REF,
                "--not",
                *request.have,
            ]
            if subprocess.run(command, cwd=repo.path, capture_output=True).returncode != 0:
                return 204, b""
            return 200, Path(file.name).read_bytes()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, answer = self._answer(body)
        if self.service.down:  # The request took effect, and only the answer is lost.
            self.service.refused += 1
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        data = answer if isinstance(answer, bytes) else answer.model_dump_json().encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    do_GET = do_PUT = do_POST

    def _answer(self, body):
        url = urlsplit(self.path.removeprefix(protocol.PREFIX))
        token = self.headers["authorization"].removeprefix("Bearer ")
        if url.path == "/poll":
            if token != TOKEN:
                return 401, json.dumps({"detail": "revoked"}).encode()
            return 200, self.service.answer_poll(Poll.model_validate_json(body))
        _, _, number, route, *rest = url.path.split("/", 4)
        job = self.service.jobs[int(number)]
        if job.stale or token != job.assignment.token:
            return 409, json.dumps({"detail": "stale lease"}).encode()
        return self.service.answer_attempt(job, route, "".join(rest), parse_qs(url.query), body)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass
