"""Reads PyTorch's out-of-memory message, which says whether the test or a neighbour filled the card."""

import re
from dataclasses import dataclass

_SIZE = r"(\d+(?:\.\d+)? (?:[KMGT]iB|bytes))"
_GIB = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1, "TiB": 2**10}
_ASKED = re.compile(rf"Tried to allocate (?:more than )?{_SIZE}")
_CARD = re.compile(rf"total capaci?ty of {_SIZE} of which {_SIZE} is free")
_PROCESS = re.compile(rf"Process \d+ has {_SIZE} memory in use")
_OWN = re.compile(rf"this process has {_SIZE} memory in use")
_ALLOCATED = re.compile(
    rf"{_SIZE} is allocated by PyTorch, .*?{_SIZE} is reserved by PyTorch but unallocated"
)
CONTEXT_GIB = 1.5
"""What a CUDA context and its libraries take, besides tensors."""


@dataclass(frozen=True)
class Shortage:
    kind: str
    summary: str
    advice: str = ""
    machine: bool = False


def _gib(size: str) -> float:
    number, unit = size.split()
    return float(number) * _GIB[unit]


def shortage_of(message: str) -> Shortage | None:
    asked, card = _ASKED.search(message), _CARD.search(message)
    if not asked or not card:
        return None
    wanted, total, free = _gib(asked[1]), _gib(card[1]), _gib(card[2])
    summary = (
        f"Out of GPU memory: asked for {wanted:.3g} GiB"
        if wanted < 1000
        else f"Out of GPU memory: asked for {wanted:,.0f} GiB"
    )
    if wanted > total:
        advice = "No retry can pass: one allocation is larger than the card. Check its shape."
        return Shortage("too large", f"{summary} of a {total:.0f} GiB card", advice)
    stated, tensors = _OWN.search(message), _ALLOCATED.search(message)
    spare = _gib(tensors[2]) if tensors else 0.0
    # In a container PyTorch does not know its own process id, and lists itself among the others.
    own = _gib(stated[1]) if stated else _gib(tensors[1]) + spare + CONTEXT_GIB if tensors else total
    others = total - free - own
    if others > total / 4 and wanted + own <= total * 0.95:
        holder = "another process" if len(_PROCESS.findall(message)) == 1 else "other processes"
        advice = "It would fit on an idle card. Unless the job started what holds the memory, the machine is at fault."
        return Shortage(
            "crowded", f"{summary} while {holder} held {others:.0f} of {total:.0f} GiB", advice, True
        )
    summary = f"{summary} with {free:.3g} of {total:.0f} GiB free"
    if spare > max(wanted, total / 20):
        advice = f"{spare:.3g} GiB is reserved but in pieces. Try `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        return Shortage("full", summary, advice)
    return Shortage("full", summary)
