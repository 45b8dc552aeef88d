"""Small projects, each with a pull request whose fault is known. For blame.py."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

OPS = """\
import ctypes, os, random, time
state = {{}}

def happens(name, chance, surely_at_first=False):
    '''Truly random, and written down so that the trial knows whether it ever happened.'''
    path = os.path.join({notes!r}, name)
    if (surely_at_first and not os.path.exists(path)) or random.SystemRandom().random() < chance:
        open(path, "a").close()
        return True
    return False

def device():
    if state.get("dead"):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
"""
PLAIN = ["pytest -q", "PYTHONPATH=. python -m pytest tests"]
SCRIPTS = [
    *PLAIN,
    "pytest -x",
    "set -e; pytest tests/test_a.py; pytest tests/test_b.py",
    "s=0; for f in a b; do pytest tests/test_$f.py --junitxml=$GREENLANE_REPORTS/$f.xml || s=1; done; exit $s",
]
TIMED_OUT = "raise ConnectionError('the peer was not ready')"


@dataclass
class Commit:
    bodies: dict[str, str] = field(default_factory=dict)
    """A line for the function that a test calls, by the test's name."""
    marks: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


class Case:
    """`before`, `victim` and `after` are three tests of one file, in the order that they run."""

    def __init__(self, kind: str, seed: int, notes: Path) -> None:
        self.kind, self.notes = kind, notes
        self.draw = random.Random(seed)
        self.names = {file: [f"{file}{n}" for n in range(self.draw.randint(5, 9))] for file in "ab"}
        self.file = self.draw.choice("ab")
        self.before, self.victim, self.after = sorted(self.draw.sample(self.names[self.file], 3))
        self.script = self.draw.choice(SCRIPTS)
        self.base, self.pull = Commit(), Commit()
        self.blames: dict[str | None, str] = {}
        """By node id; None is the step."""
        self.races: set[str] = set()
        """These fail only by chance."""
        self.has_history = False
        """Another pull request is run first."""
        KINDS[kind](self)

    def id(self, name: str) -> str:
        return f"tests/test_{name[0]}.py::test_{name}"

    def plant(self, commit: Commit, name: str, body: str, blame: str | None = None) -> None:
        commit.bodies[name] = body
        if blame:
            self.blames[self.id(name)] = blame

    def files(self, *commits: Commit) -> dict[str, str]:
        bodies = {name: body for commit in commits for name, body in commit.bodies.items()}
        marks = {name: mark for commit in commits for name, mark in commit.marks.items()}
        files = {"pytest.ini": "[pytest]\npythonpath = .\n", "ops.py": OPS.format(notes=str(self.notes))}
        for file, names in self.names.items():
            tests = "import pytest\nimport ops\n"
            for name in names:
                files["ops.py"] += (
                    f"\ndef {name}():\n    device()\n    {bodies.get(name, 'pass')}\n    return 1\n"
                )
                tests += f"\n{marks.get(name, '')}\ndef test_{name}():\n    assert ops.{name}() == 1\n"
            files[f"tests/test_{file}.py"] = tests
        files["ci.sh"] = self.script + "\n"
        steps = "[{run: '! grep -n FIXME ops.py'}, {run: bash ci.sh}]"
        files[".greenlane.yml"] = f"jobs:\n  unit:\n    test_timeout: 5s\n    steps: {steps}\n"
        return files | {name: text for commit in commits for name, text in commit.files.items()}


KINDS: dict[str, Callable[[Case], None]] = {}


def kind(plant: Callable[[Case], None]) -> Callable[[Case], None]:
    KINDS[plant.__name__.replace("_", " ")] = plant
    return plant


@kind
def wrong_result(case: Case) -> None:
    case.plant(case.pull, case.victim, "return 2", "this-pr")


@kind
def three_faults(case: Case) -> None:
    case.script = case.draw.choice(PLAIN)
    for name, body in ((case.before, "return 2"), (case.victim, "{}['scale']"), (case.after, "1 / 0")):
        case.plant(case.pull, name, body, "this-pr")


@kind
def hundreds_broken(case: Case) -> None:
    case.script = case.draw.choice(PLAIN)
    cases = (
        f"import pytest, ops\n@pytest.mark.parametrize('n', range(300))\ndef test_n(n): ops.{case.victim}()\n"
    )
    case.base.files["tests/test_many.py"] = cases
    case.plant(case.pull, case.victim, "raise TypeError('unexpected keyword')", "this-pr")
    case.blames |= {f"tests/test_many.py::test_n[{n}]": "this-pr" for n in range(300)}


