"""The ways in which the fake misbehaves: on request, or at seeded random rates."""

import random
import threading
import time
from collections import Counter
from dataclasses import dataclass


@dataclass
class _Planned:
    kind: str
    times: int
    match: str
    detail: object


class Faults:
    """`match` is a part of "METHOD /path" for a request, or of the event's name for a delivery."""

    def __init__(self):
        self._lock = threading.Lock()
        self.happened = Counter()
        self.calm()

    def calm(self):
        with self._lock:
            self._planned, self._rates = [], {}
            self.limited_until, self.secondary = 0, False

    def fail(self, times=1, status=502, match=""):
        self._plan("error", times, match, status)

    def rate_limit(self, seconds=1, secondary=False):
        """Every API request is refused for that long."""
        self.limited_until, self.secondary = time.time() + seconds, secondary

    def lose_answer(self, times=1, match="/comments", after=0.05):
        """A write takes effect, and `after` seconds later the connection closes with no answer."""
        self._plan("lost_answer", times, match, after)

    def drop(self, times=1, match=""):
        self._plan("drop", times, match, True)

    def repeat(self, times=1, match=""):
        self._plan("repeat", times, match, True)

    def reorder(self, times=1, match=""):
        """The delivery comes after the next one, or a second late if there is none."""
        self._plan("reorder", times, match, True)

    def randomly(self, seed, *, error=0, rate_limit=0, lost_answer=0, drop=0, repeat=0, reorder=0):
        """Each is the chance per request or delivery, until `calm`."""
        rates = {"error": error, "rate_limit": rate_limit, "lost_answer": lost_answer}
        rates |= {"drop": drop, "repeat": repeat, "reorder": reorder}
        with self._lock:
            self._rates = {kind: (rate, random.Random(f"{seed} {kind}")) for kind, rate in rates.items()}

    def strikes(self, kind, subject):
        """The fault's detail if it happens now, else None."""
        with self._lock:
            for planned in self._planned:
                if planned.kind == kind and planned.times > 0 and planned.match in subject:
                    planned.times -= 1
                    self.happened[kind] += 1
                    return planned.detail
            rate, dice = self._rates.get(kind, (0, None))
            if rate and dice.random() < rate:
                self.happened[kind] += 1
                return {"error": 502, "lost_answer": 0.05}.get(kind, True)
            return None

    def _plan(self, *fault):
        with self._lock:
            self._planned.append(_Planned(*fault))
