"""Places the marks of the pages' charts, in percent of the drawing area."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from greenlane.web.api.tests import PastResult

MAX_NUMBERS = 12


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    value: float
    result: PastResult


@dataclass(frozen=True)
class Plot:
    name: str | None
    """A recorded number's, or None for the durations."""
    low: float
    high: float
    points: list[Point]


def of_history(newest_first: Sequence[PastResult]) -> list[Plot]:
    """All plots share one axis: the results, in order."""
    results = [result for result in reversed(newest_first) if result.outcome != "skipped"]
    names = [
        name
        for name, _ in Counter(name for each in results for name in each.numbers).most_common(MAX_NUMBERS)
    ]
    plots = [_plot(None, results, [result.seconds for result in results])] if results else []
    return plots + [_plot(name, results, [result.numbers.get(name) for result in results]) for name in names]


def _plot(name: str | None, results: Sequence[PastResult], values: Sequence[float | None]) -> Plot:
    known = [value for value in values if value is not None]
    # Durations are compared by size, and so start at zero. A loss or an accuracy moves within a narrow band.
    low, high = 0 if name is None else min(known), max(known)
    points = [
        Point(round(100 * (index + 0.5) / len(results), 2), _height(value, low, high), value, result)
        for index, (result, value) in enumerate(zip(results, values, strict=True))
        if value is not None
    ]
    return Plot(name, low, high, points)


def _height(value: float, low: float, high: float) -> float:
    # Halved, so that the distance between two finite numbers is finite.
    span = high / 2 - low / 2
    return round(100 - 100 * (value / 2 - low / 2) / span, 2) if span else 50
