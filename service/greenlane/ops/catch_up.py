"""The forge does not resend what we missed, so we list its recent comments."""

from greenlane.core.commands import parse
from greenlane.ops import intake
from greenlane.ops.context import Context
from greenlane.store.tables import Repo

OVERLAP = 60
"""For a forge whose clock or listing lags. A comment that we have seen is not acted on again."""


def catch_up(ctx: Context, repo_id: int) -> float | None:
    repo = ctx.repos.get(repo_id)
    if repo is None:
        return None
    began, info = ctx.now(), repo.forge.info()
    with ctx.db.write() as db:
        row = db.get_one(Repo, repo_id)
        row.private, row.default_branch, row.url = info.private, info.default_branch, info.url
    comments = repo.forge.comments_since(row.caught_up_at - OVERLAP)
    intake.store(ctx, [intake.Arrival(repo_id, "", comment) for comment in comments if parse(comment.body)])
    with ctx.db.write() as db:
        db.get_one(Repo, repo_id).caught_up_at = began
    return began + ctx.settings.catch_up_seconds
