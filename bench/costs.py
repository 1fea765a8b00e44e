"""What recording, a hashed replay and the peers add to a model's step."""

import dataclasses
import importlib.util
import json
import os
import statistics
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import guard
from launch import BENCH, TWO_RANKS, Options, rendezvous, say, say_target
from turns import Player, Ratio, take_turns

PEERS = ["detect_anomaly", "DebugMode, norm", "DebugMode, hash_tensor"]
GUARDS = ["OpGuard", "OpGuard, large tensors too"]
REPLAY_WARM_UP, LEAST_BATCH = 1, 32


@dataclass(frozen=True)
class Model:
    name: str
    turns: int
    replay_turns: int
    warm_up: int = 2  # of a recording, whose first steps all have snapshots
    steps_per_turn: int = 1
    ranks: int = 1
    room: int = 0  # the memory that a step takes and frees again
    one_thread: bool = False
    recording_target: float | None = None
    replay_target: float | None = None
    step_seconds: float | None = None  # the batch is sized so that a plain step takes this long
    repeatable: bool = True  # else a replay would run up to three times to reach its verdict


SMALL = Model("small", 40, 4, warm_up=6, steps_per_turn=50, one_thread=True)
MODELS = {
    "distilgpt2": Model("distilgpt2", 30, 8, room=4 << 30, recording_target=1.02, replay_target=1.15),
    "small": SMALL,
    "2ms": dataclasses.replace(SMALL, replay_turns=0, recording_target=1.5, step_seconds=0.002),
    "fsdp2": Model("fsdp2", 30, 6, warm_up=6, ranks=2, one_thread=True),
    "gpt2": Model("gpt2", 10, 2, warm_up=4, repeatable=False),
}


def library_of(model: Model) -> list[Path]:
    """The source beyond job.py and torch that the model's step runs."""
    if model.name == "distilgpt2" and (spec := importlib.util.find_spec("transformers")):
        return [Path(str(spec.origin)).parent]
    return [
        BENCH.parent / "tests/gpu/jobs" / name for name in ("gpt.py", "common.py") if model.name == "gpt2"
    ]


