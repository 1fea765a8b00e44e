"""Costs, each as a ratio to a baseline that is measured in the same check."""

import os
import socket
import statistics
import time
from functools import partial

from . import tools
from .harness import Check, Stage, require
from .tools import RING, figures, job, run

WARM_UP = 4


def digest() -> str:
    """Bandwidth is the better of a copy and a plain read, and the digest's speed the worse of two formats."""
    speeds = {name: values[0] for name, values in figures(run(tools.native("suite_bandwidth"))).items()}
    peer = figures(run(job("hash_tensor.py")))
    measured, ours = max(speeds["copy"], speeds["read"]), min(speeds["float32"], speeds["bfloat16"])
    pairs = (f"{each} {speeds[each] / 1e9:.0f} beside {peer[each][0] / 1e9:.0f}" for each in peer)
    figure = (
        f"{ours / measured:.1%} of {measured / 1e9:.0f} GB/s (nominal {speeds['nominal'] / 1e9:.0f}); "
        f"{', '.join(pairs)} for torch.hash_tensor"
    )
    require(ours >= 0.85 * measured, figure)
    return figure


class Player:
    """A job that trains one step, and waits for the device, each time that it is given a turn."""

    def __init__(self, command: list[object]) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            environment = os.environ | {"SUITE_CHANNEL": str(theirs.fileno())}
            self.process = tools.start(command, env=environment, pass_fds=[theirs.fileno()])
        self.times: list[float] = []

    def wait(self) -> None:
        require(self.channel.recv(1), f"a job ended early: {tools.last_message()}")

    def take_turn(self) -> None:
        began = time.perf_counter()
        self.channel.send(b"\n")
        self.wait()
        self.times.append(time.perf_counter() - began)

    def finish(self) -> dict[str, list[object]]:
        self.channel.close()
        return figures(tools.finish(self.process))


def take_turns(players: list[Player], steps: int) -> None:
    """Step by step and in alternating order, so that the clocks' drift hits both alike."""
    for player in players:
        player.wait()
    for step in range(steps):
        for player in players[:: 1 if step % 2 else -1]:
            player.take_turn()


def step_time(limit: float, steps: int, flags: list[str]) -> str:
    """The total is judged, since a median would leave out snapshots."""
    steps = WARM_UP + (2 if tools.setup.rehearsal else steps)
    command = job("gpt.py", "--steps", steps, "--full-size")
    players = [Player(command), Player(tools.recorded(command, *flags))]
    take_turns(players, steps)
    printed = [player.finish() for player in players][-1]
    shown = tools.require_whole(steps)
    if "--events" in flags:
        tools.require_hashed(steps - 1, least=50)
    elif RING in flags:
        require(printed["probed"] == [True], "the probe was not loaded")
    plain, ours = (player.times[WARM_UP:] for player in players)
    ratio = sum(ours) / sum(plain)
    median = statistics.median(mine / theirs for mine, theirs in zip(ours, plain, strict=True))
    figure = (
        f"{ratio:.3f}x (median {median:.3f}x) of {statistics.mean(plain) * 1e3:.0f} ms, over {len(plain)} "
        f"steps with {sum(step >= WARM_UP for step in shown['snapshots'])} snapshots"
    )
    require(tools.setup.rehearsal or ratio <= limit, figure)
    return figure


def step_check(name: str, limit: float, steps: int, *flags: str) -> Check:
    check = partial(step_time, limit, steps, list(flags))
    return Check(name, check, f"<= {limit}x of GPT-2's step", Stage.ALONE, 90, on_cpu=True)


CHECKS = [
    Check("bench-digest", digest, ">= 85% of bandwidth", Stage.ALONE, 60),
    step_check("bench-record", 1.01, 40),
    step_check("bench-ring", 1.05, 20, RING),  # also the second half of check 5
    step_check("bench-on-stream", 1.5, 6, RING, "--events", "all"),
]
