"""Whatever happens to a trace's files, each command is right or names the file. `-s` prints the counts."""

import collections
import json
import random
import shutil
import subprocess
import time
from dataclasses import dataclass, field

import pytest
from disturbance import compiled
from forging import split
from support import BUILD, ROOT, STEPTRACE, environment, record, report, slow, steptrace
from test_nccl import TRAINER, as_ranks, surroundings

TWIN = BUILD / "examples/native/trainer_cpu"
KEPT = ("--snapshot-every", 3, "--events", 6)
READERS = (
    "verify run",
    "show run",
    "diff good run",
    "events run --step 6",
    "dump run --step 6 -o out",
    "report run -o out",
)
REPLAYS = ("replay run --step 7", "bisect run")
REPLAYING_SHARE = 0.15
ENVIRONMENT = environment()


@dataclass
class Subject:
    """A folder with the trace `run`, and `good`, which is another run."""

    folder: object
    readers: tuple = READERS
    replays: tuple = REPLAYS
    is_killed: bool = False
    files: dict = field(init=False)
    expected: dict = field(default_factory=dict)

    def __post_init__(self):
        self.files = self.read("run")
        self.foreign = list(self.read("good").items())

    def read(self, name):
        root = self.folder / name
        return {path: path.read_bytes() for path in sorted([root, *root.rglob("*")]) if path.is_file()}

    def restore(self, paths):
        verdicts = [path for path in self.files if path.name.startswith("verdict")]
        for path in set(self.folder.glob("run/verdict-*")) - set(verdicts):
            path.unlink()
        for path in *paths, *verdicts:
            path.write_bytes(self.files[path])

    def run(self, command):
        subcommand, *words = command.split()
        output = self.folder / "out"
        output.unlink(missing_ok=True)
        done = subprocess.run(
            [STEPTRACE, subcommand, "--json", *words],
            cwd=self.folder,
            env=ENVIRONMENT,
            capture_output=True,
            timeout=120,
        )
        assert done.returncode in (0, 1, 2, 125), done.stderr
        written = output.read_bytes() if output.exists() else None
        printed = without(json.loads(done.stdout), "disk")  # the sizes of the files as they are now
        return {"exit": done.returncode, "written": written, **printed}, done.stderr.decode()

    def learn(self):
        for command in *self.readers, *self.replays:
            self.expected[command] = self.run(command)[0]
            assert self.expected[command]["exit"] != 2, self.expected[command]
            self.restore([])
        return self


def one_rank(folder, *fault):
    record(folder / "good", [TWIN], *KEPT)
    record(folder / "run", [TWIN, *fault], *KEPT, status=len(fault))
    split(folder / "run", 3, 5)
    steptrace("bisect", "run", cwd=folder)
    return Subject(folder)


def failed(folder):
    return one_rank(folder, "overflow")


def healthy(folder):
    return one_rank(folder)


def two_ranks(folder):
    record(folder / "good", as_ranks(2, TRAINER), *KEPT, "--launch-ring", **surroundings(folder))
    record(
        folder / "run", as_ranks(2, TRAINER, "nan"), *KEPT, "--launch-ring", status=1, **surroundings(folder)
    )
    return Subject(folder)


