"""Chooses the line that states the root cause, rather than the loudest or the last.

A line's score is its rule's weight, changed by its zone and by the signs below.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from greenlane.analysis.baseline import Baseline
from greenlane.analysis.lines import Line, message_at, neighbours
from greenlane.analysis.rules import OWN_WEIGHT, Cause, OwnRules, cause_of, links, penalty_of
from greenlane.analysis.steps import COMMAND, FURNITURE, Step
from greenlane.analysis.zones import Zone

NEVER = 100
HANDLED = 35
WORK_WENT_ON = 30
AFTERMATH = 22
PRINTED_BY_A_PASSING_TEST = 18
LATER_STEP = 6
OUTSIDE_THE_STEP = 18
"""Not a penalty but the score itself: less than the failed step's last words get."""
LEAST_SCORE = 12

_RETRY = re.compile(
    r"(?i)\bretrying\b|will (be )?retr(y|ied)|\bretry (\d|in\b)|trying again|falling back|\bcontinuing\b"
    r"|non-?fatal|\bignoring\b|attempt \d+\S* (succeeded|failed[,;] )|succeeded (on|after)"
)
_PROGRESS = re.compile(
    r"Successfully (installed|built)|Installed \d+ packages|=+ test session starts"
    r"|(=+ )?\d+ passed(?!.*(failed|error))|100% tests passed|All checks passed|Success: no issues"
    r"|-- Build files have been written|(\[INFO\] )?BUILD SUCCESS"
    r"|Status: Downloaded newer|Setting up \S+ \(|Fetched [\d.,]+ \w+ in|OK \((skipped|expected)"
)
_CLASS_NAME = re.compile(r"(\w+\.)*[A-Z][a-z]\w+(: |$)")
# The scheduler has its say after the step, and set-up or clean-up often prints `nvidia-smi` or `dmesg`.
_TRUE_ANYWHERE = {"gpu-broken", "driver-mismatch"}
_TRUE_AFTERWARDS = {"time-limit", "host-memory", *_TRUE_ANYWHERE}
# Tests print these while they pass.
_CHATTER = {"exception", "connection-lost", "wait-ran-out", "error-line", "command-missing"}


@dataclass(slots=True)
class Hit:
    index: int
    cause: Cause
    score: float
    doubted: bool = False


def rank(
    lines: Sequence[Line],
    zones: Sequence[Zone],
    steps: Sequence[Step],
    own: OwnRules | None,
    baseline: Baseline | None,
) -> list[Hit]:
    """Every line that could be the cause, the likeliest first."""
    matched = list(_matches(lines, zones, own, baseline))
    commands = [index for index, line in enumerate(lines) if not line.indent and COMMAND.match(line.text)]
    _weigh_places(matched, lines, zones, steps, commands)
    hits = sorted((hit for hit in matched if hit.score >= LEAST_SCORE), key=lambda hit: -hit.score)
    if not hits:
        return []
    best = _first_of_its_kind(hits, lines, commands)
    root = _explanation(best, matched, lines) or best
    root.score = hits[0].score
    return [root, *(hit for hit in hits if hit is not root)]


def _matches(
    lines: Sequence[Line], zones: Sequence[Zone], own: OwnRules | None, baseline: Baseline | None
) -> Iterator[Hit]:
    known: dict[str, tuple[Cause | None, int]] = {}
    for index, (line, zone) in enumerate(zip(lines, zones, strict=True)):
        if zone is Zone.SOURCE or not line.text:
            continue
        if line.text not in known:
            known[line.text] = _judge(line.text, own, baseline)
        cause, penalty = known[line.text]
        if (
            cause is None
            and index
            and zones[index - 1] is Zone.SOURCE
            and zone is Zone.PLAIN
            and _CLASS_NAME.match(line.text)
        ):
            cause = None if baseline and baseline.has(line.text) else cause_of("Exception: of its own class")
        if cause is None or (penalty >= NEVER and not (line.raised and line.text.startswith("+"))):
            continue
        if line.raised:
            penalty = 0
        elif not penalty and cause.weight > 40 and _was_handled(lines, index, cause):
            penalty = HANDLED
        if cause.heading:
            index += next((n for n, below in enumerate(lines[index + 1 : index + 4], 1) if below.text), 0)
        yield Hit(index, cause, cause.weight + zone - penalty, doubted=penalty > 0 or zone is Zone.PASSED)


