"""Adds up, over all pytest starts of an attempt, which waives and listed tests fit nothing."""

import contextlib
import json
from collections.abc import Iterable

from greenlane_worker.testing.budget import clean
from greenlane_worker.testing.invocations import MALFORMED
from greenlane_worker.testing.job_files import Folder

MAX_USAGE_BYTES = 16 * 2**20
MAX_NOTES = 20


class Usage:
    def __init__(self, waives: Iterable[str], listed: Iterable[str]) -> None:
        self._waives = list(waives)
        self._used: set[str] = set()
        self._stale: set[str] = set()
        self._absent: set[str] | None = None
        self._missing: dict[str, list[str]] = {name: [] for name in listed}
        self._list_was_tried = False
        self._bytes_left = 16 * MAX_USAGE_BYTES

    def read(self, folder: Folder) -> None:
        for name in folder.names():
            if name.endswith(".usage") and self._bytes_left > 0:
                text = folder.text(name, MAX_USAGE_BYTES)
                self._bytes_left -= len(text)
                with contextlib.suppress(*MALFORMED):
                    self._add(json.loads(text))

    def _add(self, usage: dict[str, list[str]]) -> None:
        if "used" in usage:
            self._used.update(usage["used"])
            self._stale.update(usage["stale"])
            self._absent = (
                set(usage["absent"]) if self._absent is None else self._absent & set(usage["absent"])
            )
        if "missing" in usage:
            near = dict[str, list[str]](usage["missing"])  # type: ignore[arg-type]
            self._missing = {
                name: earlier or [clean(match)[:300] for match in near[name][:3]]
                for name, earlier in self._missing.items()
                if name in near
            }
            self._list_was_tried = True

    def unused_waives(self) -> list[str]:
        unused = (self._stale | (self._absent or set())) - self._used
        return [name for name in self._waives if name in unused]

    def notes(self) -> list[str]:
        missing = list(self._missing.items()) if self._list_was_tried else []
        notes = [
            f"The test list names {name}, which fits no test and was left out."
            + (f" Nearest: {', '.join(near)}." if near else "")
            for name, near in missing[:MAX_NOTES]
        ]
        if len(missing) > MAX_NOTES:
            notes.append(f"{len(missing) - MAX_NOTES} more names in the test list fit no test.")
        return notes
