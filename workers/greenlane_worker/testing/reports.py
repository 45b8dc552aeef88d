"""Takes the JUnit reports that a step left in `$GREENLANE_REPORTS`."""

import base64
import contextlib
import os
import shutil
import stat
from collections.abc import Iterator, Set
from pathlib import Path

from greenlane.protocol import MAX_REPORT_BYTES, ReportFile
from greenlane_worker.testing.budget import Budget, clean
from greenlane_worker.testing.job_files import Folder, open_folder

MAX_REPORTS = 5000
MAX_DEPTH = 8


def take_reports(path: Path, repeats: Set[str], budget: Budget) -> list[ReportFile]:
    """Empties the folder. `repeats` holds the real paths of files that say what the plugin has said."""
    real = os.path.realpath(path)
    reports: list[ReportFile] = []
    with open_folder(path) as top:
        for folder, name, shown in _xml_files(top, "", MAX_DEPTH):
            if len(reports) == MAX_REPORTS:
                reports.append(
                    ReportFile(name=clean(shown), error=f"a step may leave at most {MAX_REPORTS} reports")
                )
                break
            if f"{real}/{shown}" not in repeats:
                reports.append(_read(folder, name, clean(shown), budget))
        for name in top.names():
            remove(top, name)
    return reports


def remove(folder: Folder, name: str) -> None:
    with contextlib.suppress(OSError, RecursionError):
        if _is_folder(folder, name):
            shutil.rmtree(name, ignore_errors=True, dir_fd=folder.descriptor)
        elif folder.status(name):
            os.unlink(name, dir_fd=folder.descriptor)


def _is_folder(folder: Folder, name: str) -> bool:
    status = folder.status(name)
    return status is not None and stat.S_ISDIR(status.st_mode)


def _xml_files(folder: Folder, prefix: str, depth: int) -> Iterator[tuple[Folder, str, str]]:
    for name in folder.names():
        if depth and _is_folder(folder, name):
            with folder.enter(name) as inner:
                yield from _xml_files(inner, f"{prefix}{name}/", depth - 1)
        elif name.lower().endswith(".xml"):
            yield folder, name, prefix + name


def _read(folder: Folder, name: str, shown: str, budget: Budget) -> ReportFile:
    if not (file := folder.open(name)):
        return ReportFile(name=shown, error="it is not a plain, readable file")
    with file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_REPORT_BYTES:
            return ReportFile(name=shown, error=f"it is over the limit of {MAX_REPORT_BYTES // 2**20} MiB")
        if not budget.take(size * 4 // 3 + 6 * len(shown) + 100):
            return ReportFile(name=shown, error="the job's reports together are too large to send")
        return ReportFile(name=shown, base64=base64.b64encode(file.read(size)).decode())
