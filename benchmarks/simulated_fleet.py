"""Hundreds of workers in one process.

They poll and report as real ones do, and hold a job until told to end it.
"""

import asyncio
import random
import time
from collections.abc import Callable

from greenlane import protocol
from greenlane.protocol import Assignment, Gpu, Held, Message, Orders, Poll, RoundResult, StepResult


class Fleet:
    def __init__(self, port: int, poll_seconds: int) -> None:
        self.port, self.poll_seconds = port, poll_seconds
        self.workers: list[Worker] = []
        self.claims: list[float] = []
        """For each poll that brought a job, its seconds from request to answer."""
        self.last_news = time.perf_counter()
        self.reporting = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self._random = random.Random(1)

    def add(self, name: str, token: str, kind: str, gpus: int) -> None:
        self.workers.append(Worker(self, name, token, [Gpu(index=index, type=kind) for index in range(gpus)]))

    async def connect(self) -> None:
        """Spread over one poll's length, as workers that started at different times are."""
        for _ in range(600):
            try:
                self._idle.append(await asyncio.open_connection("127.0.0.1", self.port))
                break
            except ConnectionRefusedError:
                await asyncio.sleep(0.1)
        for worker in self.workers:
            self.spawn(worker.poll())
            await asyncio.sleep(self.poll_seconds / len(self.workers))

    def end_one(self) -> bool:
        running = [(worker, job) for worker in self.workers for job in worker.running.values()]
        if running:
            worker, job = self._random.choice(running)
            del worker.running[job.attempt]
            self.reporting += 1
            self.spawn(worker.report(job))
        return bool(running)

    async def until(self, condition: Callable[[], bool]) -> None:
        async with asyncio.timeout(900):
            while not condition():
                if self._failure:
                    raise self._failure
                await asyncio.sleep(0.005)

    async def settle(self) -> None:
        since = time.perf_counter()
        await self.until(lambda: not self.reporting and time.perf_counter() - max(self.last_news, since) > 3)

    def spawn(self, work) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._failure = self._failure or (None if task.cancelled() else task.exception())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._failure:
            raise self._failure

    async def post(self, path: str, token: str, message: Message) -> bytes:
        """Bare HTTP/1.1, so that the machine's time goes to the service and not to 500 clients."""
        while self._idle and self._idle[-1][0].at_eof():
            self._idle.pop()[1].close()
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        body = message.model_dump_json().encode()
        head = f"POST {protocol.PREFIX}{path} HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\n"
        writer.write(
            f"{head}Authorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        )
        answer = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(answer.partition(b"content-length:")[2].split()[0]))
        self._idle.append((reader, writer))
        if answer.split()[1] != b"200":
            raise RuntimeError(f"{path} was refused: {body!r}")
        return body


class Worker:
    def __init__(self, fleet: Fleet, name: str, token: str, gpus: list[Gpu]) -> None:
        self._fleet, self._name, self._token, self.gpus = fleet, name, token, gpus
        self.running: dict[int, Assignment] = {}
        self._held: dict[int, list[int]] = {}
        self._seen: set[int] = set()
        self._sequence = 0

    async def poll(self) -> None:
        """Goes on until a newer poll takes over."""
        while True:
            sequence = self._sequence = self._sequence + 1
            held = [Held(attempt=attempt, gpus=gpus) for attempt, gpus in self._held.items()]
            poll = Poll(
                name=self._name,
                session="only",
                sequence=sequence,
                gpus=self.gpus,
                slots=len(self.gpus) + 1,
                held=held,
                wait=self._fleet.poll_seconds,
            )
            asked = time.perf_counter()
            orders = Orders.model_validate_json(await self._fleet.post("/poll", self._token, poll))
            new = [job for job in orders.start if job.attempt not in self._seen]
            for job in new:
                if any(set(job.gpus) & set(gpus) for gpus in self._held.values()):
                    raise RuntimeError(f"A GPU of {self._name} was given to two jobs")
                self._seen.add(job.attempt)
                self.running[job.attempt], self._held[job.attempt] = job, job.gpus
            if new:
                self._fleet.last_news = time.perf_counter()
                self._fleet.claims.append(self._fleet.last_news - asked)
            elif sequence != self._sequence:
                return

    async def report(self, job: Assignment) -> None:
        result = RoundResult(
            number=0, log_size=0, steps=[StepResult(index=0, exit_code=0, seconds=1, log_start=0, log_end=0)]
        )
        await self._fleet.post(f"/attempts/{job.attempt}/rounds", job.token, result)
        del self._held[job.attempt]
        self._fleet.reporting -= 1
        self._fleet.last_news = time.perf_counter()
        await self.poll()
