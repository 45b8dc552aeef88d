"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

WIDE = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "audit",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("repo", sa.Text(), nullable=True),
        sa.Column("pull", WIDE, nullable=True),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
    )
    with op.batch_alter_table("audit", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_audit_actor_at"), ["actor", "at"], unique=False)
        batch_op.create_index(batch_op.f("ix_audit_at"), ["at"], unique=False)

    op.create_table(
        "chores",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", WIDE, nullable=False),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("holder", sa.Text(), nullable=True),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.Column("failures", WIDE, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_chores")),
        sa.UniqueConstraint("kind", "subject", name=op.f("uq_chores_kind_subject")),
    )
    with op.batch_alter_table("chores", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_chores_due_at"), ["due_at"], unique=False)

    op.create_table(
        "credentials",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("forge", sa.Text(), nullable=False),
        sa.Column("login", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_credentials")),
        sa.UniqueConstraint("secret_hash", name=op.f("uq_credentials_secret_hash")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("credentials", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_credentials_expires_at"), ["expires_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_credentials_forge_login"), ["forge", "login"], unique=False)

    op.create_table(
        "repos",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("forge", sa.Text(), nullable=False),
        sa.Column("private", sa.Boolean(), nullable=False),
        sa.Column("default_branch", sa.Text(), nullable=True),
        sa.Column("url", sa.Text(), nullable=True),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("caught_up_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_repos")),
        sa.UniqueConstraint("name", name=op.f("uq_repos_name")),
    )
    op.create_table(
        "shown",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("comment_id", WIDE, nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_shown")),
    )
    with op.batch_alter_table("shown", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_shown_at"), ["at"], unique=False)

    op.create_table(
        "workers",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token_hash", sa.Text(), nullable=True),
        sa.Column("drained", sa.Text(), nullable=True),
        sa.Column("resumed_at", sa.Double(), nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("sequence", WIDE, nullable=False),
        sa.Column("seen_at", sa.Double(), nullable=True),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.Column("slots", WIDE, nullable=False),
        sa.Column("executor", sa.Text(), nullable=False),
        sa.Column("accepts_untrusted", sa.Boolean(), nullable=False),
        sa.Column("runs_images", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_workers")),
        sa.UniqueConstraint("name", name=op.f("uq_workers_name")),
        sa.UniqueConstraint("token_hash", name=op.f("uq_workers_token_hash")),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("repo_id", WIDE, nullable=False),
        sa.Column("event", sa.JSON(), nullable=False),
        sa.Column("received_at", sa.Double(), nullable=False),
        sa.Column("done", sa.Boolean(), nullable=False),
        sa.Column("tries", WIDE, nullable=False),
        sa.Column("retry_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("fk_deliveries_repo_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deliveries")),
        sa.UniqueConstraint("key", name=op.f("uq_deliveries_key")),
    )
    with op.batch_alter_table("deliveries", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_deliveries_received_at"), ["received_at"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_deliveries_repo_id_done_id"), ["repo_id", "done", "id"], unique=False
        )

    op.create_table(
        "pulls",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("repo_id", WIDE, nullable=False),
        sa.Column("number", WIDE, nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("open", sa.Boolean(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("base_branch", sa.Text(), nullable=False),
        sa.Column("head_sha", sa.Text(), nullable=False),
        sa.Column("head_seen_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("fk_pulls_repo_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_pulls")),
        sa.UniqueConstraint("repo_id", "number", name=op.f("uq_pulls_repo_id_number")),
    )
    op.create_table(
        "tests",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("repo_id", WIDE, nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("job_group", sa.Text(), nullable=False),
        sa.Column("step", WIDE, nullable=False),
        sa.Column("invocation", sa.Text(), nullable=False),
        sa.Column("node_id", sa.Text(), nullable=False),
        sa.Column("runs", WIDE, nullable=False),
        sa.Column("failures", WIDE, nullable=False),
        sa.Column("flakes", WIDE, nullable=False),
        sa.Column("seconds", sa.Double(), nullable=True),
        sa.Column("seen_at", sa.Double(), nullable=False),
        sa.Column("broken_since", sa.Text(), nullable=True),
        sa.Column("base_tree_id", WIDE, nullable=True),
        sa.Column("waive", sa.Text(), nullable=True),
        sa.Column("passes_again", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("fk_tests_repo_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tests")),
        sa.UniqueConstraint("digest", name=op.f("uq_tests_digest")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("tests", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_tests_repo_id_broken_since"),
            ["repo_id", "broken_since"],
            unique=False,
            sqlite_where=sa.text("broken_since IS NOT NULL"),
            postgresql_where=sa.text("broken_since IS NOT NULL"),
        )
        batch_op.create_index(
            batch_op.f("ix_tests_repo_id_flakes"),
            ["repo_id", "flakes"],
            unique=False,
            sqlite_where=sa.text("flakes > 0"),
            postgresql_where=sa.text("flakes > 0"),
        )
        batch_op.create_index(
            batch_op.f("ix_tests_repo_id_job_group"), ["repo_id", "job_group"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_tests_repo_id_passes_again"),
            ["repo_id", "passes_again"],
            unique=False,
            sqlite_where=sa.text("waive IS NOT NULL"),
            postgresql_where=sa.text("waive IS NOT NULL"),
        )
        batch_op.create_index(batch_op.f("ix_tests_repo_id_seconds"), ["repo_id", "seconds"], unique=False)
        batch_op.create_index(batch_op.f("ix_tests_seen_at"), ["seen_at"], unique=False)

    op.create_table(
        "usage",
        sa.Column("day", WIDE, nullable=False),
        sa.Column("repo_id", WIDE, nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("gpu_seconds", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("fk_usage_repo_id")),
        sa.PrimaryKeyConstraint("day", "repo_id", "outcome", name=op.f("pk_usage")),
    )
    op.create_table(
        "replies",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("pull_id", WIDE, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("reacts_to", WIDE, nullable=True),
        sa.Column("mistake", sa.Boolean(), nullable=False),
        sa.Column("published", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["pull_id"], ["pulls.id"], name=op.f("fk_replies_pull_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_replies")),
        sa.UniqueConstraint("key", name=op.f("uq_replies_key")),
    )
    with op.batch_alter_table("replies", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_replies_created_at"), ["created_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_replies_pull_id"), ["pull_id"], unique=False)

    op.create_table(
        "trees",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("repo_id", WIDE, nullable=False),
        sa.Column("pull_id", WIDE, nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("head_sha", sa.Text(), nullable=False),
        sa.Column("base_branch", sa.Text(), nullable=False),
        sa.Column("base_sha", sa.Text(), nullable=False),
        sa.Column("merge_sha", sa.Text(), nullable=False),
        sa.Column("trusted", sa.Boolean(), nullable=False),
        sa.Column("required", sa.JSON(), nullable=False),
        sa.Column("policy", sa.JSON(), nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        sa.Column("retired", sa.Boolean(), nullable=False),
        sa.Column("waiver", sa.JSON(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["pull_id"], ["pulls.id"], name=op.f("fk_trees_pull_id")),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("fk_trees_repo_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_trees")),
    )
    with op.batch_alter_table("trees", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_trees_pull_id"), ["pull_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_trees_repo_id_head_sha"), ["repo_id", "head_sha"], unique=False)

    op.create_table(
        "runs",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("repo_id", WIDE, nullable=False),
        sa.Column("pull_id", WIDE, nullable=True),
        sa.Column("tree_id", WIDE, nullable=False),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("command", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("author_lower", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("replaced_by", WIDE, nullable=True),
        sa.Column("fail_fast", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("report", sa.Text(), nullable=True),
        sa.Column("published", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["pull_id"], ["pulls.id"], name=op.f("fk_runs_pull_id")),
        sa.ForeignKeyConstraint(["repo_id"], ["repos.id"], name=op.f("fk_runs_repo_id")),
        sa.ForeignKeyConstraint(["tree_id"], ["trees.id"], name=op.f("fk_runs_tree_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
        sa.UniqueConstraint("source", name=op.f("uq_runs_source")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("runs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_runs_pull_id"), ["pull_id"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_runs_repo_id_author_lower_id"), ["repo_id", "author_lower", "id"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_runs_repo_id_author_lower_state_id"),
            ["repo_id", "author_lower", "state", "id"],
            unique=False,
        )
        batch_op.create_index(
            batch_op.f("ix_runs_repo_id_branch_id"), ["repo_id", "branch", "id"], unique=False
        )
        batch_op.create_index(
            batch_op.f("ix_runs_repo_id_branch_state_id"), ["repo_id", "branch", "state", "id"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_runs_repo_id_id"), ["repo_id", "id"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_runs_repo_id_state_id"), ["repo_id", "state", "id"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_runs_state_id"), ["state", "id"], unique=False)
        batch_op.create_index(batch_op.f("ix_runs_tree_id"), ["tree_id"], unique=False)

    op.create_table(
        "splits",
        sa.Column("tree_id", WIDE, nullable=False),
        sa.Column("job_group", sa.Text(), nullable=False),
        sa.Column("durations", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["tree_id"], ["trees.id"], name=op.f("fk_splits_tree_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("tree_id", "job_group", name=op.f("pk_splits")),
    )
    op.create_table(
        "jobs",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("tree_id", WIDE, nullable=False),
        sa.Column("run_id", WIDE, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("carry", sa.JSON(), nullable=True),
        sa.Column("needs", sa.JSON(), nullable=False),
        sa.Column("counts", sa.Boolean(), nullable=False),
        sa.Column("priority", WIDE, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("waits_for", WIDE, nullable=True),
        sa.Column("passed", WIDE, nullable=False),
        sa.Column("failed", WIDE, nullable=False),
        sa.Column("skipped", WIDE, nullable=False),
        sa.Column("flaky", WIDE, nullable=False),
        sa.Column("waived", WIDE, nullable=False),
        sa.Column("on_cpu", sa.Boolean(), nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("gpu_seconds", sa.Double(), nullable=False),
        sa.Column("attempt_id", WIDE, nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("queued_at", sa.Double(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_jobs_run_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["tree_id"], ["trees.id"], name=op.f("fk_jobs_tree_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_jobs")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_jobs_run_id"), ["run_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_state"), ["state"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_tree_id"), ["tree_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_jobs_waits_for"), ["waits_for"], unique=False)

    op.create_table(
        "attempts",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("job_id", WIDE, nullable=False),
        sa.Column("number", WIDE, nullable=False),
        sa.Column("worker_id", WIDE, nullable=False),
        sa.Column("session", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=False),
        sa.Column("log_size", WIDE, nullable=False),
        sa.Column("log_expired", sa.Boolean(), nullable=False),
        sa.Column("peak_gpu_memory_mib", WIDE, nullable=True),
        sa.Column("gpu_utilisation", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_attempts_job_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["worker_id"], ["workers.id"], name=op.f("fk_attempts_worker_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_attempts")),
        sa.UniqueConstraint("job_id", "number", name=op.f("uq_attempts_job_id_number")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("attempts", schema=None) as batch_op:
        batch_op.create_index(
            batch_op.f("ix_attempts_log_expired_finished_at"), ["log_expired", "finished_at"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_attempts_state_worker_id"), ["state", "worker_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_attempts_worker_id_id"), ["worker_id", "id"], unique=False)

    op.create_table(
        "queue",
        sa.Column("job_id", WIDE, nullable=False),
        sa.Column("shape", sa.Text(), nullable=False),
        sa.Column("lane", WIDE, nullable=False),
        sa.Column("turn", sa.Double(), nullable=False),
        sa.Column("share", sa.Text(), nullable=False),
        sa.Column("avoid", sa.JSON(), nullable=False),
        sa.Column("reserved_by", WIDE, nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_queue_job_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["reserved_by"], ["workers.id"], name=op.f("fk_queue_reserved_by")),
        sa.PrimaryKeyConstraint("job_id", name=op.f("pk_queue")),
    )
    with op.batch_alter_table("queue", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_queue_reserved_by"), ["reserved_by"], unique=False)
        batch_op.create_index(
            batch_op.f("ix_queue_shape_lane_turn_job_id"), ["shape", "lane", "turn", "job_id"], unique=False
        )
        batch_op.create_index(batch_op.f("ix_queue_share_turn"), ["share", "turn"], unique=False)

    op.create_table(
        "results",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("test_id", WIDE, nullable=False),
        sa.Column("job_id", WIDE, nullable=False),
        sa.Column("pull_id", WIDE, nullable=True),
        sa.Column("on_base", sa.Boolean(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("numbers", sa.JSON(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_results_job_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["test_id"], ["tests.id"], name=op.f("fk_results_test_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_results")),
    )
    with op.batch_alter_table("results", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_results_job_id_outcome"), ["job_id", "outcome"], unique=False)
        batch_op.create_index(batch_op.f("ix_results_test_id_id"), ["test_id", "id"], unique=False)

    op.create_table(
        "run_jobs",
        sa.Column("run_id", WIDE, nullable=False),
        sa.Column("job_id", WIDE, nullable=False),
        sa.Column("position", WIDE, nullable=False),
        sa.Column("reused", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_run_jobs_job_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_jobs_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "job_id", name=op.f("pk_run_jobs")),
    )
    with op.batch_alter_table("run_jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_run_jobs_job_id"), ["job_id"], unique=False)

    op.create_table(
        "artifacts",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("attempt_id", WIDE, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("size", WIDE, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(
            ["attempt_id"], ["attempts.id"], name=op.f("fk_artifacts_attempt_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_artifacts")),
        sa.UniqueConstraint("attempt_id", "name", name=op.f("uq_artifacts_attempt_id_name")),
        sqlite_autoincrement=True,
    )
    with op.batch_alter_table("artifacts", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_artifacts_created_at"), ["created_at"], unique=False)

    op.create_table(
        "failures",
        sa.Column("id", WIDE, nullable=False),
        sa.Column("job_id", WIDE, nullable=False),
        sa.Column("attempt_id", WIDE, nullable=False),
        sa.Column("test_id", WIDE, nullable=True),
        sa.Column("step", WIDE, nullable=False),
        sa.Column("invocation", sa.Text(), nullable=True),
        sa.Column("node_id", sa.Text(), nullable=True),
        sa.Column("category", sa.Text(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("advice", sa.Text(), nullable=False),
        sa.Column("excerpt", sa.Text(), nullable=False),
        sa.Column("blame", sa.Text(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("blocks", sa.Boolean(), nullable=False),
        sa.Column("follows_neighbours", sa.Boolean(), nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("line", WIDE, nullable=True),
        sa.Column("log_line", WIDE, nullable=True),
        sa.Column("log_offset", WIDE, nullable=True),
        sa.ForeignKeyConstraint(
            ["attempt_id"], ["attempts.id"], name=op.f("fk_failures_attempt_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_failures_job_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["test_id"], ["tests.id"], name=op.f("fk_failures_test_id"), ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_failures")),
    )
    with op.batch_alter_table("failures", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_failures_attempt_id"), ["attempt_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_failures_job_id"), ["job_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_failures_test_id"), ["test_id"], unique=False)

    op.create_table(
        "gpu_leases",
        sa.Column("worker_id", WIDE, nullable=False),
        sa.Column("gpu", WIDE, nullable=False),
        sa.Column("attempt_id", WIDE, nullable=False),
        sa.ForeignKeyConstraint(
            ["attempt_id"], ["attempts.id"], name=op.f("fk_gpu_leases_attempt_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["worker_id"], ["workers.id"], name=op.f("fk_gpu_leases_worker_id")),
        sa.PrimaryKeyConstraint("worker_id", "gpu", name=op.f("pk_gpu_leases")),
    )
    with op.batch_alter_table("gpu_leases", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_gpu_leases_attempt_id"), ["attempt_id"], unique=False)

    op.create_table(
        "rounds",
        sa.Column("attempt_id", WIDE, nullable=False),
        sa.Column("number", WIDE, nullable=False),
        sa.Column("trial", sa.JSON(), nullable=False),
        sa.Column("observed", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(
            ["attempt_id"], ["attempts.id"], name=op.f("fk_rounds_attempt_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("attempt_id", "number", name=op.f("pk_rounds")),
    )
