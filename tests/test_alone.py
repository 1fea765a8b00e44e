"""One rank of several, replayed without its peers."""

import os
import shlex
import shutil

import h5py
import pytest
from cluster import launcher
from support import contents, environment, launched, marked_line, record, report, steptrace

STEP, RANK = 4, 1


def recording(trace, script, *arguments, ranks=3, flags=(), status=0):
    record(trace, launched(ranks, script, *arguments), "--snapshot-every", 1, *flags, status=status)
    return trace


def alone(trace, *flags, step=STEP, rank=RANK, status=0, **options):
    return report("replay", trace, "--step", step, "--rank", rank, *flags, status=status, **options)


def gather(trace, *flags, step=STEP, status=0, **options):
    return report("gather", trace, "--step", step, *flags, status=status, **options)


def gather_command(trace, step=STEP):
    return f"steptrace gather {shlex.quote(str(trace))} --step {step}"


def assert_exact(replay, through):
    seen = replay["fidelity"], replay["replays"], replay["alone"]["checked_through"]
    assert seen == ("exact", 1, through), replay


def digests(replay):
    return [(each["name"], [value["digest"] for value in each["values"]]) for each in replay["list"]]


def copy_with(trace, to, *ranks):
    shutil.copytree(trace, to)
    for directory in to.glob("attempt-0/rank-*"):
        if int(directory.name.removeprefix("rank-")) not in ranks:
            shutil.rmtree(directory)
    return to


def held_blobs(trace):
    """The digest and size of each payload in the gathered files."""
    found = []
    for path in trace.glob("gathered/*/*.h5"):
        with h5py.File(path) as file:
            found += [(row["digest_low"], row["size"]) for row in file["blobs"][:] if not row["file"]]
    return found


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return recording(tmp_path_factory.mktemp("sharded") / "rün 1", "exchanges.py", "fsdp", ranks=2)


@pytest.fixture(scope="module")
def gathered(sharded):
    trace = shutil.copytree(sharded, sharded.with_name("gathered [1]"))
    return trace, gather(trace)


@pytest.fixture(scope="module")
def whole(gathered):
    return alone(gathered[0], "--list")


def test_gathered_step_is_exact(gathered, whole):
    assert (gathered[1]["ranks"], gathered[1]["replay"]["fidelity"]) == ([0, 1], "exact")
    assert_exact(whole, "step")
    assert (whole["rank"], whole["alone"]["stand_in_events"], whole["alone"]["next"]) == (RANK, 0, None)


def test_passes_need_no_gathering_and_show_no_made_up_digest(sharded, whole):
    before = contents(sharded)
    replay = alone(sharded, "--list")
    assert_exact(replay, "backward")
    assert (replay["alone"]["micro_batches"], replay["alone"]["next"]) == (1, gather_command(sharded))
    assert any("Only part of the step was checked" in note for note in replay["notes"])
    assert {"aten.tanh_backward", "aten.native_batch_norm_backward"} <= {n for n, d in digests(replay) if d}
    assert replay["alone"]["stand_in_events"] > 0
    real = digests(whole)
    assert [each for each in digests(replay) if each[1] and each not in real] == []
    assert contents(sharded) == before


def test_what_is_sent_is_checked(gathered):
    replay = alone(gathered[0], status=1, env=environment(SKEW="1"))
    line = marked_line("exchanges.py", "backward")
    assert replay["fidelity"] == "diverged"
    assert "sent to reduce_scatter" in replay["difference"]
    assert f"exchanges.py:{line} in step {STEP}" in replay["difference"]


def test_payloads_are_stored_once_and_parameters_not_at_all(gathered):
    trace, result = gathered
    blobs = held_blobs(trace)
    assert len(blobs) == len(set(blobs))
    assert sum(size for _, size in blobs) == result["bytes"]
    padded = 4 * (258 * 6 + 258 * 2 + 2 * 257 + 2)  # the bytes of the parameters
    assert result["bytes"] == 4 * padded  # the gradients of the four steps that ran


def test_gathering_again_runs_nothing(gathered):
    before = contents(gathered[0])
    again = gather(gathered[0])
    assert (again["ranks"], again["replay"], again["bytes"]) == ([0, 1], None, 0)
    assert contents(gathered[0]) == before


def test_damaged_payload_is_found(gathered, tmp_path):
    trace = shutil.copytree(gathered[0], tmp_path / "run")
    assert report("verify", trace, status=0)["intact"]
    (path,) = trace.glob(f"gathered/*/rank-{RANK}.h5")
    with h5py.File(path) as file:
        offset = file["bytes"].id.get_offset()
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
    assert path.name in report("verify", trace, status=1)["problems"][0]
    assert f"{path.name} is damaged" in alone(trace, status=2)["error"]


