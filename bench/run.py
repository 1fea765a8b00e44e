"""Measures steptrace beside its peers, as ratios within one run. docs/performance.md gives the method."""

import argparse
import functools
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import accuracy
import costs
import jump
import saving
from launch import BENCH, Options

Part = Callable[[Options, Path], object]


def script(name: str) -> Part:
    """For a part that stands alone, and takes no options."""
    return lambda options, scratch: subprocess.run([sys.executable, BENCH / f"{name}.py"], check=True)


PARTS: dict[str, Part] = {
    **{name: functools.partial(costs.measure, model) for name, model in costs.MODELS.items()},
    "snapshots": saving.measure,
    "jump": jump.measure,
    "accuracy": accuracy.measure,
    **{name: script(name) for name in ("storage", "scale", "memory", "soak")},
    **{name: script(name) for name in ("hangs", "packs", "reports", "smallest_error")},
}
DEFAULT = [name for name in PARTS if name != "gpt2"]  # which needs a GPU, or --tiny


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text} is not a count")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all but gpt2)"
    )
    parser.add_argument(
        "--turns", type=count, metavar="N", help="timed turns of a recording, or of snapshots"
    )
    parser.add_argument("--replay-turns", type=count, metavar="N", help="0 leaves out replay and its peers")
    parser.add_argument(
        "--peer-turns", type=count, metavar="N", help="fewer for replay's peers, which are slow"
    )
    parser.add_argument("--peer", action="append", metavar="NAME", help="only the peers whose names begin so")
    names = [example.script.stem for example in accuracy.FAILURES]
    parser.add_argument("--example", action="append", choices=names, help="only these, for accuracy")
    parser.add_argument(
        "--tiny", action="store_true", help="sizes that exercise the harness, and show nothing"
    )
    parser.add_argument("--steptrace", type=Path, default=Path(sys.prefix, "bin/steptrace"), metavar="PATH")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"{unknown[0]} is no part. Next: choose among {', '.join(PARTS)}")
    options = Options(
        args.steptrace, args.tiny, args.turns, args.replay_turns, args.peer_turns, args.peer, args.example
    )
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that no stopped job is left behind
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    for name in args.parts or DEFAULT:
        print(f"{name}:", flush=True)
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            PARTS[name](options, Path(scratch))


if __name__ == "__main__":
    main()
