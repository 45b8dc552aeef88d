"""Whose fault a failure is, settled by experiment.

An investigation is a generator: it yields a `Trial` and is sent what was `Observed`. Nothing of it is kept between
rounds: `advance` plays it again over the stored ones.

    facts        the values that are stored
    lab          one attempt's record and budget, and how to ask for a round
    investigate  the job from its first step to its last
    examine      the experiments on one step's failures, in the same workspace
    base         the experiments on the base commit, and what they answer
    verdict      the blame table
    rerun        what a rerun may leave out
"""

from collections.abc import Sequence

from greenlane.core.blame.base import probe
from greenlane.core.blame.facts import Brief, Observed, Outcome, Trial
from greenlane.core.blame.investigate import hunt, investigate
from greenlane.core.blame.lab import Lab

__all__ = ["Brief", "Observed", "Outcome", "Trial", "advance"]


def advance(brief: Brief, history: Sequence[Observed]) -> Trial | Outcome:
    """The round to run after these, or the attempt's outcome."""
    lab = Lab(brief)
    if brief.options.probe:
        script = probe(lab, brief.options.probe)
    else:
        script = hunt(lab) if brief.options.only else investigate(lab)
    try:
        trial = next(script)
        for observed in history:
            trial = script.send(observed)
    except StopIteration as end:
        return lab.outcome(complete=end.value)
    return trial
