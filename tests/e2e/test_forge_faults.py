"""A forge that loses, repeats and refuses things still gets one run and one report for each command."""

import time
from collections import Counter

from greenlane.store.tables import Delivery, Run
from support.fake_github import FakeGitHub
from support.stack import Stack, until

PASSING = {".greenlane.yml": "jobs:\n  Unit:\n    run: 'true'\n"}


def markers(ci, pr):
    return [body.rpartition("<!-- greenlane ")[2].removesuffix(" -->") for body in ci.said(pr)]


def test_a_comment_made_while_the_service_was_down_is_found_and_an_edited_one_is_not(tmp_path, forge):
    with Stack(tmp_path, forge, PASSING) as ci:
        pr = ci.repo.open_pull({"op.py": "1"})
        ci.stop_service()
        edited = pr.comment("Looks good", by="admin")
        command = pr.comment("/bot run")
        time.sleep(1)  # A forge's times are whole seconds, and only they show an edit.
        pr.edit_comment(edited, "/bot skip --comment 'Not what was written'", by="admin")
        ci.start_service()
        ci.report(pr, until(lambda: ci.rows(Run))[0].id)
        assert (markers(ci, pr), pr.reactions(command)) == (["run:1", "run:1:report"], ["eyes"])


def test_lost_answers_server_errors_and_a_rate_limit(tmp_path, github):
    with Stack(tmp_path, github, PASSING) as ci:
        pr = ci.repo.open_pull({"op.py": "1"})
        github.hooks.flush()
        github.faults.repeat(match="issue_comment")
        github.faults.fail(2, match="/permission")
        github.faults.lose_answer(2, match=f"/issues/{pr.number}/comments")
        github.faults.lose_answer(match="/check-runs")
        assert "passed" in ci.ask(pr, "/bot run")
        assert github.faults.happened == {"repeat": 1, "error": 2, "lost_answer": 3}
        assert markers(ci, pr) == ["run:1", "run:1:report"]
        assert [run["conclusion"] for run in pr.checks()] == ["success"]

        github.faults.rate_limit(2, secondary=True)
        assert "Nothing is running" in ci.ask(pr, "/bot kill")
        assert github.faults.happened["refused_while_limited"] <= 2  # One may be on its way beside the first.


def test_a_bad_day_with_a_token(tmp_path):
    with FakeGitHub(auth="token") as github, Stack(tmp_path, github, PASSING, catch_up_seconds=0.5) as ci:
        github.faults.randomly(7, error=0.1, lost_answer=0.15, drop=0.3, repeat=0.3, reorder=0.3)
        pulls = [ci.repo.open_pull({"op.py": str(number)}) for number in range(4)]
        for pr in pulls:
            pr.comment("/bot run")
        until(lambda: len(ci.rows(Run, Run.published)) == len(pulls), lambda: [ci.said(pr) for pr in pulls])
        github.hooks.flush()
        until(lambda: not ci.rows(Delivery, ~Delivery.done))
        assert set(github.faults.happened) == {"error", "lost_answer", "drop", "repeat", "reorder"}
        assert Counter(run.state for run in ci.rows(Run)) == {"passed": len(pulls)}
        assert [(len(markers(ci, pr)), ci.status(pr)) for pr in pulls] == [(2, "success")] * len(pulls)
