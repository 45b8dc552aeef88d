"""One rank of the ring test: `python -m judge.rank RANK FOLDER`. Writes its results to the folder."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from greenlane_kernels import ring_attention
from judge.pytorch import DEVICE, inputs, offsets, results

RANKS = 4
NCCL = torch.cuda.device_count() >= RANKS
# Each rank's share of the queries and of the keys, and the options.
CASES = {
    "full": ([40] * 4, [40] * 4, {}),
    "causal": ([40] * 4, [40] * 4, {"causal": True}),
    "window-offset": ([40] * 4, [40] * 4, {"window": (50, 10)}),
    "uneven-offset": ([70, 5, 33, 60], [20, 41, 1, 50], {"causal": True}),
}


def whole(case):
    """The tensors of all ranks together, and the output's gradient."""
    q_lens, k_lens, _ = CASES[case]
    tensors = inputs(sum(q_lens), sum(k_lens), kv_heads=1)
    return tensors + ([offsets()] if "offset" in case else []), tensors[0].flip(3)


def main(rank, folder):
    if DEVICE == "cuda":
        torch.cuda.set_device(rank if NCCL else 0)
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group(
        "nccl" if NCCL else "gloo", store=store, rank=rank, world_size=RANKS, timeout=timedelta(minutes=4)
    )
    found = {}
    for case, (q_lens, k_lens, options) in CASES.items():
        (q, k, v, *offset), d_out = whole(case)
        q, d_out = (x.split(q_lens, dim=2)[rank] for x in (q, d_out))
        k, v = (x.split(k_lens, dim=2)[rank] for x in (k, v))
        found[case] = results(ring_attention, [q, k, v, *offset], d_out, **options)
    try:
        ring_attention(*inputs(8, 8), causal=rank == 2)
    except ValueError as error:
        found["disagreement"] = str(error)
    torch.save(found, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