def copy_while_stuck(folder, name):
    """A copy of a running job's trace is what a kill of its whole container leaves."""
    live = folder / f"live-{name}"
    command = [STEPTRACE, "record", "-o", live, *KEPT, "--", TWIN, "stuck"]
    with subprocess.Popen(
        map(str, command), env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as job:
        try:
            deadline = time.monotonic() + 120
            while not list(live.glob("*/*/snapshot-*9.h5")) and time.monotonic() < deadline:
                time.sleep(0.02)
            shutil.copytree(live, folder / name, ignore=shutil.ignore_patterns("*.partial", "stacks.h5"))
        finally:
            job.terminate()


def killed(folder):
    for name in "good", "run":
        copy_while_stuck(folder, name)
    assert list(folder.glob("run/*/*/*.spool"))
    return Subject(folder, is_killed=True)


def thinned(folder):
    """The disk budget has taken some steps' inputs, and dropped others."""
    hoard = compiled("hoard.c", folder, "-lsteptrace")
    for name, bad in ("good", -1), ("run", 290):
        record(
            folder / name, [hoard, "steps=300", "batch=1", "pause=100", f"bad={bad}"], "--disk-budget", "1M"
        )
    assert list(folder.glob("run/*/*/digests-*"))
    assert list(folder.glob("run/*/*/dropped-*"))
    readers = ("verify run", "show run", "diff good run", "dump run", "report run -o out")
    return Subject(folder, readers, ("replay run --step 299", "bisect run"))


def baseline(folder):
    for name in "good", "run":
        report("baseline", "-o", name, "--events", 6, "--", TWIN, status=0, cwd=folder)
    readers = [command for command in READERS if not command.startswith("dump")]
    return Subject(folder, (*readers, "dump run"), (f"check run -- {TWIN}",))


def hung(folder):
    shutil.copytree(ROOT / "traces/hang", folder / "run")
    (folder / "run/has-end").mkdir(exist_ok=True)  # git keeps no empty directory
    shutil.copytree(ROOT / "traces/overflow", folder / "good")
    return Subject(folder, ("verify run", "show run", "diff run run", "dump run", "report run -o out"), ())


def pack(folder):
    shutil.copy(ROOT / "traces/pack.h5", folder / "run")
    shutil.copytree(ROOT / "traces/overflow", folder / "good")
    return Subject(folder, ("verify run", "show run", "events run", "dump run --list --stored"), ())


def flip(chance, subject, path):
    data = bytearray(subject.files[path])
    data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    return {path: data}


def truncate(chance, subject, path):
    data = subject.files[path]
    return {path: data[: chance.randrange(chance.choice([1, 600, len(data), len(data), len(data)]))]}


def remove(chance, subject, path):
    return {path: None}


def swap(chance, subject, path):
    others = [each for each in subject.files if each != path]
    if not others:
        return replace(chance, subject, path)
    namesakes = [each for each in others if each.name == path.name]
    other = chance.choice(chance.choice([namesakes or others, others]))
    return {path: subject.files[other], other: subject.files[path]}


def replace(chance, subject, path):
    namesakes = [data for other, data in subject.foreign if other.name == path.name]
    return {path: chance.choice(namesakes or [data for _, data in subject.foreign])}


def without(result, *names):
    return {key: value for key, value in result.items() if key not in names}


def leaves_a_true_trace(subject, changes):
    """Nothing tells these from a trace that was never bisected, or whose job was killed earlier."""
    (path, data), *others = changes.items()
    if others or path.name.startswith("verdict"):
        return not others and data is None
    if path.suffix == ".spool" and data is not None:
        return subject.files[path].startswith(data)
    if path.name in ("ended.h5", "costs.h5") and data is None:  # the recorder may write them after the end
        name = str(path.relative_to(subject.folder / "run")).encode()
        return name not in subject.files.get(subject.folder / "run/end.h5", b"")
    return (
        subject.is_killed
        and data is None
        and (path.suffix == ".spool" or path.name.startswith(("snapshot", "costs")))
    )


def judge_true_trace(subject, command, result):
    if command.startswith("show"):
        assert result["status"] == subject.expected[command]["status"]
    if command.startswith("diff") and subject.is_killed:
        assert result["verdict"] == "inconclusive" or result == subject.expected[command]
    elif command.startswith(("diff", "bisect")):
        assert result["verdict"] == subject.expected[command]["verdict"]
    assert result.get("fidelity", "exact") == "exact"
    return "as after an earlier end"


def judge(subject, command, changes):
    """Returns the kind of result, and fails for a wrong one."""
    expected, (result, said) = subject.expected[command], subject.run(command)
    names = [path.name[:14] if path.name.startswith("records") else path.name for path in changes]
    is_named = any(name in said + str(result.get("notes")) + str(result.get("problems")) for name in names)
    is_true = leaves_a_true_trace(subject, changes)
    if command.startswith("verify") and not is_true:
        assert result["exit"] == (1 if (subject.folder / "run").exists() else 2)
        assert is_named
        return "named"
    if result == expected:
        return "unchanged"
    if is_true:
        return judge_true_trace(subject, command, result)
    if result["exit"] == 2:
        assert any(name in result["error"] for name in names)
        assert "Next: " in result["error"]
        return "named"
    lacks_a_snapshot = any(data is None and path.name.startswith("snap") for path, data in changes.items())
    assert is_named or lacks_a_snapshot
    if command == "dump run" and lacks_a_snapshot:
        assert [without(row, "snapshot") for row in result["steps"]] == [
            without(row, "snapshot") for row in expected["steps"]
        ]
    elif command.startswith("show") and is_named:
        assert result["exit"] == 1
        assert result["symptom"] is None or without(result["symptom"], "kernel") == without(
            expected["symptom"], "kernel"
        )
    else:
        assert result.get("verdict") != "clean"
        how = (
            "notes",
            "snapshots",
            "replayable",
            "started_at",
            "steps_run",
            "replay",
            *["written", "next"] * command.startswith("report"),
        )
        assert without(result, *how) == without(expected, *how)
    return "right, with a gap"


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    made = {}
    return lambda make: (
        made.get(make) or made.setdefault(make, make(tmp_path_factory.mktemp("damage")).learn())
    )


SHARES = {failed: 4, healthy: 2, two_ranks: 4, killed: 3, thinned: 2, hung: 1, baseline: 2, pack: 2}
BATCHES = [(make, share * 10, 0) for make, share in SHARES.items()]
BATCHES += [slow(make, share * 25, seed) for seed in range(1, 21) for make, share in SHARES.items()]


@pytest.mark.parametrize(("make", "count", "seed"), BATCHES)
def test_each_result_is_right_or_names_the_file(subjects, make, count, seed):
    subject, chance = subjects(make), random.Random(f"{make.__name__} {seed}")
    tally = collections.Counter()
    for _ in range(count):
        harm = chance.choice([flip] * 4 + [truncate] * 2 + [remove, swap, swap, replace])
        changes = harm(chance, subject, chance.choice([path for path, data in subject.files.items() if data]))
        for path, data in changes.items():
            path.unlink() if data is None else path.write_bytes(data)
        replays = subject.replays if chance.random() < REPLAYING_SHARE else ()
        try:
            for command in *subject.readers, *replays:
                tally[judge(subject, command, changes)] += 1
        except Exception as failure:
            failure.add_note(f"{command}, after {harm.__name__} of {list(map(str, changes))}")
            raise
        finally:
            subject.restore(changes)
        tally["replayed"] += bool(replays)
    print(f"\n{make.__name__}: {count} damages: {dict(tally)}")


def damaged(subjects, tmp_path, make, pattern):
    shutil.copytree(subjects(make).folder / "run", tmp_path / "run")
    (path,) = tmp_path.glob(f"run/**/{pattern}")
    path.write_bytes(path.read_bytes()[:-100])
    return tmp_path / "run"


def test_a_failure_is_explained_beyond_a_gap(subjects, tmp_path):
    trace = damaged(subjects, tmp_path, failed, "records-000001-*")
    verdict = report("bisect", trace, status=1)
    assert verdict["findings"] == subjects(failed).expected["bisect run"]["findings"]
    assert any("gap from step 1 to step 2" in note for note in verdict["notes"])
    assert report("show", trace, status=1)["symptom"]["step"] == 9
    assert report("replay", trace, "--step", 7, status=0)["fidelity"] == "exact"
    assert "records-000001" in report("replay", trace, "--step", 2, status=2)["error"]


def test_a_gap_is_never_clean_or_identical(subjects, tmp_path):
    trace = damaged(subjects, tmp_path, healthy, "records-000002-*")
    for words in ("bisect", trace), ("diff", subjects(healthy).folder / "good", trace):
        assert "records-000002" in report(*words, status=2)["error"]
    report("report", trace, "-o", tmp_path / "page.html", status=0)
    page = (tmp_path / "page.html").read_text()
    assert "gap from step 3 to step 4" in page
    assert '"verdict":"inconclusive"' in page


def test_runs_that_part_before_the_damage_are_compared(subjects, tmp_path):
    record(tmp_path / "run", [TWIN], *KEPT)
    split(tmp_path / "run", 15)
    next(tmp_path.glob("run/*/*/records-000002-*")).unlink()
    verdict = report("diff", subjects(failed).folder / "run", tmp_path / "run", status=1)
    assert verdict["symptom"]["step"] == 9
    assert any("gap from step 15 to its end" in note for note in verdict["notes"])


@pytest.mark.parametrize(("pattern", "start"), [("snapshot-*6.h5", 3), ("end.h5", 6)])
def test_steps_replay_without_a_damaged_file(subjects, tmp_path, pattern, start):
    replay = report("replay", damaged(subjects, tmp_path, failed, pattern), "--step", 7, status=0)
    assert (replay["fidelity"], replay["started_at"]) == ("exact", start)


def test_verify_lists_all_the_damage(subjects, tmp_path):
    trace = damaged(subjects, tmp_path, failed, "run.h5")
    (trace / "end.h5").unlink()
    next(trace.glob("*/*/snapshot-*3.h5")).write_bytes(b"")
    assert len(report("verify", trace, status=1)["problems"]) == 3
