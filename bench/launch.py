"""The commands that the benchmark's parts start."""

import socket
import sys
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent
# torchrun would close the channel. The ranks' status is that of either.
TWO_RANKS = ["sh", "-c", 'RANK=1 LOCAL_RANK=1 "$@" & RANK=0 LOCAL_RANK=0 "$@" && wait $!', "sh"]


@dataclass(frozen=True)
class Options:
    steptrace: Path
    tiny: bool
    turns: int | None
    replay_turns: int | None
    peer_turns: int | None
    peers: list[str] | None
    examples: list[str] | None

    def wants(self, peer: str) -> bool:
        return self.peers is None or peer.startswith(tuple(self.peers))

    def job(self, model: str, steps: int, steps_per_turn: int, folder: Path = BENCH) -> list[object]:
        sizes = [steps, "--steps-per-turn", steps_per_turn, *["--tiny"] * self.tiny]
        return [sys.executable, folder / "job.py", model, *sizes]


def rendezvous(ranks: int) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks)}


def say(name: str, text: object) -> None:
    print(f"  {name:28}  {text}", flush=True)


def say_target(target: str, met: bool) -> None:
    print(f"  target {'met' if met else 'missed'}: {target}", flush=True)
