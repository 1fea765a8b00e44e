"""`try` must neither hide a fix nor fake one."""

import shutil
import sys

import pytest
from support import JOBS, ROOT, job, launched, marked_line, record, report, slow, steptrace

SOURCE = (JOBS / "mendable.py").read_text()
ROOT_LINE = marked_line("mendable.py", "root")


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    home = tmp_path_factory.mktemp("try")
    shutil.copy(JOBS / "mendable.py", home / "train.py")
    record("run", [sys.executable, "train.py"], "--snapshot-every", 1, status=1, cwd=home)
    report("bisect", "run", status=1, cwd=home)
    return home


def attempt(home, *edits, flags=(), options=(), status):
    source = SOURCE
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    (home / "train.py").write_text(source)
    command = ["--", sys.executable, "train.py", *flags] if flags else []
    return report("try", "run", *options, *command, status=status, cwd=home)


MOVED = ("def main():", "# A remark\n\n\ndef main():")
CLAMPED = ("weight.sqrt()", "weight.clamp(min=0).sqrt()")


@pytest.mark.parametrize("options", [(), slow(("--jump",))])
def test_edit_that_moves_lines_is_found_at_its_event(failed, options):
    result = attempt(failed, MOVED, CLAMPED, options=options, status=0)
    difference = result["difference"]
    assert (result["failure"], result["replays"], result["recorded_data"]) == ("gone", 1, bool(options))
    assert (difference["step"], difference["op"]) == (6, "aten.clamp")
    assert difference["source"]["line"] == ROOT_LINE + 3


def test_edit_that_fixes_nothing(failed):
    result = attempt(failed, MOVED, status=1)
    assert (result["failure"], result["difference"]) == ("still_there", None)
    assert (result["after"]["kind"], result["after"]["step"]) == ("exception", 6)


@pytest.mark.parametrize("options", [(), slow(("--jump",))])
def test_fix_in_the_data_is_not_overwritten(failed, options):
    result = attempt(failed, flags=["--data", "cleaned"], options=options, status=0)
    assert not result["recorded_data"]
    assert result["difference"]["step"] == 6


@pytest.mark.exhaustive
def test_fix_that_skips_the_batch(failed):
    skip = ("        miss =", "        if weight.min() < 0:\n            continue\n        miss =")
    assert attempt(failed, skip, status=0)["failure"] == "gone"


@pytest.mark.exhaustive
def test_other_samples_are_no_fix(failed):
    assert "other samples" in attempt(failed, flags=["--data", "other"], status=125)["reason"]


@pytest.mark.exhaustive
def test_leaving_early_is_no_fix(failed):
    assert "ended before" in attempt(failed, flags=["--steps", "5"], status=125)["reason"]


@pytest.mark.exhaustive
def test_removing_the_check_is_no_fix(failed):
    result = attempt(failed, ('raise FloatingPointError("the loss is not finite")', "pass"), status=1)
    assert (result["failure"], result["after"]["kind"]) == ("still_there", "non_finite")


@pytest.mark.exhaustive
def test_another_failure(failed):
    result = attempt(failed, ("weight.sqrt()", "weight.abs().sqrt() * (1 // (step - 6))"), status=1)
    assert result["failure"] == "replaced"
    assert result["after"]["message"].startswith("ZeroDivisionError")


@pytest.mark.exhaustive
def test_fix_with_another_model_and_a_renamed_loop(failed):
    wider = attempt(failed, CLAMPED, flags=["--width", "5"], status=0)
    assert wider["restored_at"] is None
    renamed = attempt(failed, CLAMPED, ("main()", "train()"), status=0)
    assert renamed["restored_at"] is None


@pytest.mark.exhaustive
def test_lower_rate_is_not_hidden_by_the_recorded_weights(tmp_path):
    command = job("mendable.py", "--data", "healthy")
    record(tmp_path / "run", [*command, "--rate", 5], "--snapshot-every", 1, status=1)
    result = report("try", tmp_path / "run", "--", *command, status=0)
    assert any("train from the start" in note for note in result["notes"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rank", 3], "has no rank 3"),
        (["--step", 70], "never recorded"),
        (["--jump", "--no-jump"], "contradict"),
    ],
)
def test_bad_options(failed, flags, message):
    assert message in report("try", failed / "run", *flags, status=2)["error"]


@pytest.mark.parametrize(
    "script",
    [slow("overflow.py")]
    + [
        slow(f"reports/{name}.py")
        for name in ("hang", "bad_index", "misaligned", "inflight", "illegal_access")
    ],
)
def test_each_example_is_fixed_by_its_fix(tmp_path, script):
    path = ROOT / "examples" / script
    command = launched(2, path) if "/" in script else job(path)
    hangs = ["--hang-timeout", 10, "--on-hang", "kill"] if "hang" in script else []
    assert steptrace("record", "-o", tmp_path / "run", *hangs, "--", *command).returncode != 0
    # Without a verdict, the recorded command is run too, and must fail.
    result = report("try", tmp_path / "run", "--", *job(path, "--fixed"), status=0)
    assert result["replays"] >= 2