def test_refusals_say_what_to_do(sharded, gathered, tmp_path):
    assert "has no rank 2: its ranks are 0 to 1" in alone(sharded, rank=2, status=2)["error"]
    assert "has no rank 2" in gather(sharded, "--rank", 2, status=2)["error"]
    assert "has steps 0 to 5" in alone(sharded, step=9, status=2)["error"]
    assert "has steps 0 to 5" in gather(sharded, step=9, status=2)["error"]
    assert not (sharded / "gathered").exists()
    assert alone(sharded, "--from", 2, status=2)["error"].endswith(gather_command(sharded))
    assert "--from 3 or later" in alone(gathered[0], "--from", 2, status=2)["error"]

    part = copy_with(gathered[0], tmp_path / "part", RANK)
    assert "lacks the files of rank 0" in alone(part, rank=0, status=2)["error"]
    assert "other ranks' snapshots" in alone(part, status=2)["error"]
    (part / "attempt-0" / f"rank-{RANK}" / "snapshot-000000002.h5").unlink()
    error = alone(part, step=2, status=2)["error"]
    assert "no snapshot of that very step" in error
    assert error.endswith(gather_command(part, 2))


def test_trace_that_cannot_be_added_to(sharded, tmp_path):
    trace = shutil.copytree(sharded, tmp_path / "run")
    if os.geteuid() == 0:  # who may write anywhere
        (trace / "gathered").touch()
    trace.chmod(0o500)
    error = gather(trace, status=2)["error"]
    trace.chmod(0o700)
    assert "cannot add to" in error
    assert "Next: copy the trace" in error


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("job", "is_data_parallel", "needs_snapshots"),
    [
        ("torch ddp", True, False),
        ("torch fsdp", True, True),
        ("zero 2", True, False),
        ("zero 3", True, True),
        ("pipeline", False, False),
        ("torch tensor", False, False),
    ],
)
def test_one_rank_of_three(tmp_path, job, is_data_parallel, needs_snapshots):
    script, *options = job.split()
    trace = recording(tmp_path / "run", f"parallel_{script}.py", *options)
    if is_data_parallel:
        assert_exact(alone(trace, step=7), "backward")
    else:
        assert alone(trace, step=7, status=2)["error"].endswith(gather_command(trace, 7))
    together = gather(trace, "--rank", RANK, step=7)["replay"]
    replay = alone(trace if needs_snapshots else copy_with(trace, tmp_path / "part", RANK), step=7)
    assert_exact(replay, "step")
    assert replay["events"] == together["events"]


@pytest.mark.exhaustive
def test_every_kind_of_exchange_through_a_launcher(tmp_path):
    trace = recording(tmp_path / "run", "exchanges.py", "every_kind")
    assert "nothing can stand in for the result of recv" in alone(trace, status=2)["error"]
    assert gather(trace, "--launcher", launcher(["env"], ["env"]), "--nodes", 2)["ranks"] == [0, 1, 2]
    blobs = held_blobs(trace)
    assert len(blobs) == len(set(blobs))
    assert_exact(alone(copy_with(trace, tmp_path / "part", RANK)), "step")


@pytest.mark.exhaustive
def test_buffers_come_from_rank_0_and_step_0_runs(tmp_path):
    trace = recording(tmp_path / "run", "exchanges.py", "ddp", ranks=2)
    assert_exact(alone(trace), "backward")
    assert_exact(alone(trace, step=0), "backward")
    assert gather(trace, status=1, env=environment(SKEW="1"))["ranks"] == []
    assert not (trace / "gathered").exists()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("kind", "reason"),
    [("shared_target", "forward pass needs the result of all_reduce"), ("store", "into the store")],
)
def test_what_only_peers_have_is_not_guessed(tmp_path, kind, reason):
    trace = recording(tmp_path / "run", "exchanges.py", kind, ranks=2)
    assert reason in alone(trace, status=2)["error"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["index", "nan", "skip"])
def test_failing_step(tmp_path, fault):
    trace = tmp_path / "run"
    flags = ("--snapshot-every", 1, "--hang-timeout", 8, "--on-hang", "kill")
    steptrace("record", "-o", trace, *flags, "--", *launched(2, "ranks.py", fault, STEP))
    if fault != "skip":
        assert alone(trace)["symptom_reproduced"]
    assert gather(trace)["replay"]["symptom_reproduced"]
    for rank in (0, 1):
        replay = alone(trace, rank=rank)
        assert_exact(replay, "step")
        assert replay["symptom_reproduced"]
