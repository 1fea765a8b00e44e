"""Recording leaves results alone, and a jump to any step is exact, for each shape of training loop."""

import shutil
import sys

import pytest
from support import JOBS, assert_jumps_exactly, contents, job, record, report, run, slow, steptrace


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    trace = tmp_path_factory.mktemp("everything") / "run"
    return trace, record(trace, job("everything.py"), "--snapshot-every", 1).stdout


@pytest.mark.parametrize(
    ("command", "steps", "replayed"),
    [
        (job("everything.py", "--workers", "2"), 24, [12]),
        (job("module_level.py", "30"), 30, [1, 29]),
        slow(job("two_optimizers.py"), 18, [9, 10, 14]),
        (job("manual.py", "--explicit"), 12, [0, 9]),
        slow(job("compiled.py", "model"), 8, [6]),
        slow(job("compiled.py", "step"), 8, [6]),
    ],
    ids=["workers", "module_level", "two_optimizers", "explicit_api", "compiled_model", "compiled_step"],
)
def test_loop_is_unchanged_and_replays(tmp_path, command, steps, replayed):
    recorded = record(tmp_path / "run", command, "--snapshot-every", 1)
    assert recorded.stdout == run(*command).stdout != ""
    shown = report("show", tmp_path / "run", status=0)
    assert (shown["steps"], shown["ranks"], shown["status"]) == (steps, 1, "finished")
    for step in replayed:
        assert_jumps_exactly(tmp_path / "run", step)


def test_every_class_of_state_is_unchanged_by_recording(everything):
    assert everything[1] == run(*job("everything.py")).stdout
    scales = [float(line.split()[1]) for line in everything[1].splitlines()]
    assert scales[2] < scales[1] < scales[0], "the warm-up must end before the optimizer has any moments"


@pytest.mark.parametrize("step", [slow(0), 2, 18, slow(23)])
def test_every_class_of_state_is_restored(everything, step):
    assert_jumps_exactly(everything[0], step)


@pytest.mark.parametrize(
    "withheld",
    ["moments", "inputs", "rng.numpy"]
    + [slow(name) for name in ("weights", "buffers", "scheduler", "scaler", "variables")]
    + [slow(f"rng.{name}") for name in ("torch", "python", "private")],
)
def test_withholding_state_diverges(everything, withheld):
    replay = report("replay", everything[0], "--step", 16, "--withhold", withheld, status=1)
    assert replay["fidelity"] == "diverged"
    assert replay["difference"]


def test_unseeded_job_rolls_forward_across_epochs(tmp_path):
    record(tmp_path / "run", job("everything.py", "--unseeded"), "--snapshot-every", 10)
    assert_jumps_exactly(tmp_path / "run", 0)
    assert assert_jumps_exactly(tmp_path / "run", 19, most_steps=12)["started_at"] == 10


def test_cost_does_not_grow_with_the_step(tmp_path):
    record(tmp_path / "run", job("module_level.py", "3001"), "--snapshot-every", 1)
    assert assert_jumps_exactly(tmp_path / "run", 3000)["steps_run"] == 4


def test_unverified_jump_falls_back_to_running_the_loop(tmp_path):
    record(tmp_path / "run", job("rebuilt.py"), "--snapshot-every", 1)
    replay = report("replay", tmp_path / "run", "--step", 9, status=0)
    assert (replay["fidelity"], replay["steps_run"]) == ("exact", 10)
    assert "could not be verified" in replay["notes"][0]


def test_edited_script_diverges_and_is_named(tmp_path):
    script = shutil.copy(JOBS / "module_level.py", tmp_path / "tràin me.py")
    record("a run/", [sys.executable, script.name, "4"], cwd=tmp_path)
    script.write_text(script.read_text().replace(".square()", ".abs()"))
    replay = report("replay", tmp_path / "a run", "--step", 2, status=1)
    assert replay["fidelity"] == "diverged"
    assert any("The source of tràin me.py differs" in note for note in replay["notes"])


def test_another_command_is_checked_against_the_recording(healthy):
    result = steptrace(
        "replay", healthy, "--step", 9, "--rank", 0, "--no-jump", "--", *job("faults.py", "extra_op")
    )
    assert result.returncode == 1
    assert "loss value differs at the backward call of step 9" in result.stdout
    assert "faults.py extra_op" in result.stderr.splitlines()[0]


def check_trainer(tmp_path, *arguments):
    command = job("trainer.py", tmp_path / "out", *arguments)
    plain = run(*job("trainer.py", tmp_path / "plain", *arguments))
    recorded = record(tmp_path / "run", command, "--snapshot-every", 1)
    assert recorded.stdout.splitlines()[-1] == plain.stdout.splitlines()[-1]
    assert report("show", tmp_path / "run", status=0)["steps"] == 12
    before = contents(tmp_path / "out")
    assert any(path.suffix == ".safetensors" for path in before)
    for step in (0, 6, 8, 11):  # 6 starts an epoch, and 8 follows a checkpoint
        assert_jumps_exactly(tmp_path / "run", step)
    assert contents(tmp_path / "out") == before


def test_trainer_replays_without_touching_its_checkpoints(tmp_path):
    check_trainer(tmp_path)


@pytest.mark.exhaustive
def test_trainer_with_distilgpt2(tmp_path):
    check_trainer(tmp_path, "--model", "distilbert/distilgpt2")
    shutil.rmtree(tmp_path)