@dataclass
class Comparison:
    model: Model
    options: Options
    scratch: Path
    batch: int = 0  # 0 for the job's own

    def player(self, name: str, turns: int, warm_up: int, folder: Path = BENCH) -> Player:
        model = self.model
        steps = (warm_up + turns) * model.steps_per_turn
        command = self.options.job(model.name, steps, model.steps_per_turn, folder)
        variables = {"OMP_NUM_THREADS": "1"} if model.one_thread else {}
        if self.batch:
            variables["BENCH_BATCH"] = str(self.batch)
        if model.ranks > 1:
            command, variables = [*TWO_RANKS, *command], variables | rendezvous(model.ranks)
        return Player(name, command, turns, variables, model.ranks)

    def size_batch(self, seconds: float) -> None:
        """A step's time is about linear in its batch."""
        sizes, times = (LEAST_BATCH, 32 * LEAST_BATCH), []
        for size in sizes:
            self.batch = size
            plain = self.player("plain", 15, 3)
            take_turns([plain], 3)
            times.append(statistics.median(plain.times) / self.model.steps_per_turn)
        line = statistics.linear_regression(times, sizes)
        self.batch = LEAST_BATCH * max(1, round((line.slope * seconds + line.intercept) / LEAST_BATCH))
        say("batch", self.batch)

    def peer(self, name: str, turns: int, checkout: guard.Checkout | None = None) -> Player:
        player = self.player(name, turns, REPLAY_WARM_UP, checkout.source if checkout else BENCH)
        player.command, player.log = [*player.command, "--peer", name], self.scratch / f"{name}.log"
        player.variables = {**player.variables, **(checkout.variables(name) if checkout else {})}
        return player

    def instrumented(self) -> guard.Checkout:
        sources = [BENCH / "job.py", BENCH / "peers.py", *library_of(self.model)]
        checkout = guard.Checkout(self.scratch / "opguard", sources)
        one_step = dataclasses.replace(self, model=dataclasses.replace(self.model, steps_per_turn=1))
        discovery = one_step.peer("discovery", 0, checkout)
        command = [*map(str, discovery.command), "--tiny"]
        found = subprocess.run(
            command, env={**os.environ, **discovery.variables}, capture_output=True, text=True
        )
        if found.returncode:
            raise SystemExit(f"{found.stderr[-2000:]}OpGuard's discovery failed")
        checkout.instrument()
        return checkout

    def play(self, players: list[Player], warm_up: int) -> dict[str, Ratio]:
        """The first two players are the plain job and ours."""
        take_turns(players, warm_up, 0 if self.options.tiny else self.model.room)
        plain, ours = players[:2]
        if plain.failed or ours.failed:
            raise SystemExit(f"{ours.output}{self.model.name} failed, plain or as {ours.name}")
        say("plain step", f"{statistics.median(plain.times) / self.model.steps_per_turn * 1e3:.2f} ms")
        ratios = {player.name: Ratio.of(player, plain) for player in players[1:] if not player.failed}
        for player in players[1:]:
            say(player.name, ratios.get(player.name, "failed"))
        return ratios

    def shown(self) -> Any:
        command: list[str | Path] = [self.options.steptrace, "show", self.scratch / "run", "--json"]
        return json.loads(subprocess.check_output(command))

    def record(self, turns: int) -> None:
        model = self.model
        plain, ours = (self.player(name, turns, model.warm_up) for name in ("plain", "recording"))
        ours.command = [self.options.steptrace, "record", "-o", self.scratch / "run", "--", *ours.command]
        ratio = self.play([plain, ours], model.warm_up)["recording"]
        shown, first = self.shown(), model.warm_up * model.steps_per_turn
        if shown["steps"] != first + turns * model.steps_per_turn:
            raise SystemExit(f"the recording gave up after {shown['steps']} steps: {shown['notes']}")
        say("snapshots in timed steps", sum(step > first for step in shown["snapshots"]))
        say("records, by show", f"at least {shown['overhead']['records']:.2%} of the job's time")
        if model.recording_target:
            say_target(f"recording at most {model.recording_target}x", ratio.total <= model.recording_target)

    def peers(self, turns: int) -> tuple[list[Player], guard.Checkout | None]:
        players = [self.peer(name, turns) for name in PEERS if self.options.wants(name)]
        guards = [name for name in GUARDS if self.options.wants(name)]
        if guards and not guard.is_installed():
            say("OpGuard", "not run: it is not installed")
        checkout = self.instrumented() if guards and guard.is_installed() else None
        return players + [self.peer(name, turns, checkout) for name in guards if checkout], checkout

    def replay(self, turns: int) -> None:
        """A replay ends inside its last step, so it runs one more than is timed."""
        model = self.model
        plain, ours = (self.player(name, turns, REPLAY_WARM_UP) for name in ("plain", "hashed replay"))
        steps = ["--from", 0, "--step", (REPLAY_WARM_UP + turns) * model.steps_per_turn]
        ours.command = [self.options.steptrace, "replay", self.scratch / "run", *steps, "--json"]
        ours.awaited = model.repeatable
        peers, checkout = self.peers(min(turns, self.options.peer_turns or turns))
        ratios = self.play([plain, ours, *peers], REPLAY_WARM_UP)
        say("the replay was", json.loads(ours.output)["fidelity"] if ours.awaited else "not judged")
        if checkout:
            calls = max(len(checkout.records(name, 0)) for name in GUARDS)
            steps_run = (REPLAY_WARM_UP + peers[-1].turns) * model.steps_per_turn
            say("calls that OpGuard wraps", f"{calls / steps_run:.0f} a step")
        own = ratios.pop(ours.name).median
        if model.replay_target:
            say_target(f"replay at most {model.replay_target}x", own <= model.replay_target)
        if model.replay_target and ratios:
            say_target("replay adds less than every peer", all(own < each.median for each in ratios.values()))


def measure(model: Model, options: Options, scratch: Path) -> None:
    replayed = model.replay_turns if options.replay_turns is None else options.replay_turns
    comparison = Comparison(model, options, scratch)
    if model.step_seconds:
        comparison.size_batch(model.step_seconds)
    comparison.record(max(options.turns or model.turns, replayed + REPLAY_WARM_UP + 1 - model.warm_up))
    if replayed:
        comparison.replay(replayed)
