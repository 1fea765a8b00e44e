"""Files whose checksums are right and whose contents are not."""

import contextlib
import json
import os
import random
import resource
import shutil
import struct
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pytest
from forging import add_string, edited, frame, reseal
from plain_reader import ENTRY_STRINGS, ROWS, digest, digest_of, frames, hash64, place_of_bytes
from published import validate
from support import BUILD, ROOT, STEPTRACE, environment, report, run, slow, steptrace

TRACES, RECORDS = ROOT / "traces", "attempt-0/rank-0/records-000001-step-1.h5"
SANITIZED = ROOT / "build-sanitize"
MOST_RANKS, MOST_ENTRIES, MOST_VALUES, LONGEST_NAME, MOST_TABLE_BYTES = 2**20, 2**24, 2**22, 2**20, 2**32


@pytest.fixture
def trace(tmp_path):
    return shutil.copytree(TRACES / "native", tmp_path / "run")


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (2, 2))


def assert_refused(trace, name, cause, **options):
    (problem,) = report("verify", trace, status=1, preexec_fn=capped, **options)["problems"]
    assert name in problem
    assert cause in problem
    assert problem in report("events", trace, "--step", 6, status=2, preexec_fn=capped, **options)["error"]


def replace_dataset(path, name, make):
    with h5py.File(path, "r+", libver="v110") as file:
        place, rows = place_of_bytes(file), file[name][:]
        file.move(name, "old")
        make(file, rows)
    reseal(path, place)


@pytest.mark.parametrize("name", ["entries", "strings", "bytes"])
@pytest.mark.parametrize("way", ["link", "soft link", "external storage", "virtual", "filter"])
def test_nothing_outside_the_file_is_opened(trace, tmp_path, name, way):
    pipe = tmp_path / "libplugin.so"  # whoever opens it waits for ever
    os.mkfifo(pipe)

    def make(file, rows):
        if way.endswith("link"):
            file["far" if way == "soft link" else name] = h5py.ExternalLink(pipe, name)
            if way == "soft link":
                file[name] = h5py.SoftLink("far")
        elif way == "external storage":
            file.create_dataset(name, rows.shape, rows.dtype, external=[(pipe, 0, rows.nbytes)])
        elif way == "virtual":
            layout = h5py.VirtualLayout(rows.shape, rows.dtype)
            layout[:] = h5py.VirtualSource(str(pipe), name, rows.shape)
            file.create_virtual_dataset(name, layout)
        else:
            options = {"chunks": rows.shape, "compression": 511, "allow_unknown_filter": True}
            file.create_dataset(name, rows.shape, rows.dtype, **options).id.write_direct_chunk((0,), rows)

    replace_dataset(trace / RECORDS, name, make)
    assert_refused(trace, RECORDS, way.split()[-1], env=environment(HDF5_PLUGIN_PATH=str(tmp_path)))


def test_the_offset_of_no_bytes_is_checked_too(trace):
    (path,) = trace.glob("*/*/ended.h5")
    path.write_bytes(path.read_bytes().replace(b"blobs at 512 size 0", b"blobs at 513 size 0"))
    assert "checksum" in report("verify", trace, status=1)["problems"][0]


def test_a_blob_cannot_name_a_file_elsewhere(trace):
    with edited(trace / RECORDS) as tables:
        tables["blobs"][0]["file"] = add_string(tables, b"../../run.h5")
    assert_refused(trace, RECORDS, "outside its directory")


def test_columns_may_be_added_but_not_left_out(trace):
    before = report("events", trace, "--step", 6, status=0)
    with edited(trace / RECORDS, format_version=2) as tables:
        rows = tables["entries"]
        tables["entries"] = np.zeros(len(rows), [("new", "<u8"), *rows.dtype.descr])
        tables["entries"][list(rows.dtype.names)] = rows
    assert report("events", trace, "--step", 6, status=0) == before
    with edited(trace / RECORDS) as tables:
        tables["entries"] = tables["entries"][[name for name in rows.dtype.names if name != "flags"]]
    assert_refused(trace, RECORDS, "wrong type")


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [
        ("entries", MOST_ENTRIES + 1, f"the limit is {MOST_ENTRIES}"),
        ("entries", MOST_ENTRIES, "larger than the file"),
        ("values", 2**55, "larger than the file"),
        ("strings", 2**40, "larger than the file"),
    ],
)
def test_too_many_rows(trace, name, count, cause):
    replace_dataset(trace / RECORDS, name, lambda file, rows: file.create_dataset(name, count, rows.dtype))
    assert_refused(trace, RECORDS, cause)


