"""`greenlane audit`: who ran, skipped or killed what."""

import json
import time
from typing import Annotated

import typer
from sqlalchemy import func, select

from greenlane.cli.operator import AsJson, Config, Home, opened, print_table, timestamp
from greenlane.store.tables import Audit


def audit(
    actor: Annotated[str | None, typer.Option(help="Only this login's.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as run, skip, kill or drain.")] = None,
    repo: Annotated[str | None, typer.Option(metavar="OWNER/NAME")] = None,
    pull: Annotated[int | None, typer.Option(min=1, max=2**31, metavar="NUMBER")] = None,
    days: Annotated[float | None, typer.Option(min=0, help="Only the last so many days.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The newest so many.")] = 100,
    as_json: AsJson = False,
    home: Home = None,
    config: Config = None,
) -> None:
    """Show who ran, skipped or killed what, oldest first."""
    query = select(Audit.at, Audit.actor, Audit.action, Audit.repo, Audit.pull, Audit.detail)
    for column, wanted in (Audit.actor, actor), (Audit.action, action), (Audit.repo, repo):
        if wanted:
            query = query.where(func.lower(column) == wanted.lower())
    if pull:
        query = query.where(Audit.pull == pull)
    if days is not None:
        query = query.where(Audit.at >= time.time() - days * 86_400)
    with opened(home, config) as (_, database), database.read() as db:
        rows = db.execute(query.order_by(Audit.id.desc()).limit(limit)).all()[::-1]
    if as_json:
        for row in rows:
            print(json.dumps({**row._asdict(), "at": timestamp(row.at)}))
        return
    places = ((row.repo or "-") + (f"#{row.pull}" if row.pull else "") for row in rows)
    cells = (
        (timestamp(row.at), row.actor, row.action, place, row.detail)
        for row, place in zip(rows, places, strict=True)
    )
    print_table(["TIME", "WHO", "ACTION", "WHERE", "DETAIL"], cells)
