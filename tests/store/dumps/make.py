"""Keeps a backup of real rows at the present schema: `python tests/store/dumps/make.py`.

Run it when a release adds a migration. The older dumps stay as they are, since they stand for users'
databases.
"""

import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from greenlane.store import schema
from greenlane.store.backup import back_up
from support.fake_github import FakeGitHub
from support.stack import Stack

PIPELINE = """\
version: 1
jobs:
  Build: {run: echo built | tee wheel, outputs: [wheel]}
  Test:
    needs: [Build]
    gpus: {type: H100}
    run: pytest -q --no-header --tb=short -p no:cacheprovider
  Later: {when: manual, gpus: {type: B200}, run: "true"}
"""
TESTS = "def test_passes():\n    pass\n\n\ndef test_sum():\n    assert 1 + 1 == {}\n"


def main():
    files = {".greenlane.yml": PIPELINE, "test_it.py": TESTS.format(2)}
    with (
        tempfile.TemporaryDirectory() as folder,
        FakeGitHub() as forge,
        Stack(folder, forge, files, worker={"gpus": "H100:1"}) as ci,
    ):
        ci.ask(ci.repo.open_pull({"test_it.py": TESTS.format(3)}), "/bot run")
        pr = ci.repo.open_pull({"README": "Read me."})
        ci.ask(pr, "/bot run")
        ci.stop_worker()
        ci.start(pr, "/bot run --stage-list Later")  # It is still queued when the backup is made.
        dump = Path(__file__).with_name(schema.revision(ci.ctx.db))
        shutil.rmtree(dump, ignore_errors=True)
        back_up(ci.ctx.db, ci.ctx.files, dump)


if __name__ == "__main__":
    main()