def test_too_large_a_file(trace):
    os.truncate(trace / RECORDS, 2 * MOST_TABLE_BYTES)
    assert_refused(trace, RECORDS, f"limit of {MOST_TABLE_BYTES}")


def test_too_large_a_frame(tmp_path):
    trace = shutil.copytree(TRACES / "killed", tmp_path / "run")
    (spool,) = trace.glob("*/*/*.spool")
    start = struct.pack("<8s7Q", b"stframe1", 88 * (MOST_ENTRIES + 1), *[0] * 6)
    spool.write_bytes(start + struct.pack("<Q", hash64(start)))
    os.truncate(spool, 89 * MOST_ENTRIES)
    assert_refused(trace, spool.name, f"the limit is {MOST_ENTRIES}")


def test_too_many_tensors(trace):
    with edited(trace / RECORDS) as tables:
        tables["entries"][0]["value_count"] = MOST_VALUES + 1
    assert_refused(trace, RECORDS, f"the limit is {MOST_VALUES}")


def test_entries_that_share_their_values(trace):
    with edited(trace / RECORDS) as tables:
        tables["entries"] = np.repeat(tables["entries"][:1], 20_000)
        tables["entries"]["value_count"] = len(tables["values"])
    assert_refused(trace, RECORDS, "share values")


@pytest.mark.parametrize("table", ["entries", "values"])
def test_too_long_a_name(trace, table):
    with edited(trace / RECORDS) as tables:
        tables[table][0]["name"] = add_string(tables, b"n" * LONGEST_NAME)
    report("verify", trace, status=0, preexec_fn=capped)
    with edited(trace / RECORDS) as tables:
        tables[table][0]["name"] = add_string(tables, b"n" * (LONGEST_NAME + 1))
    assert_refused(trace, RECORDS, f"limit of {LONGEST_NAME}")


def test_too_many_ranks(trace):
    shutil.copytree(trace / "attempt-0/rank-0", trace / f"attempt-0/rank-{MOST_RANKS}")
    assert f"limit of {MOST_RANKS} ranks" in report("show", trace, status=2, preexec_fn=capped)["error"]


def test_a_rank_past_the_limit_trains_on_unrecorded(tmp_path):
    trainer = BUILD / "examples/native/trainer_cpu"
    command = ["env", f"RANK={MOST_RANKS}", f"WORLD_SIZE={MOST_RANKS + 1}", trainer]
    result = run(STEPTRACE, "record", "-o", tmp_path / "run", "--", *command)
    assert (result.returncode, result.stdout) == (0, run(trainer).stdout)
    assert "The job goes on" in result.stderr
    assert report("verify", tmp_path / "run", status=0)["intact"]


INTEGERS = [
    0,
    1,
    2,
    3,
    -1,
    -2,
    7,
    63,
    64,
    65,
    1000,
    2**15,
    2**31 - 1,
    2**31,
    2**39,
    2**61,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -1.0, 1.0, 2.0, 1e9, 2.0**61, -(2.0**61), 1e308, np.nan, np.inf, -np.inf]
KINDS = [*range(1, 23), *range(31, 38), 64, 65]
NODES = [
    None,
    True,
    -1,
    2**64,
    1e308,
    "",
    "x",
    [],
    {},
    [[]],
    ["same"],
    ["list", 0],
    ["dict", [0]],
    ["tensor"],
]
PIECES = [
    b"",
    b"-1",
    b"9" * 20,
    b",",
    b"-",
    b"|",
    b">",
    b"%n",
    b"\xff",
    b"\n",
    b"[" * 2000,
    b'"',
    b"2147483647",
]


def mutate_node(chance, node):
    if not isinstance(node, list | dict) or not node or chance.random() < 0.3:
        return chance.choice(NODES)
    key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
    node[key] = mutate_node(chance, node[key])
    if chance.random() < 0.2:
        del node[key]
    return node


