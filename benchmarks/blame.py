"""Is blame right, over pull requests with planted faults?

    python benchmarks/blame.py [--pulls 100] [--seed 1] [--kind race]

Each goes through the real service and worker. The seed fixes the projects, but races and flakes are truly
random. A race that never failed cannot be found by any CI, so those are counted apart.
"""

import argparse
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

from local_project import LocalProject, service
from planted_faults import KINDS, Case

from greenlane.ops.context import Context

TARGET = 0.95


@dataclass(frozen=True)
class Trial:
    kind: str
    race_never_showed: bool
    is_regression: bool
    ended_green: bool
    called_flaky: bool
    mistakes: list[str]


def try_pull(ctx: Context, folder: Path, kind: str, seed: int) -> Trial:
    notes = folder / f"notes-{seed}"
    notes.mkdir()
    case = Case(kind, seed, notes)
    project = LocalProject(ctx, folder / f"project-{seed}", case.files(case.base))
    if case.has_history:
        project.open_pull("earlier", {})
        project.run("/bot run")
        if "flaky" in case.blames.values():
            (notes / "flake").unlink()  # So that it shows itself again.
    project.open_pull("change", case.files(case.base, case.pull))
    result = project.run("/bot run")
    hidden = {case.id(race) for race in case.races if not (notes / race).exists()}
    wanted = {test: blame for test, blame in case.blames.items() if test not in hidden}
    found = {row["test"]: row for row in result["failures"]}
    mistakes = [
        f"{test}: wanted {wanted.get(test)}, got " + (f"{row['blame']} ({row['why']})" if row else "nothing")
        for test in dict.fromkeys([*wanted, *found])
        if (row := found.get(test, {})).get("blame") != wanted.get(test)
    ]
    green = result["status"] == "success"
    if not mistakes and green == bool({"this-pr", "base"} & set(wanted.values())):
        mistakes.append(f"the status is {result['status']}")
    regressions = [test for test, blame in wanted.items() if blame == "this-pr"]
    called_flaky = any(found.get(test, {}).get("blame") == "flaky" for test in regressions)
    print(f"{seed} {kind}: {'; '.join(mistakes[:3]) or 'right'}", file=sys.stderr, flush=True)
    return Trial(kind, bool(hidden), bool(regressions), green, called_flaky, mistakes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pulls", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kind", choices=KINDS, action="append", help="Only this kind of fault.")
    parser.add_argument("--at-once", type=int, default=2)
    arguments = parser.parse_args()
    kinds = arguments.kind or list(KINDS)
    seeds = [arguments.seed * 10_000 + number for number in range(arguments.pulls)]
    with (
        tempfile.TemporaryDirectory() as folder,
        service(Path(folder, "home"), arguments.at_once) as ctx,
        ThreadPoolExecutor(arguments.at_once) as pool,
    ):
        every = list(pool.map(partial(try_pull, ctx, Path(folder)), cycle(kinds), seeds))

    trials = [trial for trial in every if not trial.race_never_showed]
    tried, right = Counter(t.kind for t in trials), Counter(t.kind for t in trials if not t.mistakes)
    for kind in kinds:
        print(f"{kind:<40}{right[kind]:>3} of {tried[kind]}")
    regressions = [trial for trial in trials if trial.is_regression]
    green, flaky = sum(t.ended_green for t in regressions), sum(t.called_flaky for t in regressions)
    share = right.total() / max(len(trials), 1)
    print(f"\npull requests:                          {len(every)}")
    print(f"whose race never showed itself:         {len(every) - len(trials)} (left out below)")
    print(
        f"with every blame right:                 {right.total()} of {len(trials)}, {share:.1%} (target 95%)"
    )
    print(f"regressions that ended green:           {green} of {len(regressions)} (target 0)")
    print(f"regressions called flaky:               {flaky} of {len(regressions)} (target 0)")
    return 0 if share >= TARGET and not green and not flaky else 1


if __name__ == "__main__":
    sys.exit(main())
