"""Plants faults, judges bisect's verdicts and prints the table. Run it again to go on where it stopped."""

import argparse
import json
import shutil
import sys
from pathlib import Path

from generator import KINDS
from judge import table
from runner import run_case

FAULTS_OF_A_KIND, HEALTHY_IN_A_ROUND = 17, 6


def all_names():
    """In rounds, so that a part of the count has every kind."""
    for number in range(FAULTS_OF_A_KIND):
        yield from (f"{kind}-{number}" for kind in KINDS)
        yield from (f"healthy-{number * HEALTHY_IN_A_ROUND + each}" for each in range(HEALTHY_IN_A_ROUND))


def result_of(name, folder, seed):
    kept = folder / f"{name}.json"
    if not kept.exists():
        result = run_case(name, folder / name, seed)
        kept.write_text(json.dumps(result))
        print(name, result["form"], result["model"], result["outcome"], result["why"], file=sys.stderr)
        if result["outcome"] == "exact":
            shutil.rmtree(folder / name)
    return json.loads(kept.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="keeps each result, and the traces of those that are not exact"
    )
    parser.add_argument("names", nargs="*", help="only these cases, such as rng-7")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    folder = options.folder.resolve() / f"seed-{options.seed}"
    results = [result_of(name, folder, options.seed) for name in options.names or all_names()]
    print(table(results))
    return any(each["outcome"] != "exact" for each in results)


if __name__ == "__main__":
    sys.exit(main())
