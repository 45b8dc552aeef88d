"""Follows the structure of pytest's output and of tracebacks, which says how much a line's words are worth."""

import re
from collections.abc import Sequence
from enum import IntEnum

from greenlane.analysis.lines import Line


class Zone(IntEnum):
    """The value is added to the weight of a rule that matches there."""

    RAISED = 13
    PLAIN = 0
    SUMMARY = -3
    CAPTURED = -26
    OTHER_TESTS = -22
    PASSED = -45
    SOURCE = -200


BANNER = re.compile(r"={3,} (.+?) ={3,}$")
TEST_HEADER = re.compile(r"_+ (?!_ )(.+?) _+$")
_CAPTURED = re.compile(r"-+ Captured \w+")
_ARGUMENT = re.compile(r"\w+ += |\S+:\d+: (in \S+|\w+)$")
_TOTALS = re.compile(r"(\d+ \w+, )*\d+ \w+ in [\d.]+ ?s")
_DIFF_ROW = re.compile(r"$|[-+](?!-- )")
_FRAME = re.compile(r'File ".*", line \d+')


def zones_of(lines: Sequence[Line], *, in_failure: bool = False) -> list[Zone]:
    zones: list[Zone] = []
    part = "traceback" if in_failure else ""
    session: int | None = None
    in_diff = False
    frames: dict[str, int] = {}  # By rank: the indentation of the frame whose source may come next.
    for index, line in enumerate(lines):
        text = line.text
        banner = BANNER.match(text) if text.startswith("===") and not line.raised else None
        title = banner[1] if banner else ""
        if title == "test session starts":
            part, session = "", index
        elif title in ("FAILURES", "ERRORS"):
            if session is not None and not part:
                zones[session:] = [min(zone, Zone.OTHER_TESTS) for zone in zones[session:]]
            part = "traceback"
        elif title.startswith(("warnings summary", "PASSES", "XFAILURES", "slowest", "rerun test summary")):
            part = "passed"
        elif title == "short test summary info":
            part = "summary"
        elif (part or title) and _TOTALS.match(title or text):
            if session is not None and not re.search(r"\d (failed|error)", text):
                zones[session:] = [min(zone, Zone.PASSED) for zone in zones[session:]]
            part, session = "", None
        elif part == "traceback" and _CAPTURED.match(text):
            part = "captured"
        elif part == "captured" and TEST_HEADER.match(text):
            part = "traceback"

        in_diff = text.startswith("@@ -") or (
            in_diff and (line.indent > 0 or _DIFF_ROW.match(text) is not None)
        )
        if in_diff or line.indent > frames.get(line.source, line.indent):
            zones.append(Zone.SOURCE)
            continue
        frames.pop(line.source, None)
        if text.startswith("File ") and _FRAME.match(text):
            frames[line.source] = line.indent
        zones.append(_zone(line, part))
    return zones


def _zone(line: Line, part: str) -> Zone:
    if part == "passed":
        return Zone.PASSED
    if part == "captured":
        return Zone.CAPTURED
    if line.raised:
        return Zone.RAISED
    if part == "traceback" and (line.indent >= 4 or line.text.startswith(">") or _ARGUMENT.match(line.text)):
        return Zone.SOURCE
    return Zone.SUMMARY if part == "summary" else Zone.PLAIN
