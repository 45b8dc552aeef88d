"""Checks on a real GPU that one CUDA fault reads as one problem, through `greenlane run`. Needs torch and Triton.

    python benchmarks/gpu_cascade.py

A pull request makes a kernel write out of bounds. The CUDA context is then dead, so the later tests fail too.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

PIPELINE = "version: 1\njobs:\n  Kernels: {gpus: {count: 1}, run: python -m pytest -q}\n"
CACHE = """\
import triton
import triton.language as tl

PAGE = {page}


@triton.jit
def _write(cache, page_size):
    tl.store(cache + tl.program_id(0).to(tl.int64) * page_size, 1.0)


def write(cache, pages):
    _write[(pages,)](cache, PAGE)
"""
TESTS = """\
import pytest
import torch

import cache


def test_before():
    assert torch.ones(4, device="cuda").sum() == 4


def test_paged_cache_write():
    pages = torch.zeros(64, 16, device="cuda")
    cache.write(pages, 64)
    assert pages.sum() == 64


@pytest.mark.parametrize("size", [8, 64, 512])
def test_softmax(size):
    assert torch.randn(size, device="cuda").softmax(0).sum() > 0.99
"""
EXPECTED = {"test_cache.py::test_paged_cache_write": "this-pr"} | {
    f"test_cache.py::test_softmax[{size}]": "follow-on" for size in (8, 64, 512)
}


def commit(repo: Path, branch: str, files: dict[str, str]) -> None:
    for name, text in files.items():
        (repo / name).write_text(text)
    git = ["git", "-C", str(repo), "-c", "user.name=maintainer", "-c", "user.email=maintainer@example.com"]
    for command in ["init", "-q"], ["checkout", "-qb", branch], ["add", "."], ["commit", "-qm", branch]:
        subprocess.run([*git, *command], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        repo = Path(scratch, "repo")
        repo.mkdir()
        commit(
            repo,
            "main",
            {".greenlane.yml": PIPELINE, "cache.py": CACHE.format(page=16), "test_cache.py": TESTS},
        )
        commit(repo, "change", {"cache.py": CACHE.format(page=2**30)})
        command = [
            sys.executable,
            "-m",
            "greenlane",
            "run",
            "/bot run",
            "--json",
            "--home",
            f"{scratch}/home",
        ]
        result = json.loads(subprocess.run(command, cwd=repo, stdout=subprocess.PIPE).stdout)
    print(result["report"])
    blames = {each["test"]: each["blame"] for each in result["failures"]}
    if blames != EXPECTED or result["failures"][0]["category"] != "gpu_fault":
        sys.exit(f"Expected one gpu_fault and its follow-ons, and got {result['failures']}")


if __name__ == "__main__":
    main()
