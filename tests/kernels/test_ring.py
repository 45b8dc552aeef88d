"""Ring attention on four processes: NCCL with four GPUs, else gloo on loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from judge.pytorch import DEVICE, assert_results_close, inputs
from judge.rank import CASES, NCCL, RANKS, whole

from greenlane_kernels import ring_attention


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "judge.rank", str(rank), folder], env=env, cwd=Path(__file__).parent
        )
        for rank in range(RANKS)
    ]
    try:
        assert [process.wait(280) for process in processes] == [0] * RANKS
    finally:
        for process in processes:
            process.kill()
    return [
        torch.load(folder / f"{rank}.pt", map_location=DEVICE, weights_only=True) for rank in range(RANKS)
    ]


def test_the_ring_matches_one_device(ranks, record_property):
    record_property("transport", f"{'nccl' if NCCL else 'gloo'} on {DEVICE}")
    for case, (_, _, options) in CASES.items():
        pieces = list(zip(*(rank[case] for rank in ranks), strict=True))
        ours = [torch.cat(x, dim=2) for x in pieces[:4]] + [sum(x) for x in pieces[4:]]
        assert_results_close(ours, *whole(case), **options)
    assert all("must agree" in rank["disagreement"] for rank in ranks)


def test_it_asks_for_a_process_group():
    with pytest.raises(RuntimeError, match="init_process_group"):
        ring_attention(*inputs(8, 8))
