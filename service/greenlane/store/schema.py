"""Brings a database to this release's schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from greenlane.store.database import Database


class NewerDatabase(Exception):
    pass


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "greenlane_migrations:.")
    return config


def revision(database: Database) -> str | None:
    with database.read() as db:
        return MigrationContext.configure(db.connection()).get_current_revision()


def known_revisions() -> set[str]:
    return {script.revision for script in ScriptDirectory.from_config(alembic_config()).walk_revisions()}


def is_current(database: Database) -> bool:
    return revision(database) == ScriptDirectory.from_config(alembic_config()).get_current_head()


def upgrade(database: Database, to: str = "head") -> None:
    """Safe to call from several replicas at once: it runs under the write lock."""
    config = alembic_config()
    found = revision(database)
    if found is not None and found not in known_revisions():
        raise NewerDatabase(f"The database has schema {found}, from a newer release. Upgrade greenlane to open it.")
    with database.write() as db:
        config.attributes["connection"] = db.connection()
        command.upgrade(config, to)
