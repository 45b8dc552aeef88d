"""Backups that any database and file store can be restored from, whichever they were made on.

A backup is a folder: `tables/NAME.jsonl`, `files/`, and `backup.json`, which is written last. Tables are read
as the database has them, not as this release does, so a backup can be made before a migration and restored
after one.
"""

import base64
import io
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ValidationError
from sqlalchemy.orm import Session

from greenlane.store import schema
from greenlane.store.blobs.folder import Folder, flush_to_disk
from greenlane.store.blobs.interface import Files, checked
from greenlane.store.blobs.logs import Logs
from greenlane.store.database import Database
from greenlane.store.tables import Base, Chunk, JoinToken

MANIFEST = "backup.json"
_ROWS_AT_ONCE = 500
_LOG_CHUNK_BYTES = 8 * 2**20


class BadBackup(Exception):
    pass


class Manifest(BaseModel):
    revision: str
    rows: dict[str, int]
    files: dict[str, int] = {}
    """Sizes, by key."""


def back_up(database: Database, files: Files | None, folder: Path) -> Manifest:
    """Safe while the service runs: the rows are one snapshot, and the files are at least as new."""
    if folder.exists() and any(folder.iterdir()):
        raise BadBackup(f"{folder} is not empty. Name a new folder.")
    if (revision := schema.revision(database)) is None:
        raise BadBackup("The database has no greenlane tables. Check --home and --config.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / "tables").mkdir()
    with database.read() as db:
        rows = {table.name: _dump(db, table, folder) for table in _tables(db)}
    manifest = Manifest(revision=revision, rows=rows, files=dict(_copy_out(files, folder)) if files else {})
    flush_to_disk(folder / "tables")
    Folder(folder).put(MANIFEST, io.BytesIO(manifest.model_dump_json(indent=1).encode() + b"\n"))
    return manifest


def restore(database: Database, files: Files, folder: Path) -> Manifest:
    """Fills an empty database, and brings it to this release's schema. One that fails can be run again."""
    manifest = _checked_manifest(folder)
    with database.write() as db:
        tables = _tables(db)
        if used := next(
            (table.name for table in tables if db.execute(sa.select(table).limit(1)).first()), None
        ):
            raise BadBackup(f"The database is not empty: it has {used}. Restore into a new database or home.")
        for table in reversed(tables):
            table.drop(db.connection())
        db.execute(sa.text("DROP TABLE IF EXISTS alembic_version"))
    schema.upgrade(database, manifest.revision)
    _copy_in(files, folder, manifest)
    # The store may have outlived the database. A new attempt must not find a later one's log under its id.
    last_attempt = max((int(key.split("/")[1]) for key in files.keys("attempts")), default=0)
    with database.write() as db:
        for table in _tables(db):
            if (loaded := _load(db, table, folder)) != (wanted := manifest.rows.get(table.name)):
                raise BadBackup(
                    f"{_path(folder, table.name)} is damaged: it has {loaded} rows, not {wanted}."
                )
            _continue_ids(db, table, last_attempt if table.name == "attempts" else 0)
    schema.upgrade(database)
    with database.write() as db:
        db.execute(sa.delete(JoinToken))  # They may have been used since, and found by the job.
        # Retention may have deleted the blocks that chunks name. Results under those ids would be passed over.
        named = (block for growth in db.scalars(sa.select(Chunk.growth)) for _, block in growth or ())
        _continue_ids(db, Base.metadata.tables["blocks"], max(named, default=0))
    return manifest


def _checked_manifest(folder: Path) -> Manifest:
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, ValidationError):
        raise BadBackup(f"{folder} is not a finished backup: it has no readable {MANIFEST}.") from None
    if manifest.revision not in schema.known_revisions():
        raise BadBackup(
            f"The backup has schema {manifest.revision}, from a newer release. Upgrade greenlane."
        )
    return manifest


def _tables(db: Session) -> list[sa.Table]:
    """Parents first."""
    found = sa.MetaData()
    found.reflect(db.connection())
    return [table for table in found.sorted_tables if table.name != "alembic_version"]


def _path(folder: Path, table: str) -> Path:
    return folder / "tables" / f"{table}.jsonl"


