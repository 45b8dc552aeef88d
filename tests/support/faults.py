"""Projects whose tests go wrong on cue, and a record of what ran."""

from contextlib import contextmanager

from greenlane.store.tables import Failure, Job, Run, RunJob
from support.stack import Stack, until

CONFTEST = """
import os, pathlib, pytest
NOTES = pathlib.Path({notes!r})

def pytest_runtest_setup(item):
    with open(NOTES / "ran", "a") as file:
        print(os.getpid(), item.name.removeprefix("test_"), file=file)

@pytest.fixture
def cued(request):
    '''Whether this run of the test is one that was told to fail.'''
    cue = NOTES / request.node.name
    turns = cue.read_text() if cue.exists() else ""
    cue.write_text(turns[1:])
    return turns.startswith("F")
"""


def module(**bodies):
    tests = (f"def test_{name}(cued):\n    assert not cued\n    {body}\n" for name, body in bodies.items())
    return "import os, time\nstate = set()\n" + "".join(tests)


class Project:
    def __init__(self, ci, notes):
        self.ci, self._notes = ci, notes

    def cue(self, test, turns):
        """The test's next runs: `F` fails and `.` passes."""
        (self._notes / f"test_{test}").write_text(turns)

    def ran(self):
        """The tests of each pytest process since the last call, such as `["a b", "b"]`."""
        path, processes = self._notes / "ran", {}
        for line in path.read_text().splitlines() if path.exists() else ():
            pid, name = line.split()
            processes.setdefault(pid, []).append(name)
        path.unlink(missing_ok=True)
        return [" ".join(names) for names in processes.values()]

    def ask(self, pr, text):
        """The blames by test name; the report is kept as `report`."""
        [run] = self.ci.start(pr, text)
        self.report = self.ci.report(pr, run)
        with self.ci.ctx.db.read() as db:
            jobs = [link.job_id for link in db.query(RunJob).filter_by(run_id=run, reused=False)]
        failures = self.ci.rows(Failure, Failure.job_id.in_(jobs))
        return {(each.node_id or "step").rpartition("::test_")[2]: each.blame for each in failures}

    def merge(self, files):
        """Pushes to main, and waits for its post-merge run."""
        before = len(self.ci.rows(Run, Run.trigger == "push"))
        self.ci.repo.push(files)
        until(lambda: self.ci.rows(Run, Run.trigger == "push", Run.state != "running")[before:])

    def jobs_on_base(self):
        runs = [run.id for run in self.ci.rows(Run, Run.trigger == "blame")]
        return [job.name for job in self.ci.rows(Job, Job.run_id.in_(runs))]


@contextmanager
def project(folder, forge, files, run="pytest -q", settings="", post_merge=False):
    notes = folder / "notes"
    notes.mkdir()
    defaults = {
        ".greenlane.yml": f"{settings}\njobs:\n  unit:\n    run: {run}\n",
        "conftest.py": CONFTEST.format(notes=str(notes)),
    }
    with Stack(folder, forge, defaults | files, repo={} if post_merge else {"branches": ["release"]}) as ci:
        yield Project(ci, notes)
