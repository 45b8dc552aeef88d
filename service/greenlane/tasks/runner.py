"""Takes due chores from the database and runs them. Threads and Celery both come here."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from greenlane.forge.interface import Unavailable
from greenlane.ops import branches, catch_up, inbox, judge, publish, repos, retention
from greenlane.ops.context import Context
from greenlane.store import chores

# Each takes its subject's id, and may say when to run it next.
OPS: dict[str, Callable[[Context, int], float | None]] = {
    "inbox": inbox.work,
    "judge": judge.consult_base,
    "publish": publish.pull_request,
    "publish-branch": publish.branch,
    "catch-up": catch_up.catch_up,
    "schedule": branches.run_schedules,
    "prune": retention.prune,
}
MAX_BACKOFF = 300

log = logging.getLogger(__name__)


def run_one(ctx: Context, kinds: Collection[str] | None = None) -> bool:
    """False if none was due."""
    with ctx.db.read() as db:
        if not chores.count_ready(db, ctx.now(), kinds):
            return False
    with ctx.db.write() as db:
        claim = chores.claim(db, ctx.now(), ctx.settings.lease_seconds, kinds)
    if claim is None:
        return False
    pause, failed = ctx.settings.publish_seconds if claim.kind.startswith("publish") else 0, True
    backoff = min(2.0 ** min(claim.failures, 20) / 2, MAX_BACKOFF)
    again_at: float | None = ctx.now()
    try:
        repos.load_checkouts(ctx)
        with _renewing(ctx, claim):
            again_at, failed = OPS[claim.kind](ctx, claim.subject), False
    except Unavailable as error:
        log.warning("%s %s must wait: %s", claim.kind, claim.subject, error)
        pause = error.retry_after or backoff
    except Exception:
        log.exception("%s %s failed", claim.kind, claim.subject)
        pause = backoff
    with ctx.db.write() as db:
        chores.release(
            db, claim, again_at=again_at, pause_until=ctx.now() + pause if pause else 0, failed=failed
        )
    return True


@contextmanager
def _renewing(ctx: Context, claim: chores.Claim) -> Iterator[None]:
    """A first clone can outlast a lease many times over."""
    done, lease = threading.Event(), ctx.settings.lease_seconds

    def renew() -> None:
        while not done.wait(lease / 4):
            try:
                with ctx.db.write() as db:
                    chores.renew(db, claim, ctx.now() + lease)
            except Exception as error:
                log.warning("The lease on %s %s was not renewed: %s", claim.kind, claim.subject, error)

    threading.Thread(target=renew, name="renew", daemon=True).start()
    try:
        yield
    finally:
        done.set()