def mutate_text(chance, text):
    if text[:1] in (b"{", b"[") and chance.random() < 0.8:
        with contextlib.suppress(ValueError, RecursionError):
            return json.dumps(mutate_node(chance, json.loads(text))).encode()
    at = chance.randint(0, len(text))
    return text[:at] + chance.choice(PIECES) + text[at + chance.choice([0, 1, len(text)]) :]


def mutate_cell(chance, tables):
    rows = tables[chance.choice(["entries", "entries", "values", "values", "values", "blobs"])]
    if not len(rows):
        return
    column, at = chance.choice(rows.dtype.names), chance.randrange(len(rows))
    if rows.dtype[column].kind == "f":
        number = chance.choice(FLOATS)
    else:
        number = chance.choice([*INTEGERS, *[int(chance.choice(rows[column]))] * 8]) % 2**64
        number = chance.choice(KINDS) if column == "kind" else np.uint64(number).astype(rows.dtype[column])
    rows[column][at : at + chance.choice([1, 1, 1, len(rows)])] = number


def mutate_setting(chance, tables):
    if len(places := np.flatnonzero(tables["values"]["role"] == 50)):
        tables["values"]["sample"][chance.choice(places)] = chance.choice(FLOATS)


def mutate_layout(chance, tables):
    if len(tables["layouts"]):
        tables["layouts"][chance.randrange(len(tables["layouts"]))] = chance.choice(INTEGERS)


def mutate_order(chance, tables):
    rows = tables["entries"]
    at, other = (chance.randint(0, len(rows)) for _ in range(2))
    tables["entries"] = np.concatenate(
        chance.choice([(rows[:at], rows[at + 1 :]), (rows[at:], rows[:other])])
    )


def mutate_string(chance, tables):
    column = chance.choice([*ENTRY_STRINGS, "detail", "detail"])
    if len(places := np.flatnonzero(tables["entries"][column])):
        row = tables["entries"][chance.choice(places)]
        text = tables["strings"][row[column] :].tobytes().partition(b"\0")[0]
        row[column] = add_string(tables, mutate_text(chance, text))


def mutate_text_value(chance, tables):
    blobs = {digest_of(blob): blob for blob in tables["blobs"] if not blob["file"]}
    values = [value for value in tables["values"] if value["item_size"] == 1 and digest_of(value) in blobs]
    if values:
        value = chance.choice(values)
        blob = blobs[digest_of(value)]
        text = mutate_text(chance, tables["bytes"][blob["offset"] :][: blob["size"]].tobytes())
        halves = value["digest_high"], value["digest_low"] = divmod(int(digest(text), 16), 2**64)
        added = np.array([(*halves, len(text), len(tables["bytes"]), 0, 0)], ROWS["blobs"])
        tables["blobs"] = np.append(tables["blobs"], added)
        tables["bytes"] = np.append(tables["bytes"], np.frombuffer(text, np.uint8))


def mutate(chance, tables):
    ways = [mutate_cell] * 3 + [mutate_setting, mutate_layout, mutate_order, mutate_string, mutate_text_value]
    for way in chance.choices(ways, k=chance.choice([1, 2, 4, 8])):
        way(chance, tables)


def mutate_file(chance, path):
    if path.suffix != ".spool":
        with edited(path) as tables:
            mutate(chance, tables)
        return
    parts = [{name: rows.copy() for name, rows in each.items()} for each in frames(path)]
    mutate(chance, chance.choice(parts))
    path.write_bytes(b"".join(map(frame, parts)))


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    if not SANITIZED.exists():
        pytest.skip("scripts/lint has not configured the sanitized build")
    built = run("flock", SANITIZED, "cmake", "--build", SANITIZED, "--target", "steptrace", "test_fuzz")
    assert built.returncode == 0, built.stderr
    prefix = tmp_path_factory.mktemp("sanitized")  # each worker has its own
    (prefix / "bin").mkdir()
    shutil.copytree(ROOT / "report/html", prefix / "lib/steptrace/html")
    return shutil.copy(SANITIZED / "steptrace", prefix / "bin")


