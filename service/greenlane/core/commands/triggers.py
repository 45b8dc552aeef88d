"""Tells our two triggers, and slips in typing them, from other bots' commands and from paths."""

import re
from typing import get_args

from greenlane.core.commands.command import Verb

TRIGGERS = ("/bot", "/te-ci")
VERBS: tuple[Verb, ...] = get_args(Verb)


def meant(line: str) -> str | None:
    """The trigger that the line starts with or nearly does, with the verb if that was run into it."""
    first, second, *_ = [*re.sub(r"^/ (?=\w)", "/", line[:100].lower()).split(), ""]
    name = first.lstrip("/\\")
    letters = re.sub(r"[\W_]", "", name)
    if letters == "bot" and "/" not in name:
        return "/bot"
    for verb in VERBS:
        if letters == "bot" + verb.replace("-", ""):
            return f"/bot {verb}"
    if re.match(r"bot(--|[-_:,=](?![\w-]*[./]\w))", name) or (_one_slip(name, "bot") and second in VERBS):
        return "/bot"
    if letters == "teci" or (name, second) == ("te", "ci") or _one_slip(name, "te-ci"):
        return "/te-ci"
    if re.fullmatch(r"te[-_]?ci[^/.]*", name):
        return "/te-ci"
    return None


def _one_slip(typed: str, right: str) -> bool:
    """One letter added, lost or changed, or two swapped."""
    while typed and right and typed[0] == right[0]:
        typed, right = typed[1:], right[1:]
    swapped = typed[:2][::-1] + typed[2:]
    return right in (typed[1:], swapped) or right[1:] in (typed, typed[1:])
