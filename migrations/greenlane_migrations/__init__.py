"""The database's Alembic scripts."""
