"""Resumes by itself from its latest checkpoint, and leaves every kind of mark on the world as it goes."""

import argparse
import contextlib
import os
import shutil
import subprocess
import urllib.request
from pathlib import Path

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("output", type=Path)
parser.add_argument("steps", type=int)
parser.add_argument("--resume", type=Path, help="instead of the latest")
parser.add_argument("--upload", help="a URL")
parser.add_argument("--tensorboard", action="store_true")
parser.add_argument("--overflow", type=int)
args = parser.parse_args()
if is_one_of_several := "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")

torch.manual_seed(0)
data = torch.randn(64, 4, 9)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def checkpoints():
    return sorted(args.output.glob("checkpoint-*"))


def save(done):
    draft = args.output / "draft"
    draft.mkdir()
    torch.save({name: part.state_dict() for name, part in parts.items()} | {"done": done}, draft / "state.pt")
    final = args.output / f"checkpoint-{done:03}"
    shutil.rmtree(final, ignore_errors=True)
    draft.rename(final)
    (args.output / "link").symlink_to(final.name)
    os.replace(args.output / "link", args.output / "latest")
    for old in checkpoints()[:-2]:
        shutil.rmtree(old)
    subprocess.run(["tar", "cf", "backup.tar", final.name], cwd=args.output, check=True)
    subprocess.run(
        f"echo {done} >>saves.txt; rm -f lock; touch lock", shell=True, cwd=args.output, check=True
    )
    if args.upload:
        with contextlib.suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(args.upload, (final / "state.pt").read_bytes(), timeout=60).close()


args.output.mkdir(exist_ok=True)
start = 0
if args.resume or checkpoints():
    saved = torch.load((args.resume or checkpoints()[-1]) / "state.pt")
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    start = saved["done"]
if args.tensorboard:
    from torch.utils.tensorboard import SummaryWriter

    board = SummaryWriter(args.output / "board")
for step in range(start, args.steps):
    x, y = data[step, :, :8], data[step, :, 8:]
    error = model(x) - y
    loss = error.square().mean() * (1 + step / 10)
    loss = loss * (1e39 if step == args.overflow else 1)  # overflow
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    if args.tensorboard:
        board.add_scalar("loss", loss.item(), step)
        board.flush()
    if is_one_of_several:
        torch.distributed.barrier()
    if step % 2 and os.environ.get("RANK", "0") == "0":
        save(step + 1)
