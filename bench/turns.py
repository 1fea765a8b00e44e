"""Runs variants of a job in turns, so that the machine's drift hits all alike.

A job writes a byte to the socket $BENCH_CHANNEL when it is ready, and works once it has read one. Outside its
turns all its processes are stopped, so that what it does in the background slows nobody else.
"""

import contextlib
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gauges import warm_free_pages

QUIET_POLLS, POLL_SECONDS, LONGEST_BACKLOG = 5, 0.01, 120
SLOW_ROUND_SECONDS = 5


@dataclass
class Player:
    """`turns` counts those after the warm-up. The fields from `times` on are results."""

    name: str
    command: Sequence[object]
    turns: int
    variables: Mapping[str, str] = field(default_factory=dict)
    ranks: int = 1
    awaited: bool = True  # else it is ended after its last turn
    log: Path | None = None  # for its standard error, which is then shown only if it fails
    times: list[float] = field(default_factory=list)
    backlog: float = 0  # seconds for which it kept working after its last turn
    output: str = ""
    failed: bool = False

    def start(self) -> None:
        self.channel, theirs = socket.socketpair()
        self.mark = uuid.uuid4().hex
        self.members: list[int] = []
        with theirs, self.log.open("w") if self.log else contextlib.nullcontext() as log:
            own = {"BENCH_CHANNEL": str(theirs.fileno()), "BENCH_PLAYER": self.mark}
            self.process = subprocess.Popen(
                [str(word) for word in self.command],
                env={**os.environ, **self.variables, **own},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def find_members(self) -> None:
        """By their environment, since a recorder leaves both the session and the family."""
        self.members = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"BENCH_PLAYER={self.mark}".encode() in path.read_bytes():
                    self.members.append(int(path.parent.name))

    def send(self, number: signal.Signals) -> None:
        for member in self.members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, number)

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)
        self.find_members()
        self.send(signal.SIGSTOP)

    def wait_until_ready(self) -> None:
        try:
            self.failed |= len(self.channel.recv(self.ranks, socket.MSG_WAITALL)) < self.ranks
        except ConnectionError:
            self.failed = True

    def play(self) -> None:
        with contextlib.suppress(ConnectionError):
            self.channel.sendall(b"\n" * self.ranks)
        self.wait_until_ready()

    def is_busy(self) -> bool:
        for member in self.members:
            with contextlib.suppress(OSError):
                for path in Path(f"/proc/{member}/task").glob("*/stat"):
                    if path.read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D"):
                        return True
        return False

    def settle(self) -> float:
        """Waits until it is idle, and returns for how long it was not."""
        began = last_busy = time.perf_counter()
        quiet = 0
        while quiet < QUIET_POLLS and last_busy - began < LONGEST_BACKLOG:
            quiet += 1
            if self.is_busy():
                quiet, last_busy = 0, time.perf_counter()
            time.sleep(POLL_SECONDS)
        return last_busy - began

    def take_turn(self, turn: int) -> None:
        """The warm-up's turns are negative."""
        self.send(signal.SIGCONT)
        began = time.perf_counter()
        self.play()
        if turn >= 0 and not self.failed:
            self.times.append(time.perf_counter() - began)
        if turn in (-1, self.turns - 1):
            self.find_members()
            self.backlog = self.settle()
        self.freeze()

    def release(self) -> None:
        """From here on, the job no longer waits for turns."""
        if not self.awaited:
            self.process.terminate()
        self.send(signal.SIGCONT)
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def finish(self) -> None:
        self.output = self.process.communicate()[0]
        self.failed |= self.awaited and self.process.returncode != 0
        if self.failed and self.log:
            print(self.log.read_text()[-2000:], file=sys.stderr)

    def kill(self) -> None:
        self.find_members()
        self.send(signal.SIGKILL)
        self.process.wait()
        self.channel.close()


@contextlib.contextmanager
def started(players: Sequence[Player]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for player in players:
            player.start()
            stack.callback(player.kill)
        for player in players:
            player.wait_until_ready()
            player.freeze()
        yield
        for player in players:
            player.release()
        for player in players:
            player.finish()


def take_turns(players: Sequence[Player], warm_up: int, room: int = 0) -> None:
    """The order reverses with each round. A player that fails drops out. `room` is a turn's memory."""
    with started(players):
        for turn in range(-warm_up, max(player.turns for player in players)):
            if turn == 0:
                os.sync()  # or the kernel would write the warm-up's files during someone's turn
            began = time.perf_counter()
            playing = [player for player in players if turn < player.turns and not player.failed]
            for player in playing[:: -1 if turn % 2 else 1]:
                if room:
                    warm_free_pages(room)
                player.take_turn(turn)
            if turn >= 0 and time.perf_counter() - began > SLOW_ROUND_SECONDS:
                times = (f"{each.name} {each.times[-1]:.2f} s" for each in playing if not each.failed)
                print(f"    turn {turn + 1}: {'; '.join(times)}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Ratio:
    """Of the times of paired turns. Only `total` holds rare slow turns and the backlog."""

    low: float
    median: float
    high: float
    total: float
    pairs: int

    @classmethod
    def of(cls, player: Player, baseline: Player) -> "Ratio":
        ratios = [own / other for own, other in zip(player.times, baseline.times, strict=False)]
        pairs = len(ratios)
        low, median, high = statistics.quantiles(ratios, method="inclusive") if pairs > 1 else ratios * 3
        own, other = (sum(each.times[:pairs]) + each.backlog for each in (player, baseline))
        return cls(low, median, high, own / other, pairs)

    def __str__(self) -> str:
        spread = f"quartiles {self.low:.3f}-{self.high:.3f}"
        return f"{self.median:.3f}x ({spread}; {self.total:.3f}x in total, over {self.pairs} turns)"
