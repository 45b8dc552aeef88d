"""Schedules in cron's five fields, in UTC."""

from datetime import UTC, datetime

from cronsim import CronSim, CronSimError


def last_due(cron: str, now: float) -> float:
    """The latest time at or before `now` that the schedule names. Raises ValueError for a bad schedule."""
    if len(cron.split()) != 5:
        raise ValueError("it needs five fields: minute, hour, day, month, weekday")
    try:
        return next(CronSim(cron, datetime.fromtimestamp(int(now) + 1, UTC), reverse=True)).timestamp()
    except CronSimError as error:
        raise ValueError(str(error).lower()) from None
    except StopIteration:
        raise ValueError("that date never comes") from None
