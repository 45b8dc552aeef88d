"""Chooses the line that states the root cause, rather than the loudest or the last."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from greenlane.analysis.baseline import Baseline
from greenlane.analysis.lines import Line
from greenlane.analysis.rules import OWN_WEIGHT, Cause, OwnRules, cause_of, penalty_of
from greenlane.analysis.steps import FURNITURE, Step
from greenlane.analysis.zones import Zone

OUTSIDE_THE_STEP = 50
RECOVERED = 35
WORK_WENT_ON = 30
LEAST_SCORE = 12

_RETRY = re.compile(
    r"(?i)\bretrying\b|will (be )?retr(y|ied)|\bretry (\d|in\b)|trying again|falling back|\bcontinuing\b"
    r"|non-?fatal|\bignoring\b|attempt \d+\S* (succeeded|failed[,;] )|succeeded (on|after)"
)
_PROGRESS = re.compile(
    r"Successfully (installed|built)|Installed \d+ packages|=+ test session starts|(=+ )?\d+ passed(?!.*(failed|error))"
    r"|100% tests passed|All checks passed|Success: no issues|-- Build files have been written|BUILD SUCCESS"
    r"|Status: Downloaded newer|Setting up \S+ \(|Fetched [\d.,]+ \w+ in"
)
# In `assert "out of memory" in text`, the words are the test's own.
_QUOTING = re.compile(r"""(AssertionError: )?assert (not )?[\[({b]*['"]""")
_SYSTEM_VERDICTS = ("timeout", "host_oom", "gpu_hardware", "disk")


@dataclass(slots=True)
class Hit:
    index: int
    cause: Cause
    score: float


def rank(
    lines: Sequence[Line],
    zones: Sequence[Zone],
    steps: Sequence[Step],
    own: OwnRules | None,
    baseline: Baseline | None,
) -> list[Hit]:
    """Every line that could be the cause, the likeliest first."""
    hits = []
    known: dict[str, tuple[Cause | None, int]] = {}
    progress = [index for index, line in enumerate(lines) if _PROGRESS.match(line.text)]
    ends = [step.end for step in steps]
    for index, (line, zone) in enumerate(zip(lines, zones, strict=True)):
        if zone is Zone.SOURCE or not line.text:
            continue
        if line.text not in known:
            known[line.text] = _judge(line.text, own, baseline)
        cause, penalty = known[line.text]
        if cause is None:
            continue
        score = float(cause.weight + zone)
        if line.raised:
            score -= penalty if penalty >= 100 and not line.text.startswith("+") else 0
        elif penalty or _was_handled(lines, index):
            score -= max(penalty, RECOVERED)
        step = steps[min(bisect_right(ends, index), len(steps) - 1)]
        if step.start <= index < step.end:
            score -= _distance_penalty(lines[step.end - 1].number - line.number, cause)
            later = bisect_right(progress, index)
            if zone is Zone.PLAIN and later < len(progress) and progress[later] < step.end:
                score -= WORK_WENT_ON
        elif index >= step.end and cause.category in _SYSTEM_VERDICTS and cause.weight > 70:
            # The scheduler has its say after the step, and clean-up often prints `dmesg`.
            score -= 10 if cause.category != "disk" else 40
        else:
            score -= OUTSIDE_THE_STEP
        if score >= LEAST_SCORE:
            hits.append(Hit(index, cause, score))
    hits.sort(key=lambda hit: -hit.score)
    if hits:
        first = _first_of_its_kind(hits)
        hits.remove(first)
        hits.insert(0, first)
    return hits


def _judge(text: str, own: OwnRules | None, baseline: Baseline | None) -> tuple[Cause | None, int]:
    cause = (own and own.cause_of(text)) or cause_of("assert _" if _QUOTING.match(text) else text)
    if cause is None or (baseline and baseline.has(text)):
        return None, 0
    if cause.weight < 40 and FURNITURE.match(text):
        return None, 0
    penalty = penalty_of(text)
    return cause, 0 if cause.weight == OWN_WEIGHT and penalty < 100 else penalty


def _was_handled(lines: Sequence[Line], index: int) -> bool:
    if any(_RETRY.search(line.text, 0, 300) for line in lines[index + 1 : index + 3]):
        return True
    # Python prints the traceback of an error in a destructor, and goes on.
    for line in reversed(lines[max(index - 20, 0) : index]):
        if not line.indent and not line.text.startswith("Traceback"):
            return line.text.startswith("Exception ignored")
    return False


def _distance_penalty(distance: int, cause: Cause) -> float:
    """Most tools stop soon after what kills them. The vaguer the rule, the more that has to count."""
    return math.log2(1 + max(distance, 0) / 10) * (1 if cause.weight >= 55 else 3)


def _first_of_its_kind(hits: list[Hit]) -> Hit:
    """Of errors that are about equally telling, the later ones tend to follow from the first."""
    best = hits[0]
    peers = (
        hit
        for hit in hits
        if hit.score >= best.score - (7 if hit.cause.weight >= 55 else 3)
        and hit.cause.weight >= best.cause.weight - 3
    )
    return min(peers, key=lambda hit: hit.index)
