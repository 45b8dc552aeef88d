import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import delete, select, text

from greenlane.store import schema
from greenlane.store.backup import BadBackup, back_up, restore
from greenlane.store.tables import Base, Block
from greenlane.store.views import past_results
from support import results, rows
from support.rows import DAY, NOW
from support.stores import context, migrated_database


def contents(ctx):
    with ctx.db.read() as db:
        tables = {
            name: db.execute(select(table).order_by(*table.primary_key)).all()
            for name, table in Base.metadata.tables.items()
        }
    return tables, {key: ctx.files.path(key).read_bytes() for key in ctx.files.keys("attempts")}


@pytest.fixture
def saved(tmp_path):
    with context(tmp_path / "old") as ctx:
        rows.history(ctx, 1, NOW)
        back_up(ctx.db, ctx.files, tmp_path / "backup")
    return tmp_path / "backup"


def test_the_migrations_make_exactly_the_tables(ctx):
    with ctx.db.read() as db:
        assert compare_metadata(MigrationContext.configure(db.connection()), Base.metadata) == []


def test_a_database_from_a_newer_release_is_left_alone(ctx):
    with ctx.db.write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(schema.NewerDatabase, match="schema 9999"):
        schema.upgrade(ctx.db)


def test_a_backup_restores_on_the_other_database_and_work_goes_on(ctx, postgres, tmp_path):
    rows.history(ctx, 1, NOW - DAY)
    rows.history(ctx, 2, NOW, "running")
    with ctx.db.write() as db:
        rows.queued(db, rows.run(db))
    back_up(ctx.db, ctx.files, tmp_path / "backup")
    with context(tmp_path / "new", migrated_database(postgres) if ctx.db.is_sqlite else None) as new:
        restore(new.db, new.files, tmp_path / "backup")
        assert contents(new) == contents(ctx)
        assert rows.history(new, 3, NOW + DAY) == 3


def test_a_test_whose_results_had_expired_shows_its_new_ones(ctx, tmp_path):
    with context(tmp_path / "old") as old:
        results.passing_job(old, 1, "first")
        results.passing_job(old, 2, "first", "added")
        with old.db.write() as db:
            db.execute(delete(Block))
        back_up(old.db, old.files, tmp_path / "backup")
    restore(ctx.db, ctx.files, tmp_path / "backup")
    job = results.passing_job(ctx, 3, "first", "added")
    with ctx.db.read() as db:
        found = past_results.newest_first(db, results.places(db, 1)["added"])
        assert [each.job_id for each in found] == [job.id]


def test_new_attempts_do_not_inherit_logs_that_outlived_the_database(ctx, saved):
    ctx.logs.append(41, 0, b"written after the backup")
    restore(ctx.db, ctx.files, saved)
    assert rows.history(ctx, 2, NOW + DAY) == 42


@pytest.mark.parametrize(
    ("file", "damage", "said"),
    [
        ("backup.json", "", "not a finished backup"),
        ("backup.json", json.dumps({"revision": "9999", "rows": {}}), "from a newer release"),
        ("tables/blocks.jsonl", "", "has 0 rows, not 1"),
        ("tables/blocks.jsonl", '{"id": 1, "te', "blocks.jsonl is damaged"),
        ("files/attempts/1/log", "one", "should have 8 bytes"),
    ],
)
def test_a_damaged_backup_is_refused_and_a_whole_one_still_restores(saved, tmp_path, file, damage, said):
    whole = (saved / file).read_bytes()
    (saved / file).write_text(damage)
    with context(tmp_path / "new", migrated=False) as new:
        with pytest.raises(BadBackup, match=said):
            restore(new.db, new.files, saved)
        (saved / file).write_bytes(whole)
        restore(new.db, new.files, saved)
        assert new.logs.read(1, 0, 99) == b"one\ntwo\n"
