"""The rate of a snapshot on disk every step, beside async_save: with neither side syncing, and with both."""

import itertools
import os
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from gauges import MIB, warm_free_pages
from launch import Options, rendezvous, say, say_target
from turns import Player, Ratio, take_turns

PEERS = ["async_save, thread", "async_save, 4 threads", "async_save, process"]
BARE = "a bare copy and write"
TURNS, WARM_UP, STEPS_PER_TURN, TARGET = 4, 1, 10, 1.5
ROOM_FOR_A_TURN = 3072 * MIB
POLL_SECONDS, PATIENCE_SECONDS = 0.002, 60
ON_GPU = os.environ.get("SUITE_DEVICE") == "cuda"
AHEAD = 0 if ON_GPU else 1  # there, the snapshot at the top of a step is finished during that step


@dataclass
class Recording(Player):
    """The recorder leaves snapshots to the page cache. If `syncs`, this syncs each as it appears."""

    trace: Path = Path()
    syncs: bool = False
    stored: list[Path] = field(default_factory=list)
    steps: int = 0

    def play(self) -> None:
        self.channel.sendall(b"\n")
        self.steps += STEPS_PER_TURN
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(self.stored) < self.steps + AHEAD:
            path = self.trace / f"attempt-0/rank-0/snapshot-{len(self.stored):09}.h5"
            while not path.exists():
                if time.monotonic() > deadline:
                    raise SystemExit(f"only {len(self.stored)} of {self.steps} steps have a snapshot")
                time.sleep(POLL_SECONDS)
            if self.syncs:
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            self.stored.append(path)
        self.wait_until_ready()


def disk_seconds(snapshot: Path, scratch: Path, syncs: bool) -> float:
    """To write that many bytes, with nothing else running."""
    data, times = snapshot.read_bytes(), []
    warm_free_pages(len(data) * STEPS_PER_TURN)
    for number in range(STEPS_PER_TURN):
        began = time.perf_counter()
        with (scratch / f"plain-{number}").open("wb") as file:
            file.write(data)
            file.flush()
            if syncs:
                os.fsync(file.fileno())
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def compare(options: Options, scratch: Path, syncs: bool, threads: int) -> None:
    turns = options.turns or TURNS
    steps = (WARM_UP + turns) * STEPS_PER_TURN
    job = options.job("wide", steps, STEPS_PER_TURN)
    longer = options.job("wide", steps + 1, STEPS_PER_TURN)  # a snapshot is taken at the top of a step
    record = [options.steptrace, "record", "-o", scratch / "run", "--snapshot-every", 1, "--", *longer]
    team = {"OMP_NUM_THREADS": str(threads)}
    ours = Recording("steptrace", record, turns, team, trace=scratch / "run", syncs=syncs)
    plain, peers = Player("no snapshots", job, turns, team), []
    for name in (BARE, *filter(options.wants, PEERS)):
        variables = {
            "BENCH_FOLDER": str(scratch / name),
            "BENCH_SYNCS": "yes" * syncs,
            "RANK": "0",
            **rendezvous(1),
            **team,
        }
        peers.append(Player(name, [*job, "--peer", name], turns, variables, log=scratch / f"{name}.log"))
    take_turns([plain, ours, *peers], WARM_UP, 0 if options.tiny else ROOM_FOR_A_TURN)
    if plain.failed or ours.failed:
        raise SystemExit("the job failed")
    last = ours.stored[-1]
    say("a snapshot", f"{last.stat().st_size / 1e6:.0f} MB")
    say("writing it alone", f"{disk_seconds(last, scratch, syncs) * 1e3:.0f} ms")
    for player in (plain, ours, *peers):
        step = (
            "failed"
            if player.failed
            else f"{statistics.mean(player.times) / STEPS_PER_TURN * 1e3:.0f} ms a step"
        )
        compared = player in peers and not player.failed
        say(player.name, f"{Ratio.of(player, ours)}: {step}" if compared else step)
    bare, *savers = peers
    if savers := [player for player in savers if not player.failed]:
        if not bare.failed:
            say("the bare rate", f"{min(Ratio.of(each, bare).total for each in savers):.3f}x async_save's")
        rate = min(Ratio.of(each, ours).total for each in savers)
        say_target(f"at least {TARGET}x the rate of the fastest async_save", rate >= TARGET)


def measure(options: Options, scratch: Path) -> None:
    """A job on a GPU leaves cores free anyway."""
    cores = len(os.sched_getaffinity(0))
    teams = {"a core left free": max(1, cores - 1)} | ({} if ON_GPU else {"the job on every core": cores})
    for (name, threads), syncs in itertools.product(teams.items(), (False, True)):
        print(f" {'synced to the disk' if syncs else 'into the page cache'}, with {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=scratch) as own:
            compare(options, Path(own), syncs, threads)
