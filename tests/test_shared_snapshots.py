"""Ranks share recent snapshots, although they differ and the disk is slow and small."""

import itertools
import json

import pytest
from support import JOBS, environment, job, record, report, run

STEPS, BAD_STEP, SKEW = 3000, 2000, 20


def newest(steps, horizon):
    return max(step for step in steps if step <= horizon)


@pytest.mark.parametrize("world", [3, 6], ids=["one node", "one of two nodes"])
def test_uneven_ranks_share_recent_snapshots(tmp_path, world):
    trace, slow_disk = tmp_path / "run", tmp_path / "slow_disk.so"
    assert run("gcc", "-shared", "-fPIC", JOBS / "slow_disk.c", "-o", slow_disk).returncode == 0
    (tmp_path / "positions").write_bytes(bytes(3 * 4))
    command = job("launch.py", "0,1,2", *job("uneven.py", STEPS, BAD_STEP, tmp_path / "positions"))
    env = environment(LD_PRELOAD=str(slow_disk), WORLD_SIZE=str(world))
    printed = record(trace, command, "--disk-budget", "16M", env=env).stdout
    due = [json.loads(line) for line in printed.splitlines()]
    kept = [
        {int(path.stem.removeprefix("snapshot-")) for path in rank.glob("snapshot-*.h5")}
        for rank in trace.glob("attempt-0/rank-*")
    ]
    assert len(due) == len(kept) == 3
    assert min(map(len, kept)) <= 26 < min(map(len, due))  # the large rank has two ladders at most
    gaps = [pair for steps in due for pair in itertools.pairwise([*steps, STEPS])]
    for horizon in (BAD_STEP, STEPS):
        stride = max(end - start for start, end in gaps if start < horizon < end + 500)
        shared = newest(set.intersection(*kept), horizon)
        assert shared > 0
        assert horizon - shared <= 4 * max(stride, SKEW)
    assert (trace / f"attempt-0/anomaly-{BAD_STEP}").exists() == (world == 6)
    assert report("verify", trace, status=0)["intact"]
