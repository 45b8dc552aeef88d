"""Whole logs: the root cause among noise, in the forms that real logs take."""

import io
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greenlane.analysis import CATEGORIES, analyse_failure, analyse_log, baseline_of
from greenlane.analysis.rules import causes

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


def read(log, **options):
    return analyse_log(io.BytesIO(log.encode() if isinstance(log, str) else log), **options)


def verdict(*lines):
    finding = read("\n".join(lines))
    return finding.category, finding.evidence[0]


def test_the_rank_that_failed_first_is_the_cause_and_not_its_peers():
    finding = read(
        "[rank1]: Traceback (most recent call last):\n"
        '[rank1]:   File "train.py", line 7, in step\n'
        "[rank0]: step 12\n"
        '[rank1]:     mask = batch["mask"] or fail("No space left on device")\n'
        "[rank1]: KeyError: 'mask'\n"
        "[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer\n"
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n"
    )
    assert (finding.category, finding.summary) == ("exception", "KeyError: 'mask'")
    assert (finding.evidence[0], finding.location) == (5, ("train.py", 7))


@pytest.mark.parametrize(
    "noise",
    [
        ["curl: (56) Connection reset", "Will retry in 1 seconds."],
        ["tests/test_a.py::test_b[CUDA out of memory] PASSED"],
        ["UserWarning: No module named 'apex'"],
        ["+ grep 'Segmentation fault' old.log"],
        ["ERROR: No matching distribution found for apex", "Successfully installed torch-2.11"],
        ["--- greenlane: step 1", OOM, "--- greenlane: step 2"],
        ["@@ -1 +1 @@", "-print('No space left on device')", "done"],
        [
            "Exception ignored in: <f>",
            "Traceback (most recent call last):",
            '  File "a", line 1',
            "OSError: x",
        ],
    ],
)
def test_what_did_not_fail_the_job_is_not_the_cause(noise):
    assert verdict(*noise, "working", "ValueError: bad shape") == ("exception", len(noise) + 2)


def test_errors_in_the_clean_up_are_not_the_cause():
    late = "curl: (7) Failed to connect"
    assert verdict("ValueError: x", "##[error]Process completed with exit code 1.", late) == ("exception", 1)
    assert verdict("ValueError: x", "Running after_script", late, "ERROR: Job failed") == ("exception", 1)
    assert verdict("ValueError: x", "+ upload logs", late) == ("exception", 1)


def test_a_log_with_no_known_error_gives_its_last_words():
    log = [
        "generating",
        "docs/api.md is stale",
        "make: *** [docs] Error 1",
        "greenlane: the step exited with 2",
    ]
    assert verdict(*log) == ("unknown", 2)
    assert read("").evidence == ()


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("KeyError", "\x1b[1;31mKeyError\x1b[0m").encode(),
        lambda text: text.replace("\n", "\n2026-01-01T10:00:00.123Z ").encode(),
        lambda text: text.replace("\n", "\n[10:00:00] [rank3]: ").encode(),
        lambda text: text.replace("\n", "\n#7 12.34 ").encode(),
        lambda text: text.replace("\n", "\n" + " 10%|#  |\r" * 5000, 1).encode(),
        lambda text: b"\xff\xc0\x00" + text.encode(),
        lambda text: b"x" * 3_000_000 + text.encode(),
    ],
    ids="crlf bom utf16 colour timestamps ranks buildkit progress bad-utf8 huge-line".split(),  # noqa: SIM905
)
def test_a_log_reads_the_same_in_any_form(form):
    finding = read(form("start\nKeyError: 'mask'\nend\n"))
    assert (finding.summary, finding.evidence[0]) == ("KeyError: 'mask'", 2)


def test_lines_that_the_passing_log_had_are_not_evidence():
    noise = "12:00:0{0} probe {0} in /tmp/run{0}x/a: CUDA error: out of memory\n"
    log = noise.format(1) + "ValueError: bad shape\n"
    finding = read(log, baseline=baseline_of(io.BytesIO(noise.format(7).encode())))
    assert read(log).category == "gpu_oom"
    assert (finding.category, finding.evidence) == ("exception", (2,))


def test_a_count_of_zero_in_the_passing_log_does_not_excuse_another():
    baseline = baseline_of(io.BytesIO(b"error: 0 files differ\n"))
    assert read("error: 3 files differ\nbye\n", baseline=baseline).evidence[0] == 1


class Generated(io.RawIOBase):
    """An unseekable stream that is never in memory as a whole."""

    def __init__(self, blocks):
        self.blocks = iter(blocks)

    def read(self, size=-1):
        return next(self.blocks, b"")


def test_a_cause_in_the_middle_of_a_long_log_is_found_in_bounded_memory():
    filler = [b"RuntimeError: request failed: Connection reset by peer, retrying\n" * 250] * 1500
    read("warm up")
    tracemalloc.start()
    finding = analyse_log(Generated([*filler, b"a.cu(3): \x1b[31merror\x1b[0m: bad\n", *filler]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (finding.category, finding.evidence[0], finding.location) == ("build", 375_001, ("a.cu", 3))
    assert peak < 12 * 2**20


def test_a_log_that_ends_inside_a_test_names_it():
    finding = read("tests/test_a.py::test_one PASSED [ 50%]\ntests/test_a.py::test_ring[2 ranks] ")
    assert (finding.category, finding.test) == ("timeout", "tests/test_a.py::test_ring[2 ranks]")


FRAGMENTS = [example for cause in causes() for _, example in cause.signs] + [
    "\n", "\n", "\nE   ", "\n>  ", "\n    ", "\r", "=== FAILURES ===", "___ test ___", "a.py:1: in f", "1e999",
    "\nMismatched elements: 0 / 0\n", "absolute difference: 0 (up to 0 allowed)", "assert 0.0 < 0.0", "nan",
    "rake aborted!\n", 'File "a.py", line 1 in f', "Thread 1 (most recent call first):", "a.py::t", "\ud800",
]  # fmt: skip


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=12).map("".join))
def test_any_text_gives_a_finding_that_is_safe_to_print(text):
    for finding in (read(text.encode(errors="replace")), analyse_failure(text[:80], text)):
        assert finding.category in CATEGORIES
        assert finding.signature
        assert len(finding.summary) <= 200
        assert not {"\n", "\r", "\x1b"} & set(finding.summary)
        assert all(1 <= number <= text.count("\n") + 1 for number in finding.evidence)


def test_a_projects_own_check_is_known_by_its_command():
    assert verdict("+ python tools/check_copyright.py", "ops/norm.py") == ("lint", 2)


def test_the_workers_time_limit_names_the_test_that_was_running():
    finding = read("--- greenlane: test\nt.py::test_ring \ngreenlane: timed out after 600 s with no output\n")
    assert (finding.category, finding.test) == ("timeout", "t.py::test_ring")