@kind
def skip_removed(case: Case) -> None:
    case.plant(case.base, case.victim, "return 2", "this-pr")
    case.base.marks[case.victim], case.pull.marks[case.victim] = "@pytest.mark.skip", ""


@kind
def import_error(case: Case) -> None:
    case.pull.files[f"tests/test_{case.file}.py"] = "from ops import renamed\n"
    case.blames[f"tests/test_{case.file}.py"] = "this-pr"


@kind
def script_fails(case: Case) -> None:
    case.plant(case.pull, case.victim, "pass  # FIXME")
    case.blames[None] = "this-pr"


@kind
def segfault(case: Case) -> None:
    case.plant(case.pull, case.victim, "ctypes.string_at(0)", "this-pr")


@kind
def hang(case: Case) -> None:
    case.plant(case.pull, case.victim, "time.sleep(600)", "this-pr")


@kind
def poisoned_process(case: Case) -> None:
    case.script = case.draw.choice(PLAIN)
    case.plant(case.pull, case.victim, "state['dead'] = True; device()", "this-pr")
    later = [name for names in case.names.values() for name in names if name > case.victim]
    case.blames |= {case.id(name): "follow-on" for name in later}


@kind
def order_dependence(case: Case) -> None:
    case.plant(case.base, case.victim, "if state.get('fp8'): return 2", "this-pr")
    case.plant(case.pull, case.before, "state['fp8'] = True")


@kind
def order_after_xfail(case: Case) -> None:
    order_dependence(case)
    case.plant(case.pull, case.before, "state['fp8'] = True; return 2")
    case.pull.marks[case.before] = "@pytest.mark.xfail"


@kind
def state_set_on_import(case: Case) -> None:
    case.script = case.draw.choice(PLAIN)
    case.plant(case.base, case.victim, "if state.get('fp8'): return 2", "this-pr")
    case.pull.files["tests/test_z.py"] = "import ops\nops.state['fp8'] = True\ndef test_z(): pass\n"


@kind
def race(case: Case) -> None:
    case.plant(case.pull, case.victim, f"if happens('{case.victim}', 0.5): return 2", "this-pr")
    case.races.add(case.victim)


@kind
def race_that_crashes(case: Case) -> None:
    case.plant(case.pull, case.victim, f"if happens('{case.victim}', 0.5): os.abort()", "this-pr")
    case.races.add(case.victim)


@kind
def broken_base(case: Case) -> None:
    case.plant(case.base, case.victim, "return 2", "base")


@kind
def order_on_base(case: Case) -> None:
    case.plant(case.base, case.victim, "if state.get('fp8'): return 2", "base")
    case.plant(case.base, case.before, "state['fp8'] = True")


@kind
def broken_base_and_fault(case: Case) -> None:
    case.script = case.draw.choice(PLAIN)
    case.plant(case.base, case.before, "1 / 0", "base")
    wrong_result(case)


@kind
def rare_flake(case: Case) -> None:
    case.plant(case.base, case.before, f"if happens('flake', 0, True): {TIMED_OUT}", "flaky")


@kind
def frequent_flake(case: Case) -> None:
    case.plant(case.base, case.before, f"if happens('flake', 0.3, True): {TIMED_OUT}", "flaky")


@kind
def known_flake(case: Case) -> None:
    rare_flake(case)
    case.has_history = True


@kind
def flake_and_fault(case: Case) -> None:
    known_flake(case)
    wrong_result(case)


@kind
def flake_and_race(case: Case) -> None:
    case.script = case.draw.choice(PLAIN)
    case.plant(case.base, case.before, f"if happens('flake', 0.3, True): {TIMED_OUT}", "flaky")
    race(case)


@kind
def known_flake_made_to_depend_on_order(case: Case) -> None:
    flake = f"if happens('flake', 0, True): {TIMED_OUT}"
    case.plant(case.base, case.victim, flake)
    case.plant(case.pull, case.victim, "if state.get('fp8'): return 2", "this-pr")
    case.plant(case.pull, case.before, "state['fp8'] = True")
    case.has_history = True


@kind
def machine_fault(case: Case) -> None:
    fault = "raise RuntimeError('CUDA error: uncorrectable ECC error encountered')"
    case.plant(case.base, case.victim, f"if happens('ecc', 0, True): {fault}", "machine")


@kind
def no_fault(case: Case) -> None:
    case.plant(case.pull, case.victim, "state['unused'] = True")
