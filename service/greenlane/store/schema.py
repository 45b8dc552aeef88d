"""Brings a database to this release's schema. Alembic is slow to import, so a current database opens without it."""

from typing import TYPE_CHECKING

from sqlalchemy import Connection, column, inspect, select, table

from greenlane.store.database import Database
from greenlane.store.tables import Base

if TYPE_CHECKING:
    from alembic.config import Config

HEAD = "0018"
"""The newest script in `migrations/`. No two scripts may have one number."""

_VERSION = table("alembic_version", column("version_num"))


class NewerDatabase(Exception):
    pass


def alembic_config(connection: Connection | None = None) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "greenlane_migrations:.")
    return config


def revision(database: Database) -> str | None:
    with database.read() as db:
        if not inspect(db.connection()).has_table(_VERSION.name):
            return None
        found: str | None = db.scalar(select(_VERSION.c.version_num))
        return found


def known_revisions() -> set[str]:
    from alembic.script import ScriptDirectory

    return {script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()}


def is_current(database: Database) -> bool:
    return revision(database) == HEAD


def make_current(database: Database) -> None:
    """An empty database gets its tables directly, and any other is migrated."""
    if is_current(database):
        return
    from alembic import command

    with database.write() as db:
        if not inspect(db.connection()).get_table_names():
            Base.metadata.create_all(db.connection(), checkfirst=False)
            command.stamp(alembic_config(db.connection()), "head")
            return
    upgrade(database)


def upgrade(database: Database, to: str = "head") -> None:
    """Safe to call from several replicas at once: it excludes all other writers."""
    from alembic import command

    found = revision(database)
    if found is not None and found not in known_revisions():
        raise NewerDatabase(
            f"The database has schema {found}, from a newer release. Upgrade greenlane to open it."
        )
    with database.write() as db:
        command.upgrade(alembic_config(db.connection()), to)
