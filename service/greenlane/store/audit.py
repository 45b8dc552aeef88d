"""Who did what."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from greenlane.store.tables import Audit


def record(
    db: Session,
    at: float,
    actor: str,
    action: str,
    detail: str,
    repo: str | None = None,
    pull: int | None = None,
) -> None:
    db.add(Audit(at=at, actor=actor, action=action, detail=detail, repo=repo, pull=pull))


def count_since(db: Session, actor: str, since: float) -> int:
    return db.scalar(select(func.count()).where(Audit.actor == actor, Audit.at > since)) or 0
