"""`greenlane analyze`, on files of our own and on the labelled data sets."""

import gzip
import json
import lzma
import subprocess
import sys

from support.parts import shared

LOG = b"building\nsrc/norm.cu(42): error: identifier is undefined\nninja: build stopped: subcommand failed.\n"
REPORT = b"""<testsuite name="pytest">
<testcase classname="t" name="test_a[fp32]"/>
<testcase classname="t" name="test_a[fp16]"><failure message="KeyError: 16"/></testcase>
<testcase classname="t" name="test_a[bf16]"><failure message="KeyError: 17"/></testcase>
</testsuite>"""


def analyze(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "greenlane", "analyze", *arguments], capture_output=True, **options
    )


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_plain_compressed_and_piped_logs_read_alike(tmp_path):
    files = {"a.log": LOG, "a.log.gz": gzip.compress(LOG), "a.log.xz": lzma.compress(LOG)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    done = analyze("--json", *files, "-", cwd=tmp_path, input=gzip.compress(LOG))
    assert done.returncode == 0
    assert [(row["category"], row["evidence"][0], row["error"]) for row in rows(done)] == [
        ("build", 2, None)
    ] * 4


def test_a_report_is_told_as_problems():
    assert analyze("-", input=REPORT).stdout.decode().splitlines()[:3] == [
        "-: 1 passed, 2 failed",
        "  exception: KeyError: 16",
        "  in t.py::test_a[fp16], t.py::test_a[bf16] (only `fp16` and `bf16`)",
    ]


def test_an_unreadable_file_is_reported_and_the_others_are_still_read(tmp_path):
    files = {"cut.xml": REPORT[:90], "cut.gz": gzip.compress(LOG)[:30], "empty.log": b"", "a.log": LOG}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    done = analyze("--json", "absent.log", ".", *files, cwd=tmp_path)
    assert done.returncode == 1
    causes = ["No such file", "Is a directory", "cut short", "ended before", "empty", "None"]
    for row, cause in zip(rows(done), causes, strict=True):
        assert cause in str(row["error"])


def test_a_baseline_takes_lines_out_of_the_evidence(tmp_path):
    (tmp_path / "passed.log").write_bytes(b"building\n")
    assert rows(analyze("--json", "--baseline", tmp_path / "passed.log", "-", input=LOG))[0]["evidence"] == [
        2,
        3,
    ]


def labelled(index, key, folder=""):
    labels = [json.loads(line) for line in index.read_text().splitlines()]
    return zip(
        labels,
        rows(analyze("--json", *(index.parent / folder / label[key] for label in labels))),
        strict=True,
    )


def test_the_labelled_failures():
    pairs = list(labelled(shared("failures/index.jsonl"), "log"))
    assert sum(label["category"] == row["category"] for label, row in pairs) >= 0.9 * len(pairs)
    right = sum(any(a <= row["evidence"][0] <= b for a, b in label["lines"]) for label, row in pairs)
    assert right >= 0.85 * len(pairs)


def test_the_labelled_reports():
    for label, row in labelled(shared("junit/expected.jsonl"), "file", "files"):
        assert row["tests"] == {outcome: label[outcome] for outcome in row["tests"]}, label["file"]
        assert bool(row["error"]) == label["unreadable"], label["file"]


H100 = {
    "cascade": ("gpu_fault", "operation not supported", "test_paged_cache_write"),
    "device-assert": ("gpu_fault", "index is out of range|device-side assert", "test_embedding_lookup"),
    "oom": ("gpu_oom", "512 GiB of a 79 GiB card", "test_unfused_attention[131072]"),
    "orphan-oom": ("gpu_oom", "8 GiB while another process held 74", "test_long_context"),
    "no-device": ("gpu_hardware", "No CUDA GPUs", "test_forward[128]"),
    "near-miss": ("numerical", "Near miss: 1 of 2,097,152 elements, 4% over", "test_fused_matches_reference"),
    "wrong-mask": ("numerical", "Gross error: 363,068 of 524,288 elements (69%)", "test_causal[fp16]"),
    "nan": ("numerical", "NaN", "test_fully_masked_row"),
    "triton-compile": ("build", "must be a power of 2", "test_head_dim_96"),
    "shared-memory": ("build", "shared memory", "test_large_tiles"),
    "hang": ("timeout", "ends while", "test_ring_exchange"),
}


def test_failures_recorded_on_an_h100():
    files = [path for path in shared("gpu-failures").iterdir() if path.stem in H100]
    for path, row in zip(files, rows(analyze("--json", *files)), strict=True):
        category, words, test = H100[path.stem]
        assert (row["category"], row["test"].rpartition("::")[2], len(row["problems"])) == (
            category,
            test,
            1,
        ), path
        assert any(choice in row["summary"] for choice in words.split("|")), path
        assert row["machine"] == (path.stem in ("orphan-oom", "no-device")), path
        assert row["poisons"] == (path.stem in ("cascade", "device-assert", "hang")), path