def _judge(text: str, own: OwnRules | None, baseline: Baseline | None) -> tuple[Cause | None, int]:
    cause = (own and own.cause_of(text)) or cause_of(text)
    if cause is None or (baseline and baseline.has(text)) or (cause.weight < 40 and FURNITURE.match(text)):
        return None, 0
    penalty = penalty_of(text)
    return cause, 0 if cause.weight == OWN_WEIGHT and penalty < NEVER else penalty


def _was_handled(lines: Sequence[Line], index: int, cause: Cause) -> bool:
    for below in neighbours(lines, index, 1, 2):
        if COMMAND.match(below.text) or FURNITURE.match(below.text):
            break
        if _RETRY.search(below.text, 0, 300):
            retried = cause_of(below.text)
            return retried is None or retried.category in (cause.category, "unknown")
    # Python goes on after the traceback of a destructor, or of an error that was logged as a warning.
    if index and lines[index - 1].indent:
        above = (line.text for line in neighbours(lines, index, -1, 40) if not line.indent)
        if next(above, "").startswith("Traceback"):
            title = next(above, "")
            return title.startswith("Exception ignored") or _RETRY.search(title, 0, 300) is not None
    return False


def _any_between(positions: Sequence[int], start: int, end: int) -> bool:
    return bisect_left(positions, end) > bisect_right(positions, start)


def _weigh_places(
    hits: list[Hit], lines: Sequence[Line], zones: Sequence[Zone], steps: Sequence[Step], commands: list[int]
) -> None:
    progress = [index for index, line in enumerate(lines) if _PROGRESS.match(line.text)]
    verdicts = [hit.index for hit in hits if hit.cause.name.startswith("test-") and not hit.doubted]
    ends = [step.end for step in steps]
    fatal: dict[Step, int] = {}
    for hit in hits:
        index, cause = hit.index, hit.cause
        number = min(bisect_right(ends, index), len(steps) - 1)
        step = steps[number]
        if not step.start <= index < step.end:
            holds = cause.name in (_TRUE_AFTERWARDS if index >= step.end else _TRUE_ANYWHERE)
            hit.score = hit.score - 15 if holds else min(hit.score - 50, OUTSIDE_THE_STEP)
            continue
        if not lines[index].raised:
            hit.score -= _distance_penalty(lines[step.end - 1].number - lines[index].number, cause)
        hit.score -= LATER_STEP * min(number, 2)
        if zones[index] is Zone.PLAIN and cause.name not in _TRUE_ANYWHERE:
            if _any_between(progress, index, step.end):
                hit.score -= WORK_WENT_ON
            elif cause.name not in _TRUE_AFTERWARDS and _any_between(commands, fatal.get(step, index), index):
                hit.score -= AFTERMATH
            near_a_verdict = lines[index].source or _any_between(verdicts, index - 40, index + 8)
            if cause.name in _CHATTER and not near_a_verdict and _any_between(verdicts, step.start, step.end):
                hit.score -= PRINTED_BY_A_PASSING_TEST
        if hit.score >= 52:
            fatal.setdefault(step, index)


def _distance_penalty(distance: int, cause: Cause) -> float:
    """Most tools stop soon after what kills them. The vaguer the rule, the more that has to count."""
    vague = cause.weight < 45 or cause.name in _CHATTER
    return math.log2(1 + min(max(distance, 0), 5000) / 10) * (2.5 if vague else 1)


def _first_of_its_kind(hits: list[Hit], lines: Sequence[Line], commands: list[int]) -> Hit:
    """Of errors that are about equally telling, the later ones tend to follow from the first."""
    best = hits[0]
    peers = (
        hit
        for hit in hits
        if hit.score >= best.score - (7 if hit.cause.weight >= 55 else 3)
        and hit.cause.weight >= best.cause.weight - 3
        and not _any_between(commands, hit.index, best.index)
    )
    return min(peers, key=lambda hit: hit.index)


def _explanation(symptom: Hit, hits: list[Hit], lines: Sequence[Line]) -> Hit | None:
    for link in links():
        if symptom.cause.name not in link.symptoms:
            continue
        if not re.search(link.saying, "\n".join(line.text for line in message_at(lines, symptom.index)[:8])):
            continue
        for hit in hits:
            near = not link.within or 0 < lines[symptom.index].number - lines[hit.index].number <= link.within
            if hit.cause.name in link.causes and near and (link.despite_doubts or not hit.doubted):
                return hit
    return None
