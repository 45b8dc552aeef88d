"""Alembic's entry point. `greenlane.store.schema` hands it a connection that holds the write lock."""

from alembic import context

from greenlane.store.tables import Base

if hasattr(context, "config"):
    context.configure(
        connection=context.config.attributes["connection"],
        target_metadata=Base.metadata,
        render_as_batch=True,
    )
    context.run_migrations()
