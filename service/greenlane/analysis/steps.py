"""Finds the step that failed the job, from the marks that CI systems leave in a log."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from greenlane.analysis.lines import Line

_START = (
    r"^(--- greenlane: |##\[group\]Run |##\[section\]Starting: |section_start:\d+:(step|build)_script"
    r'|Executing "step_script"|\[Pipeline\] (sh|bat)$|travis_time:start|The command ".*" exited with 0\.$'
    r"|~~~ Running (commands?|script))"
)
_FAILURE = (
    r"^(##\[error\](Process completed with exit code|Bash exited with code|The operation was canceled)"
    r'|(The command ".*)?" (failed and )?exited with [1-9]|ERROR: Job failed|ERROR: script returned exit code'
    r"|\S* ?Error: The command exited with status|Exited with code exit status|Build step .* marked build as failure"
    r"|No output has been received in the last|The job exceeded the maximum)"
)
_CLEAN_UP = (
    r"^(Post job cleanup\.|Running after.script|section_start:\d+:(after_script|upload_artifacts|cleanup)"
    r"|Uploading artifacts for failed job|\[Pipeline\] \{ \(Declarative: Post Actions\)"
    r"|~~~ (Running \w+ (post-command|pre-exit)|Uploading artifacts))"
)
STEP_LANDMARKS = (
    "--- greenlane: ", "##[group]Run ", "##[error]", "[Pipeline] sh", "Post job cleanup", "after_script",
    '" exited with 0', '" exited with 1', '" exited with 2', "failed and exited with", "= FAILURES =",
)  # fmt: skip
_MARKER = re.compile(f"(?P<start>{_START})|(?P<failure>{_FAILURE})|(?P<clean_up>{_CLEAN_UP})")
# What the CI system says for itself is never the explanation.
FURNITURE = re.compile(
    rf"{_START}|{_FAILURE}|{_CLEAN_UP}|travis_(time|fold):|section_(start|end):|##\[endgroup|\[Pipeline\] "
    r"|Done\. Your build exited|Your build has been stopped|Finished: FAILURE|Cleaning up "
)

COMMAND = re.compile(r"(\$|\++) [a-z./]|##\[group\]Run |--- greenlane: ")
_STATIC_CHECK = re.compile(
    r"(?i)lint|\b(ruff|black|isort|flake8|mypy|pyright|pre-commit|prettier|yapf|codespell|shellcheck|spdx)\b"
    r"|clang-(format|tidy)|fmt\b|licen[cs]e|copyright|check.(format|style|header)"
)


@dataclass(frozen=True)
class Step:
    """Positions in the list of lines; `end` is one past the last."""

    start: int
    end: int


def failed_steps(lines: Sequence[Line]) -> list[Step]:
    """Some systems go on after a failed step, so there may be several. With no marks, it is the whole log."""
    steps: list[Step] = []
    start, clean_up = 0, None
    ours = False
    for index, line in enumerate(lines):
        if line.text.startswith('The command "') and not line.text.endswith("."):
            clean_up = index  # Travis repeats a command of several lines before it gives the outcome.
        elif line.text.endswith('" exited with 0.') and not ours:
            start, clean_up = index, None
        marker = _MARKER.match(line.text)
        if not marker:
            continue
        if line.text.startswith("--- greenlane: "):
            steps, start, clean_up, ours = [], index, None, True
        elif ours:
            continue  # A job may print another system's log.
        elif marker["failure"]:
            steps.append(Step(start, index + 1 if clean_up is None else clean_up))
            start, clean_up = index + 1, None
        elif clean_up is None and marker["clean_up"]:
            clean_up = index
        elif clean_up is None:
            start = index
    return steps or [Step(start, len(lines) if clean_up is None else clean_up)]


def ran_a_static_check(lines: Sequence[Line], index: int) -> bool:
    """Projects write their own checks, in their own words, but the command tends to give them away."""
    command = next((line.text for line in reversed(lines[:index]) if COMMAND.match(line.text)), "")
    return _STATIC_CHECK.search(command) is not None and " install " not in command
