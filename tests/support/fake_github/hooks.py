"""Sends webhooks as GitHub does: signed, a little after the event, and never again if one fails."""

import contextlib
import hmac
import json
import queue
import threading
import time
import uuid

import httpx

from support.fake_github import objects


class Hooks:
    def __init__(self, forge):
        self._forge = forge
        self._queue = queue.Queue()
        self._gate = threading.Lock()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._stopping = False
        self.log = []

    def start(self):
        self._thread.start()

    def stop(self):
        self._stopping = True
        self._queue.put(None)
        self._thread.join()

    def flush(self):
        """Waits until everything so far has been sent."""
        self._queue.join()

    @contextlib.contextmanager
    def held(self):
        """Deliveries wait until the block ends."""
        with self._gate:
            yield

    def send(self, repo, event, sender, **payload):
        forge = self._forge
        if not repo.hook_urls or event not in forge.events:
            return
        payload |= {"repository": objects.repository(repo), "sender": objects.user(forge, sender)}
        if forge.auth == "app":
            payload["installation"] = {"id": forge.installation}
        self._queue.put((repo, event, str(uuid.uuid4()), json.dumps(payload).encode()))

    def _work(self):
        faults = self._forge.faults
        late = []
        with httpx.Client(
            timeout=10, verify=False, limits=httpx.Limits(max_keepalive_connections=0)
        ) as client:
            while not self._stopping:
                due = []
                with contextlib.suppress(queue.Empty):
                    delivery = self._queue.get(timeout=1 if late else None)
                    if delivery and not late and faults.strikes("reorder", delivery[1]):
                        late = [delivery]
                        continue
                    due = [delivery] if delivery else []
                for delivery in due + late:
                    with self._gate:
                        if not faults.strikes("drop", delivery[1]):
                            for _ in range(2 if faults.strikes("repeat", delivery[1]) else 1):
                                self._post(client, *delivery)
                    self._queue.task_done()
                late = []

    def _post(self, client, repo, event, guid, body):
        signature = hmac.digest(self._forge.webhook_secret.encode(), body, "sha256").hex()
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "GitHub-Hookshot/fake",
            "X-GitHub-Event": event,
            "X-GitHub-Delivery": guid,
            "X-Hub-Signature-256": f"sha256={signature}",
        }
        url = repo.hook_urls[len(self.log) % len(repo.hook_urls)]
        try:
            status = client.post(url, content=body, headers=headers).status_code
        except httpx.HTTPError:
            status = 0
        self.log.append({"guid": guid, "event": event, "status_code": status, "at": time.time()})
