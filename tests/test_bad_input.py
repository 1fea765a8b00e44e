"""Bad input gets its cause and a next step, and nothing is overwritten."""

import random
import shutil

import h5py
import pytest
from support import contents, record, report, steptrace

READERS = [("show",), ("verify",), ("bisect",), ("replay", "--step", "1")]


def assert_refused(result, cause, status=2):
    assert result.returncode == status, result.stdout + result.stderr
    assert cause in result.stderr
    assert "Next: " in result.stderr


@pytest.mark.parametrize("reader", READERS)
def test_not_a_trace(tmp_path, reader):
    assert_refused(steptrace(*reader, tmp_path / "nowhere"), "No such file")
    assert_refused(steptrace(*reader, tmp_path), "is empty")
    (tmp_path / "notes").write_text("")
    assert_refused(steptrace(*reader, tmp_path), "is not a trace")
    result = steptrace(*reader, tmp_path / "notes")
    if reader[0] == "verify":  # it may be a pack that was cut short
        assert (result.returncode, "is damaged, or is no pack" in result.stdout) == (1, True)
    else:
        assert_refused(result, "a trace is a directory")


@pytest.mark.parametrize("reader", READERS)
def test_newer_format(copy, reader):
    with h5py.File(copy / "run.h5", "r+") as file:
        file.attrs["format_version"] = file.attrs["oldest_reader"] = 2
    assert_refused(steptrace(*reader, copy), "format 2, which is newer")


def test_any_flipped_bit_is_named(copy):
    chance = random.Random(0)
    for path in sorted(copy.rglob("*.h5")):
        whole = path.read_bytes()
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        assert path.name in " ".join(report("verify", copy, status=1)["problems"])
        path.write_bytes(whole)
    assert report("verify", copy, status=0)["intact"]


@pytest.mark.parametrize("damage", ["truncate", "empty", "remove"])
def test_damaged_records(healthy, copy, damage):
    path = max(copy.rglob("records-*"))
    if damage == "remove":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: 0 if damage == "empty" else 9000])
    assert path.name in report("verify", copy, status=1)["problems"][0]
    shown = report("show", copy, status=1)
    assert (shown["steps"], shown["symptom"]) == (1, None)
    assert any("gap from step 1 to its end" in note and path.name in note for note in shown["notes"])
    for command in (("bisect", copy), ("diff", healthy, copy), ("replay", copy, "--step", 9)):
        assert_refused(steptrace(*command), path.name)


def test_another_snapshot_stands_in_for_a_swapped_one(copy):
    rank = copy / "attempt-0" / "rank-0"
    shutil.copy(rank / "snapshot-000000003.h5", rank / "snapshot-000000008.h5")
    replay = report("replay", copy, "--step", 9, status=0)
    assert (replay["fidelity"], replay["started_at"]) == ("exact", 9)
    assert "snapshot-000000008.h5 is damaged: it was written as" in replay["notes"][0]


def test_stray_files_are_ignored(copy):
    for name in (".DS_Store", "attempt-0/rank-0/snapshot-000000003.h5.bak", "attempt-0/rank-0/records-x.h5"):
        (copy / name).write_text("stray")
    assert report("verify", f"{copy}/", status=0)["intact"]


def test_step_or_rank_that_was_never_recorded(healthy):
    assert_refused(steptrace("replay", healthy, "--step", 20), "has steps 0 to 19")
    assert_refused(steptrace("replay", healthy, "--step", 10**15), "never recorded")
    assert_refused(steptrace("replay", healthy, "--step", 1, "--rank", 1), "has no rank 1")
    assert_refused(
        steptrace("replay", healthy, "--step", 1, "--", "no-such-program"), "cannot run no-such-program"
    )


def test_output_directory_is_never_overwritten(copy, tmp_path):
    before = contents(tmp_path)
    assert_refused(steptrace("record", "-o", copy, "--", "touch", tmp_path / "ran"), "holds another run")
    assert_refused(steptrace("record", "-o", tmp_path, "--", "touch", tmp_path / "ran"), "is not empty")
    assert contents(tmp_path) == before


def test_command_that_does_not_exist(tmp_path):
    assert_refused(
        steptrace("record", "-o", tmp_path / "run", "--", "pyhton"), "pyhton: command not found", 127
    )
    assert not (tmp_path / "run").exists()
    record(tmp_path / "new" / "parents" / "run", ["true"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("frobnicate", "no command"),
        ("record -- true", "needs -o DIR"),
        ("record -o x", "needs a command"),
        ("record -o x --snapshot-every 0 -- true", "a number from 1 up"),
        ("record -o x --events 5-2 -- true", "steps such as"),
        ("record -o x --on-hang panic -- true", "wait or kill"),
        ("record -o x --disk-budget lots -- true", "a size"),
        ("replay x", "needs --step"),
        ("replay x --step -1", "a number from 0 up"),
        ("replay x --step 1 --withhold wieghts", "some of weights"),
        ("replay x --step 1 --nodes 2", "needs --launcher"),
        ("replay x --step 1 --launcher=", "takes a command"),
        ("show x --attempt last", "a number from 0 up"),
        ("node 1,2,3", "not a ticket"),
        ("show x --step 1", "unknown option --step"),
        ("show x y", 'unexpected argument "y"'),
        ("diff x", "needs two traces"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    assert_refused(steptrace(*arguments.split(), cwd=tmp_path), cause)
    assert list(tmp_path.iterdir()) == []


def test_errors_are_json_too(tmp_path):
    assert "No such file" in report("show", tmp_path / "nowhere", status=2)["error"]
