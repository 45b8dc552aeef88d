"""What the operator's verbs share. They work on the database directly, so the service need not be running."""

import getpass
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from sqlalchemy.exc import DBAPIError

from greenlane import settings as settings_file
from greenlane.settings import BadSettings, Settings
from greenlane.store import schema
from greenlane.store.backup import BadBackup
from greenlane.store.database import Database, open_database

Home = Annotated[Path | None, typer.Option(metavar="DIR", help="The service's home.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Its settings; by default, in the home.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one line of JSON for each.")]


def refuse(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)


@contextmanager
def opened(
    home: Path | None, config: Path | None, *, any_schema: bool = False
) -> Iterator[tuple[Settings, Database]]:
    """A new database gets its tables. An older one is left alone, as an older service may be using it."""
    try:
        settings = settings_file.load(home, config)
        with closing(open_database(settings)) as database:
            if not any_schema and schema.revision(database) is None:
                schema.upgrade(database)
            elif not any_schema and not schema.is_current(database):
                refuse("The database has another release's schema. `greenlane migrate` updates an older one.")
            yield settings, database
    except DBAPIError as error:
        refuse(f"The database failed: {error.orig}")
    except (BadSettings, BadBackup, schema.NewerDatabase, OSError) as error:
        refuse(str(error))


def actor() -> str:
    """For the audit trail. No login on a forge has a colon."""
    try:
        return f"shell:{getpass.getuser()}"
    except (KeyError, OSError):
        return f"shell:{os.getuid()}"


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells may hold strangers' text, so what would drive a terminal is blanked."""
    lines = [
        ["".join(c if c.isprintable() else " " for c in str(cell)) for cell in row] for row in (heads, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
