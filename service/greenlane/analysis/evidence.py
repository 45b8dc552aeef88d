"""Picks the lines to show: the cause, what surrounds it, and the next likeliest lines."""

import textwrap
from collections.abc import Iterator, Sequence

from greenlane.analysis.baseline import Baseline
from greenlane.analysis.lines import Line
from greenlane.analysis.ranking import Hit
from greenlane.analysis.steps import FURNITURE, Step

MAX_EVIDENCE = 30
EXCERPT_LINES = 10
EXCERPT_WIDTH = 300
# What each further line costs. A message more often goes on below its first line than above it.
_STEP_DOWN, _STEP_UP = 1.0, 1.6


def neighbours(lines: Sequence[Line], index: int, direction: int, limit: int) -> Iterator[Line]:
    """The lines with text next to one, as far as the log was kept without a gap."""
    for position in range(index + direction, index + direction * (limit + 1), direction):
        if (
            not 0 <= position < len(lines)
            or abs(lines[position].number - lines[position - direction].number) > 1
        ):
            return
        if lines[position].text:
            yield lines[position]


def last_words(lines: Sequence[Line], step: Step, baseline: Baseline | None) -> int | None:
    for index in reversed(range(step.start, step.end)):
        text = lines[index].text
        if (
            text
            and not FURNITURE.match(text)
            and not text.startswith("greenlane: ")
            and not (baseline and baseline.has(text))
        ):
            return index
    return None


def evidence(lines: Sequence[Line], hits: Sequence[Hit], baseline: Baseline | None) -> tuple[int, ...]:
    costs: dict[int, float] = {}
    for place, hit in enumerate(hits[:MAX_EVIDENCE]):
        base = 8 + max(hits[0].score - hit.score, 0) / 4 + place / 4 if place else 0
        near = [(base, lines[hit.index])]
        for direction, step in ((1, _STEP_DOWN), (-1, _STEP_UP)):
            cost = base
            for line in neighbours(lines, hit.index, direction, 2 * MAX_EVIDENCE):
                if FURNITURE.match(line.text):
                    cost += 10
                elif not (baseline and baseline.has(line.text)):
                    cost += step * (2 if place else 1)
                    near.append((cost, line))
        for cost, line in near:
            costs[line.number] = min(cost, costs.get(line.number, cost))
    return tuple(sorted(costs, key=costs.__getitem__)[:MAX_EVIDENCE])


def message_at(lines: Sequence[Line], index: int) -> list[Line]:
    """The whole message that a line is part of: pytest's block of `E` lines, or what its rank wrote next."""
    line = lines[index]
    above: list[Line] = []
    if line.raised:
        for other in neighbours(lines, index, -1, 12):
            if not other.raised:
                break
            above.insert(0, other)
    below: list[Line] = []
    for other in neighbours(lines, index, 1, 30):
        if other.source != line.source:
            continue
        if (
            other.raised != line.raised
            or FURNITURE.match(other.text)
            or other.text.startswith(("===", "___"))
        ):
            break
        below.append(other)
    return [*above, line, *below]


def excerpt(shown: Sequence[Line]) -> str:
    shown = list({line.text: line for line in shown}.values())[:EXCERPT_LINES]
    margin = min((line.indent for line in shown if line.raised), default=0)
    rows = (" " * min(line.indent - margin * line.raised, 80) + line.text for line in shown)
    return textwrap.dedent("\n".join(clip(row, EXCERPT_WIDTH) for row in rows))


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1].rstrip() + "…"