OF_TRACES = ["show {0}", "diff {1} {0}", "report {0} -o out.html", "report {0} -o out.json --steps all"]
COMMANDS = {
    "overflow": [*OF_TRACES, "events {0} --step 3", "dump {0} --step 0 -o out", "dump {0} --list --stored"],
    "hang": OF_TRACES,
    "native": [*OF_TRACES, "events {0} --step 6", "dump {0}"],
    "killed": OF_TRACES,
    "thinned": OF_TRACES,
    "pack.h5": ["show {0}", "events {0}", "dump {0} -o out"],
}


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize(
    ("first", "is_sanitized"), [(0, False), *(slow(first, True) for first in range(0, 200, 5))]
)
def test_mutated_rows_crash_nothing(request, tmp_path, name, first, is_sanitized):
    program = request.getfixturevalue("sanitized") if is_sanitized else STEPTRACE
    sanitizing = environment(ASAN_OPTIONS="exitcode=99", UBSAN_OPTIONS="exitcode=99:print_stacktrace=1")
    shutil.copytree(TRACES, tmp_path / "traces")
    paths = sorted(
        path for path in tmp_path.glob("traces/**/*.*") if name in path.parts[len(tmp_path.parts) :]
    )
    failures = {}
    for seed in range(first, first + 5):
        chance = random.Random(f"{name} {seed}")
        (path,) = chance.choices(paths, [path.stat().st_size for path in paths])
        whole = path.read_bytes()
        mutate_file(chance, path)
        for command in COMMANDS[name]:
            words = [
                *command.format(f"traces/{name}", TRACES / name).split(),
                *["--json"] * chance.randrange(2),
            ]
            (tmp_path / "out").unlink(missing_ok=True)
            done = subprocess.run(
                [program, *words], cwd=tmp_path, env=sanitizing, capture_output=True, timeout=120
            )
            if done.returncode not in (0, 1, 2, 125) or b"out of memory" in done.stderr:
                failures[f"seed {seed}: {command}"] = done.stderr.decode(errors="replace")[:1500]
            elif "--json" in words:
                json.loads(done.stdout)
        path.write_bytes(whole)
    assert not failures, "\n".join(f"{case}\n{said}" for case, said in failures.items())


def mutate_python_text(chance, path):
    with edited(path) as tables:
        for way in chance.choices([mutate_string, mutate_text_value], k=chance.choice([1, 2, 4])):
            way(chance, tables)


def assert_replay_ends_in_order(*arguments):
    """With one JSON object, and never with the adapter's own traceback."""
    done = steptrace("replay", "--json", *arguments)
    assert done.returncode in (0, 1, 2, 125), done.stderr
    said = validate("replay", json.loads(done.stdout))
    assert "Traceback" not in done.stderr + done.stdout
    assert (done.returncode == 0) == (said.get("fidelity") in ("exact", "inexact", "approximate")), said


@pytest.mark.parametrize("seed", [0, *map(slow, range(1, 100))])
def test_a_mutated_tape_is_run_or_refused(tmp_path, seed):
    pack = Path(shutil.copy(TRACES / "pack.h5", tmp_path))
    mutate_python_text(random.Random(seed), pack)
    assert_replay_ends_in_order(pack)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(50))
def test_mutated_variables_are_restored_or_refused(copy, seed):
    mutate_python_text(random.Random(seed), copy / "attempt-0/rank-0/snapshot-000000009.h5")
    assert_replay_ends_in_order(copy, "--step", 9)


@pytest.mark.exhaustive
def test_the_parsers_for_longer(sanitized):
    fuzzed = run(SANITIZED / "tests/c/test_fuzz", env=environment(STEPTRACE_FUZZ_ROUNDS="100000"))
    assert fuzzed.returncode == 0, fuzzed.stdout + fuzzed.stderr


def test_mutated_sizes_are_taken_or_refused(tmp_path):
    chance = random.Random(0)
    for _ in range(20):
        size = mutate_text(chance, chance.choice([b"20G", b"1.5MiB", b"1e3", b"nan", b"0x1p70T"]))
        done = subprocess.run([STEPTRACE, "record", b"--disk-budget=" + size], capture_output=True)
        assert done.returncode == 2
        assert b"takes a size" in done.stderr or b"needs -o DIR" in done.stderr
