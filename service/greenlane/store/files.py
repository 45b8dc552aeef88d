"""Where logs and artifacts lie: a folder, which replicas may share, or an S3 bucket."""

import io
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol
from uuid import uuid4

from greenlane.settings import Settings

COPY_BYTES = 2**20
_UNFINISHED = ".unfinished"


class Files(Protocol):
    """A key is a relative path with `/` between its parts. A store that cannot be reached raises OSError."""

    def put(self, key: str, stream: BinaryIO) -> int:
        """Stores all of the stream durably, or nothing. Returns its size."""

    def open(self, key: str, start: int = 0, end: int | None = None) -> BinaryIO:
        """The bytes from `start` up to `end`. Raises FileNotFoundError."""

    def delete(self, prefix: str) -> None:
        """Removes that key and all under it. `attempts/1` does not take in `attempts/12`."""

    def keys(self, prefix: str) -> Iterator[str]:
        """All keys under `prefix`, in order."""

    def check(self) -> None:
        """Raises OSError unless the store can be used."""


def open_files(settings: Settings) -> Files:
    if settings.s3 is None:
        return Folder(settings.files or settings.home / "files")
    from greenlane.store.bucket import Bucket  # boto3 is an extra, and slow to import.

    return Bucket(settings.s3)


def checked(key: str) -> str:
    key = key.removesuffix("/")
    if "\0" in key or any(part in ("", ".", "..") for part in key.split("/")):
        raise ValueError(f"{key!r} is not a key: it must be a relative path with no `.` or `..`")
    return key


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.root.mkdir(parents=True, exist_ok=True)

    def path(self, key: str) -> Path:
        return self.root / checked(key)

    def put(self, key: str, stream: BinaryIO) -> int:
        path = self.path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(uuid4().hex + _UNFINISHED)
        try:
            with unfinished.open("wb") as file:
                shutil.copyfileobj(stream, file, COPY_BYTES)
                size = file.tell()
            flush_to_disk(unfinished)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
        self.sync_name(path)
        return size

    def sync_name(self, path: Path) -> None:
        """A new file survives a power cut only once the folders that lead to it are on disk too."""
        for parent in path.relative_to(self.root).parents:
            flush_to_disk(self.root / parent)

    def open(self, key: str, start: int = 0, end: int | None = None) -> BinaryIO:
        file = self.path(key).open("rb")
        file.seek(start)
        return file if end is None else io.BufferedReader(Part(file, end - start))

    def delete(self, prefix: str) -> None:
        path = self.path(prefix)
        with suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def keys(self, prefix: str) -> Iterator[str]:
        paths = (path for path in self.path(prefix).rglob("*") if path.suffix != _UNFINISHED)
        return iter(sorted(path.relative_to(self.root).as_posix() for path in paths if path.is_file()))

    def check(self) -> None:
        if not os.access(self.root, os.W_OK | os.X_OK):
            raise OSError(f"{self.root} is missing or cannot be written")


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Part(io.RawIOBase):
    """The next `length` bytes of a stream, which it closes."""

    def __init__(self, stream: BinaryIO, length: int) -> None:
        self._stream = stream
        self._left = max(length, 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(min(self._left, COPY_BYTES)), b""))

    def close(self) -> None:
        self._stream.close()
        super().close()
