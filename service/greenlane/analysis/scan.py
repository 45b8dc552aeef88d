"""Reads a log of any size once, and keeps the bounded part of it that can explain a failure.

That is its end, and the surroundings of the first and last places where each strong rule matches.
Python never looks at the other lines: RE2 takes them a piece at a time.
"""

import codecs
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import BinaryIO

from greenlane.analysis.lines import ESCAPES, Line, clean
from greenlane.analysis.rules import OwnRules, PatternSet, strong_patterns
from greenlane.analysis.steps import MARKER_PATTERNS

PIECE_BYTES = 2**14
TAIL_BYTES = 2**21
TAIL_LINES = 15_000
PLACES_PER_RULE = 3
"""How many pieces are kept from each end of a rule's matches."""
CONTEXT_LINES = 30


@dataclass(slots=True)
class Piece:
    """Whole lines, except that a very long line is spread over several pieces."""

    first_line: int
    data: bytes
    newlines: int
    before: bytes = b""
    after: bytes = b""


def pieces(stream: BinaryIO) -> Iterator[Piece]:
    number, rest = 1, b""
    for block in _blocks(stream):
        data = rest + block
        end = data.rfind(b"\n") + 1
        if not end and len(data) < PIECE_BYTES:
            rest = data
            continue
        end = end or data.rfind(b"\r") + 1 or len(data)
        data, rest = data[:end], data[end:]
        piece = Piece(number, ESCAPES.sub(b"", data) if b"\x1b" in data else data, data.count(b"\n"))
        number += piece.newlines
        yield piece
    if rest:
        yield Piece(number, ESCAPES.sub(b"", rest), 0)


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    first = stream.read(PIECE_BYTES)
    blocks = chain([first], iter(lambda: stream.read(PIECE_BYTES), b""))
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # As PowerShell saves output.
        return (text.encode() for text in codecs.iterdecode(blocks, "utf-16", "replace"))
    return blocks


@cache
def _landmarks() -> PatternSet:
    """The patterns for cleaned lines, loosened to match raw ones, which have prefixes and carriage returns."""
    loose = (re.sub(r"(?<![\[\\])\^", r"(?:^|[ \\t\\r:])", p) for p in (*strong_patterns(), *MARKER_PATTERNS))
    return PatternSet(re.sub(r"(?<!\\)\$(?!\])", r"[ \\r]*$", pattern) for pattern in loose)


def _rules_in(data: bytes, own: OwnRules | None) -> list[int]:
    return [*_landmarks().matches(data), *(~index for index in (own.matches(data) if own else ()))]


def telling_lines(stream: BinaryIO, own: OwnRules | None) -> list[Line]:
    tail: deque[Piece] = deque()
    size = count = 0
    before = b""
    firsts: dict[int, list[Piece]] = defaultdict(list)
    lasts: dict[int, deque[Piece]] = defaultdict(lambda: deque(maxlen=PLACES_PER_RULE))
    for piece in pieces(stream):
        tail.append(piece)
        size += len(piece.data) + 100
        count += piece.newlines
        while len(tail) > 2 and (size > TAIL_BYTES or count > TAIL_LINES):
            old = tail.popleft()
            size -= len(old.data) + 100
            count -= old.newlines
            old.before, old.after, before = before, tail[0].data, old.data
            for rule in _rules_in(old.data, own):
                (firsts if len(firsts[rule]) < PLACES_PER_RULE else lasts)[rule].append(old)

    wanted: dict[int, tuple[Piece, set[int]]] = {}
    for rule, places in chain(firsts.items(), lasts.items()):
        for piece in places:
            wanted.setdefault(id(piece), (piece, set()))[1].add(rule)
    kept: dict[int, bytes] = {}
    for piece, rules in wanted.values():
        kept.update(_surroundings(piece, rules, own))
    end = [entry for piece in tail for entry in _numbered(piece.data, piece.first_line)]
    middle = sorted(entry for entry in kept.items() if entry[0] <= end[0][0] and entry != end[0])
    return [line for number, raw in middle + end for line in clean(number, raw)]


def _numbered(data: bytes, first: int) -> list[tuple[int, bytes]]:
    return list(enumerate(data.removesuffix(b"\n").split(b"\n"), first))


def _surroundings(piece: Piece, rules: set[int], own: OwnRules | None) -> Iterator[tuple[int, bytes]]:
    inside = _numbered(piece.data, piece.first_line)
    matches = defaultdict(list)
    for number, raw in inside:
        for rule in rules.intersection(_rules_in(raw, own) if raw else ()):
            matches[rule].append(number)
    lines = dict(
        _numbered(piece.before, piece.first_line - piece.before.count(b"\n"))
        + _numbered(piece.after, piece.first_line + piece.newlines)
        + inside
    )
    for centre in {number for numbers in matches.values() for number in (numbers[0], numbers[-1])}:
        for number in range(centre - CONTEXT_LINES, centre + CONTEXT_LINES + 1):
            if number in lines:
                yield number, lines[number]
