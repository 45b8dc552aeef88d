"""Where a failure happened: the test, the line of the project's own code, and the statement there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from greenlane.analysis.lines import Line, neighbours
from greenlane.analysis.zones import BANNER, TEST_HEADER

STACK_LINES = 8

_NODE = re.compile(r"(?<![\w./-])[\w./-]+\.py::[\w:]+(?:\[.*?\](?=[\s'\"]|$))?")
_ENDED_WELL = re.compile(r"\b(PASSED|SKIPPED|XFAIL|XPASS)\b")
_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d{1,9}),? in (?P<function>\S+)')
_PYTEST_FRAME = re.compile(r"(?P<path>[^\s:]+\.py):(?P<line>\d{1,9}):(?: in \S+| [\w.]+)?$")
_DIAGNOSTIC = re.compile(r"(?:--> )?(?P<path>[\w./+-]+\.[A-Za-z]\w{0,5})(?::|\()(?P<line>\d{1,9})(?:[:),]|$)")
_FOREIGN = re.compile(r"(?:site|dist)-packages/|/lib/python\d|^<|^/usr/(?:include|lib|local/cuda)|^/pytorch/")
_STACK_START = re.compile(r"(?:Current thread|Thread|Stack) .*most recent call first")
_ARGUMENT = re.compile(r"(?:^|, )\w+ = '?([\w.+-]{2,60})'?(?=, \w+ = |$)")


@dataclass(frozen=True)
class Place:
    location: tuple[str, int] | None = None
    statement: str = ""
    parameters: frozenset[str] = frozenset()
    """Values of the test's arguments, which pytest prints above a traceback."""


def place_of(lines: Sequence[Line], index: int) -> Place:
    line = lines[index]
    for near in (line, *neighbours(lines, index, 1, 1)):
        found = _DIAGNOSTIC.match(near.text)
        if found and (near is line or near.text.startswith("-->")) and not _FOREIGN.search(found["path"]):
            return Place((found["path"], int(found["line"])))
    return _pytest_place(lines, index) if line.raised else _traceback_place(lines, index)


def _pytest_place(lines: Sequence[Line], index: int) -> Place:
    """The long style names a frame's file below its source, and the short style above."""
    start = end = index
    while start > max(index - 2000, 0) and not _is_header(lines[start - 1]):
        start -= 1
    while end + 1 < len(lines) and (lines[end + 1].raised or not lines[end + 1].text):
        end += 1
    location, statement, marked = None, "", ""
    parameters: set[str] = set()
    for position in range(start, min(end + 2, len(lines))):
        line = lines[position]
        if line.indent or line.raised:
            continue
        if line.text.startswith(">"):
            marked = line.text[1:].strip()
        elif frame := _PYTEST_FRAME.match(line.text):
            short = ": in " in line.text
            if not _FOREIGN.search(frame["path"]) and not (short and position > index):
                location = frame["path"], int(frame["line"])
                statement = lines[position + 1].text if short else marked
        elif not marked:
            parameters.update(_ARGUMENT.findall(line.text))
    return Place(location, statement or marked, frozenset(parameters))


def _is_header(line: Line) -> bool:
    return line.text.startswith(("_", "=")) and bool(TEST_HEADER.match(line.text) or BANNER.match(line.text))


def _traceback_place(lines: Sequence[Line], index: int) -> Place:
    statement = ""
    for line in neighbours(lines, index, -1, 200):
        if line.source != lines[index].source:
            continue
        frame = _FRAME.match(line.text)
        if frame and not _FOREIGN.search(frame["path"]):
            return Place((frame["path"], int(frame["line"])), statement)
        if not line.indent:
            break
        statement = line.text
    return Place()


def stack_at(lines: Sequence[Line], index: int) -> list[Line]:
    """The frames that faulthandler or pytest-timeout printed for the test's thread, innermost first."""
    stacks: list[list[Line]] = []
    orders: list[int] = []
    current = None
    for line in lines[max(index - 400, 0) : index + 1000]:
        if _STACK_START.match(line.text) or (line.text.startswith("~") and " Stack of " in line.text):
            if line.text.startswith("Current"):
                current = len(stacks)
            stacks.append([])
            orders.append(-1 if line.text.startswith("~") else 1)
        elif stacks and _FRAME.match(line.text):
            stacks[-1].append(line)
    if not stacks:
        return []
    in_test = (n for n, stack in enumerate(stacks) if any(" in test" in line.text for line in stack))
    chosen = next(in_test, len(stacks) - 1 if current is None else current)
    return [
        line
        for line in stacks[chosen][:: orders[chosen]]
        if not re.search(r"/(_pytest|pluggy)/|<frozen", line.text)
    ]


def own_frame(stack: Sequence[Line]) -> Place:
    for line in stack:
        frame = _FRAME.match(line.text)
        if frame and not _FOREIGN.search(frame["path"]):
            return Place((frame["path"], int(frame["line"])), frame["function"])
    return Place()


def unfinished_test(lines: Sequence[Line], index: int) -> str | None:
    """`pytest -v` names a test as it starts, so a name with no outcome is the one that hung or crashed."""
    for line in reversed(lines[max(index - 400, 0) : index + 1]):
        if _ENDED_WELL.search(line.text) or re.search(r"\b(FAILED|ERROR) +\[|^=+ .* in \d", line.text):
            return None
        if found := _NODE.match(line.text):
            return None if line.text.endswith("FAILED") else found[0]
    return None


def failed_test(lines: Sequence[Line], index: int) -> str | None:
    line = lines[index]
    if (found := _NODE.search(line.text)) and not line.raised:
        return found[0]
    named = [
        found[0]
        for other in lines
        if ".py::" in other.text and re.search(r"\b(FAILED|ERROR|crashed)\b", other.text)
        if (found := _NODE.search(other.text))
    ]
    header = next((other for other in reversed(lines[:index]) if _is_header(other)), None)
    if header and (title := TEST_HEADER.match(header.text)):
        name = re.sub(r"^ERROR at \w+ of ", "", title[1])
        return next(
            (node for node in named if node.partition("::")[2].replace("::", ".") == name.replace("::", ".")),
            None,
        )
    return named[0] if len(set(named)) == 1 else None
