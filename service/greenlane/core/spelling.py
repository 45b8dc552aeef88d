"""The nearest right word, for messages about a wrong one."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {each.casefold(): each for each in known}
    matches = get_close_matches(word.casefold()[:200], by_folded, n=1, cutoff=0.5)
    return by_folded[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append, with its leading space, or nothing."""
    match = nearest(word, known)
    return f" Did you mean `{match}`?" if match else ""
