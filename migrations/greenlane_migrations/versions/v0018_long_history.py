"""What keeps a look at one test or metric from reading all of history."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("chunks", sa.Column("growth", sa.JSON(none_as_null=True)))
    op.create_index(
        "ix_measurements_job_group_hardware_tree_id", "measurements", ["job_group", "hardware", "tree_id"]
    )
