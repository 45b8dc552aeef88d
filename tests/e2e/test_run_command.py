"""`greenlane run`, as a process."""

import json
import signal
import subprocess

import psutil

from support.stack import Checkout, until


def test_partial_runs_add_up_between_calls(tmp_path):
    jobs = "  A: {run: 'true'}\n  B: {gpus: {optional: true}, run: 'test \"$MINE\" = yes'}\n"
    checkout = Checkout(tmp_path, {".greenlane.yml": f"version: 1\njobs:\n{jobs}"})
    checkout.branch("change").commit({"op.py": ""})

    first = checkout.run("/bot run --stage-list A")
    assert (first["exit"], first["state"], first["status"]) == (0, "passed", "pending")

    second = checkout.run("/bot run", "--gpus", "none", env={"MINE": "yes"})
    assert (second["exit"], second["status"], second["failures"]) == (0, "success", [])
    assert [(job["name"], job["reused"]) for job in second["jobs"]] == [("A", True), ("B", False)]
    assert "on the CPU" in second["report"]


def test_mistakes_exit_2_and_a_job_that_cannot_run_here_exits_1(tmp_path):
    checkout = Checkout(
        tmp_path, {".greenlane.yml": "version: 1\njobs:\n  A: {gpus: {count: 8}, run: 'true'}\n"}
    )

    for comment, flags, said in [
        ("/bot rnu", [], "`run`"),
        ("Looks good", [], "holds no command"),
        ("/bot run", ["--base", "mian"], "`main`"),
    ]:
        result = checkout.run(comment, *flags)
        assert (result["exit"], result["state"]) == (2, "error")
        assert said in result["report"]

    result = checkout.run("/bot run", "--gpus", "H100:1")
    assert (result["exit"], result["state"]) == (1, "error")


def test_an_interrupt_aborts_the_run_and_ends_its_processes(tmp_path, gate):
    checkout = Checkout(tmp_path, {".greenlane.yml": f"version: 1\njobs:\n  A: {{run: '{gate.step}'}}\n"})
    gate.hold("A")
    with subprocess.Popen(checkout.command("/bot run", "--json"), stdout=subprocess.PIPE) as process:
        job = gate.reached("A")
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)

    assert (process.returncode, json.loads(output)["state"]) == (1, "aborted")
    until(lambda: not psutil.pid_exists(job))
