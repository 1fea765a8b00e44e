"""Prints a pack's size against what its step needs, and its replay's peak memory against the rank's.

Usage: packs.py [RANKS]. With more than one, the model is sharded by FSDP2.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

BIN = Path(sys.prefix) / "bin"
WIDTH, LAYERS, BATCH, STEPS = 1024, 12, 256, 4


def train(figures: Path) -> None:
    """Counts what a step needs from the job's own objects, and so independently of the pack."""
    import torch

    torch.manual_seed(0)
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    layers = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()) for _ in range(LAYERS)]
    model = torch.nn.Sequential(*layers)
    weights = sum(each.nbytes for each in model.parameters())
    if ranks > 1:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        torch.distributed.init_process_group("gloo")
        mesh = init_device_mesh("cpu", (ranks,))
        for each in (*layers, model):
            fully_shard(each, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    rows = torch.utils.data.TensorDataset(torch.randn(STEPS * BATCH, WIDTH))
    for (batch,) in torch.utils.data.DataLoader(rows, BATCH):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    state = 3 * weights // ranks  # with two moments
    payloads = weights + weights // ranks if ranks > 1 else 0  # gathered weights, and reduced gradients
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if os.environ.get("RANK", "0") == "0":
        figures.write_text(json.dumps({"needed": state + batch.nbytes + payloads, "peak": peak}))


def peak_of(*command: object) -> int:
    """Of the largest process that the command runs."""
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss * 1024


def main(ranks: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        figures, trace, pack = (Path(name) / each for each in ("figures", "run", "pack.h5"))
        python = (
            [BIN / "torchrun", "--standalone", "--nproc-per-node", ranks] if ranks > 1 else [sys.executable]
        )
        job = [*python, __file__, "train", figures]
        peak_of(*job)
        alone = json.loads(figures.read_text())
        peak_of(BIN / "steptrace", "record", "-o", trace, "--snapshot-every", 1, "--", *job)
        peak_of(BIN / "steptrace", "pack", trace, "--step", STEPS - 1, "--rank", 0, "-o", pack)
        size, peak = pack.stat().st_size, peak_of(BIN / "steptrace", "replay", pack)
    for what, own, other in (("size", size, alone["needed"]), ("peak memory", peak, alone["peak"])):
        print(f"{what}: {own / other:.3f}x ({own / 1e6:.1f} MB against {other / 1e6:.1f} MB)")


if sys.argv[1:2] == ["train"]:
    train(Path(sys.argv[2]))
else:
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
