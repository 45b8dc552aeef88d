"""The verbs that call the API, and the one that makes its tokens."""

import json
import os
import pty
import subprocess
import sys
import tomllib

import pytest
import yaml

from greenlane.cli import main
from greenlane.store import tables as t
from support.fake_github import FakeGitHub
from support.parts import ROOT, free_port
from support.stack import Gate, Stack
from web import scene

COMMAND = [sys.executable, "-m", "greenlane"]


@pytest.fixture
def greenlane(monkeypatch, capfd):
    """Runs the command in this process. Gives its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["greenlane", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capfd.readouterr()

    return run


def test_the_command_the_package_and_the_chart_have_one_version(greenlane):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert greenlane("--version") == (0, f"greenlane {version}\n", "")
    assert yaml.safe_load((ROOT / "docker/chart/Chart.yaml").read_text())["appVersion"] == version


def test_runs_are_listed_and_a_log_is_printed(local, greenlane, monkeypatch):
    monkeypatch.setenv("GREENLANE_URL", local.url)
    monkeypatch.setattr("greenlane.cli.client.PAGE_SIZE", 2)
    _, table, _ = greenlane("runs", "--pr", 2401, "--state", "Failed")
    assert [line.split()[1:3] for line in table.splitlines()[1:]] == [["failed", "acme/attention#2401"]] * 2
    _, lines, _ = greenlane("runs", "--json", "--limit", 5)
    assert len({json.loads(line)["id"] for line in lines.splitlines()}) == 5
    status, log, said = greenlane("log", local.failed_run)
    assert (status, said) == (0, "Job H100-FA-3.0.0b1-fp8:\n") and scene.ERROR in log
    assert greenlane("log", local.failed_run, "--follow")[0] == 1
    assert greenlane("cancel", local.failed_run)[:2] == (0, "It had already ended.\n")


def test_mistakes_are_explained(local, greenlane):
    for arguments, says in {
        ("log", local.failed_run, "Biuld", "--url", local.url): "Did you mean `Build`?",
        ("log", local.large_run, "docs", "--url", local.url): "Docs has not started. Waits for",
        ("rerun", 999_999, "--url", local.url): "no such run",
        ("runs", "--state", "green", "--url", local.url): "'passed'",
        ("runs", "--url", "localhost"): "begins with https://",
        ("runs", "--url", f"http://127.0.0.1:{free_port()}"): "did not answer",
    }.items():
        status, _, errors = greenlane(*arguments)
        assert status == 2 and says in errors


def test_a_terminal_gets_a_logs_colours_and_none_of_its_other_controls(local):
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, "log", str(local.strange_run), "--url", local.url], stdout=theirs, check=True)
    shown = os.read(ours, 10_000)
    os.close(ours), os.close(theirs)
    assert b"\x1b[31m" + scene.MARKUP.encode() + b"link" in shown and b"\x1b]" not in shown


def test_with_a_token_a_private_job_is_followed_rerun_and_cancelled(tmp_path, greenlane, monkeypatch):
    gate = Gate(tmp_path / "gate")
    pipeline = {"version": 1, "jobs": {"unit": {"run": f"echo before; {gate.step}; echo after"}}}
    with (
        FakeGitHub() as forge,
        Stack(tmp_path, forge, {".greenlane.yml": json.dumps(pipeline)}, private=True) as ci,
    ):
        monkeypatch.setenv("GREENLANE_URL", ci.url)
        monkeypatch.setenv("GREENLANE_GITHUB", json.dumps(ci.config["github"]))
        home = ["--home", ci.config["home"]]
        pr = ci.repo.open_pull({"a": "b"})
        gate.hold("unit")
        [run] = ci.start(pr, "/bot run")
        assert "set GREENLANE_API_TOKEN" in greenlane("log", run)[2]

        monkeypatch.setenv(
            "GREENLANE_API_TOKEN", greenlane("tokens", "create", "maintainer", "--may-act", *home)[1]
        )
        with subprocess.Popen(
            [*COMMAND, "log", str(run), "unit", "-f"], stdout=subprocess.PIPE, text=True
        ) as follower:
            assert "before\n" in follower.stdout
            gate.release("unit")
            assert list(follower.stdout).count("after\n") == 1
        assert follower.returncode == 0

        for arguments in (["unit"], ["--all"]):
            gate.hold("unit")
            status, said, _ = greenlane("rerun", run, *arguments)
            again = int(said.rpartition("/")[2])
            gate.reached("unit")
            assert status == greenlane("cancel", again)[0] == 0
            assert ci.rows(t.Run, t.Run.id == again)[0].state == "aborted"
        assert "cancelled by maintainer" in ci.report(pr, again).lower()

        pr.push({"a": "c"})
        assert greenlane("rerun", run)[0] == 2

        [listed] = map(json.loads, greenlane("tokens", "list", "--json", *home)[1].splitlines())
        greenlane("tokens", "revoke", listed["id"], *home)
        assert "revoked" in greenlane("runs")[2]