def _dump(db: Session, table: sa.Table, folder: Path) -> int:
    # JSON goes as text, which keeps NULL apart from null. Bytes go as base64.
    columns = [
        sa.cast(each, sa.Text).label(each.name) if isinstance(each.type, sa.JSON) else each
        for each in table.c
    ]
    query = sa.select(*columns).order_by(*table.primary_key).execution_options(yield_per=_ROWS_AT_ONCE)
    count = 0
    with _path(folder, table.name).open("w") as file:
        for row in db.execute(query):
            file.write(json.dumps(row._asdict(), default=lambda data: base64.b64encode(data).decode()) + "\n")
            count += 1
    flush_to_disk(_path(folder, table.name))
    return count


def _rows(folder: Path, table: str) -> Iterator[dict[str, Any]]:
    try:
        with _path(folder, table).open(encoding="utf-8-sig") as file:
            yield from (dict(json.loads(line)) for line in file if line.strip())
    except (OSError, TypeError, ValueError) as error:
        raise BadBackup(f"{_path(folder, table)} is damaged: {error}") from None


def _load(db: Session, table: sa.Table, folder: Path) -> int:
    columns = (
        sa.column(each.name, None if isinstance(each.type, sa.JSON) else each.type) for each in table.c
    )
    insert, rows, count = sa.table(table.name, *columns).insert(), _rows(folder, table.name), 0
    if binary := [each.name for each in table.c if isinstance(each.type, sa.LargeBinary)]:
        rows = (
            row | {name: _bytes(row.get(name), _path(folder, table.name)) for name in binary} for row in rows
        )
    if db.get_bind().dialect.name == "postgresql":
        rows = map(_without_nul, rows)
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        db.execute(insert, batch)
        count += len(batch)
    return count


def _bytes(text: Any, path: Path) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (TypeError, ValueError) as error:
        raise BadBackup(f"{path} is damaged: {error}") from None


def _without_nul(row: dict[str, Any]) -> dict[str, Any]:
    """SQLite's text may hold one, and PostgreSQL's cannot."""
    return {
        name: value.replace("\0", "\ufffd") if isinstance(value, str) else value
        for name, value in row.items()
    }


def _continue_ids(db: Session, table: sa.Table, at_least: int) -> None:
    if "id" not in table.c:
        return
    last = {"table": table.name, "id": max(db.scalar(sa.select(sa.func.max(table.c.id))) or 0, at_least)}
    if db.get_bind().dialect.name == "postgresql":
        db.execute(sa.text("SELECT setval(pg_get_serial_sequence(:table, 'id'), :id + 1, false)"), last)
    elif at_least:
        db.execute(sa.text("DELETE FROM sqlite_sequence WHERE name = :table"), last)
        db.execute(sa.text("INSERT INTO sqlite_sequence VALUES (:table, :id)"), last)


def _copy_out(files: Files, folder: Path) -> Iterator[tuple[str, int]]:
    """A log goes as one plain file, however the store keeps it."""
    copies, logs = Folder(folder / "files"), Logs(files)
    for attempt in _rows(folder, "attempts"):
        if logs.size(attempt["id"]):
            key = f"attempts/{attempt['id']}/log"
            with logs.open(attempt["id"]) as stream:
                yield key, copies.put(key, stream)
    for artifact in _rows(folder, "artifacts"):
        try:
            with files.open(artifact["key"]) as stream:
                yield artifact["key"], copies.put(artifact["key"], stream)
        except FileNotFoundError:
            continue  # It expired after the snapshot, and its row will again.


def _copy_in(files: Files, folder: Path, manifest: Manifest) -> None:
    logs = Logs(files)
    for key, size in manifest.files.items():
        path = folder / "files" / checked(key)
        if not path.is_file() or path.stat().st_size != size:
            raise BadBackup(f"{path} is missing or damaged: it should have {size:,} bytes.")
        with path.open("rb") as stream:
            if path.name != "log":
                files.put(key, stream)
                continue
            attempt_id = int(path.parent.name)
            for offset in range(0, size, _LOG_CHUNK_BYTES):
                logs.append(attempt_id, offset, stream.read(_LOG_CHUNK_BYTES))
            logs.sync(attempt_id)
