"""Turns raw log lines into what a person would read: no colours, redraws, timestamps or rank prefixes."""

import re
from dataclasses import dataclass

MAX_LINE = 1500

ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[@-~]|[\]_][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|[()][0-9A-Z]|[=>78M])")
ALARM = re.compile(r"(?i)error|fail|fatal|fault|killed|abort|timed? ?out|exception|out of memory|no space")

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_CLOCK = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d| UTC)?"
_PREFIX = re.compile(
    rf"""
    (?:[^\t]{{1,80}}\t[^\t]{{1,80}}\t(?=\d{{4}}-))?     # job and step, from `gh run view --log`
    (?:(?:\[{_CLOCK}\]|{_CLOCK})(?:\ \d\d[OE][ +]|\ std(?:out|err)\ [FP]\ |\ |$))*
    (?P<source>(?:
        \[(?:rank|default)\ ?\d+\]:\ ?                  # torchrun
      | \[\d+,\d+\]<std(?:out|err)>:\ ?                 # mpirun --tag-output
      | \ {{0,3}}\d{{1,4}}:(?:\ |$)                     # srun --label, ctest -V
      | \([\w.:-]+\ (?:\w+=\w+\ )?pid=\d+[^)]*\)\ ?     # Ray, vLLM
      | \#\d+\ \d+\.\d+(?:\ |$)                         # BuildKit
      | [a-z][\w.-]*[-_]\d+\ +\|\ ?                     # Compose
      | \[pod/[^\]]+\]\ ?                               # kubectl logs --prefix
      | [\w.-]*(?:node|worker|gpu|host)[\w.-]*\d:\      # pdsh, DeepSpeed
      | INTERNALERROR>\ ?
    )*)
    """,
    re.VERBOSE,
)


@dataclass(slots=True)
class Line:
    number: int
    text: str
    """Without indentation, and without pytest's `E`."""
    indent: int = 0
    source: str = ""
    """The prefix of the rank or container that wrote it."""
    raised: bool = False
    """pytest marked it as part of an exception's message."""


def clean(number: int, raw: bytes) -> list[Line]:
    """One line, or several under one number where a redraw hid something that matters."""
    if b"\x1b" in raw:
        raw = ESCAPES.sub(b"", raw)
    text = raw.decode(errors="replace").rstrip()
    if "\r" not in text:
        return [_line(number, text)]
    *hidden, shown = text.split("\r")
    kept = [part for part in hidden[:20] + hidden[20:][-20:] if ALARM.search(part) or "section_" in part]
    return [_line(number, part) for part in (*kept[-4:], shown)]


def _line(number: int, text: str) -> Line:
    if len(text) > MAX_LINE:
        text = _abridge(text)
    if not text.isprintable():
        text = _CONTROLS.sub("", text)
    prefix = _PREFIX.match(text)
    assert prefix is not None  # Every part is optional.
    text = text[prefix.end() :]
    raised = text.startswith("E   ") or text == "E"
    if raised:
        text = text[1:]
    body = text.lstrip()
    return Line(number, body.rstrip(), len(text) - len(body), prefix["source"], raised)


def _abridge(text: str) -> str:
    third = MAX_LINE // 3
    alarm = ALARM.search(text, 2 * third - 20)
    start = min(max(alarm.start() - 100, 2 * third), len(text) - third) if alarm else len(text) - third
    return f"{text[: 2 * third]} … {text[start : start + third]}"
