"""Finds the root cause of a failure."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from greenlane.analysis.finding import Finding


@dataclass(frozen=True)
class Rule:
    pattern: str
    category: str
    summary: str = ""
    advice: str = ""


@dataclass(frozen=True)
class Baseline:
    lines: frozenset[bytes]


def baseline_of(stream: BinaryIO) -> Baseline:
    return Baseline(frozenset(stream.read(2**20).split(b"\n")))


def analyse_log(stream: BinaryIO, *, baseline: Baseline | None = None, rules: Sequence[Rule] = ()) -> Finding:
    lines = [line for line in stream if re.search(b"(?i)error|fail", line)]
    return analyse_failure(lines[-1].decode(errors="replace") if lines else "", "")


def analyse_failure(message: str, details: str, *, rules: Sequence[Rule] = ()) -> Finding:
    summary = message.strip().partition("\n")[0]
    signature = hashlib.sha256(re.sub(r"\d+", "", summary).encode()).hexdigest()[:12]
    category = "assertion" if "assert" in summary.lower() else "exception"
    return Finding(category, summary, excerpt=summary, signature=signature)
