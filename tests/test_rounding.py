"""Between runs that differ by rounding, a wrong operator is named and a sound one is not."""

import math
import sys

import pytest
import support
from support import environment, job, marked_line, record, report, slow, where

OTHERS = {"threads": {"OMP_NUM_THREADS": "2"}, "processor": {"ATEN_CPU_CAPABILITY": "default"}, "none": {}}
GOOD_RUNS = {}


def noisy(trace, arguments, other="none"):
    env = environment(OMP_WAIT_POLICY="passive", **OTHERS[other])
    record(trace, job("noisy.py", *arguments.split()), env=env)
    return trace


@pytest.fixture
def good(tmp_path_factory):
    def recorded(arguments):
        if arguments not in GOOD_RUNS:
            GOOD_RUNS[arguments] = noisy(tmp_path_factory.mktemp("good") / "run", arguments)
        return GOOD_RUNS[arguments]

    return recorded


def bisect(good, tmp_path, base, plant, other, status):
    verdict = report("bisect", good(base), noisy(tmp_path / "bad", f"{base} {plant}", other), status=status)
    assert [line.partition(":")[0] for line in verdict["differences"]] == [other] * (other != "none")
    return verdict


@pytest.mark.parametrize(
    ("base", "other", "plant", "op", "step"),
    [
        ("transformer", "threads", "override --start 3 --once", "aten.gelu", 3),
        slow("transformer", "processor", "mode --op aten.native_layer_norm_backward", None, 0),
        slow("convolution", "threads", "mode --op aten.convolution_backward --start 4 --once", None, 4),
        slow("convolution", "processor", "custom --start 2", "test.squash", 2),
        slow("transformer", "processor", "edit --start 2", "aten.mul", 2),
        slow("convolution", "threads", "scalar --start 1 --once", "aten.mul", 1),
        slow("transformer --bf16", "processor", "mode --op aten.addmm --start 2", None, 2),
        slow("transformer --jitter", "none", "custom --start 3", "test.squash", 3),
        slow("transformer --steps 40", "threads", "mode --op aten.mm --start 27 --once", None, 27),
    ],
)
def test_error_of_one_percent_is_named(good, tmp_path, base, other, plant, op, step):
    finding = bisect(good, tmp_path, base, f"--plant {plant}", other, 1)["findings"][0]
    assert (finding["kind"], finding["step"], finding["op"]) == ("compute", step, op or plant.split()[2])
    if op:
        assert finding["source"]["line"] == marked_line("noisy.py", plant.split()[0])


@pytest.mark.parametrize(
    ("base", "other"),
    [
        slow("transformer", "threads"),
        slow("transformer", "processor"),
        slow("convolution", "threads"),
        slow("convolution", "processor"),
        slow("transformer --bf16", "processor"),
    ],
)
def test_nothing_is_blamed_for_rounding(good, tmp_path, base, other):
    verdict = bisect(good, tmp_path, base, "", other, 0)
    assert (verdict["symptom"]["kind"], verdict["findings"]) == ("divergence", [])
    assert "rounding only" in verdict["reason"]


@pytest.mark.parametrize(("plant", "kind"), [slow("label", "input"), slow("rate", "state")])
def test_other_data_or_settings_are_found_through_noise(good, tmp_path, plant, kind):
    verdict = bisect(good, tmp_path, "transformer", f"--plant {plant} --start 3", "threads", 1)
    assert where(verdict["findings"][0]) == (kind, 3, None, marked_line("noisy.py", plant))


def test_replay_on_another_machine_differs_by_rounding(good):
    command = ["env", "ATEN_CPU_CAPABILITY=default", *job("noisy.py", "transformer")]
    replay = report("replay", good("transformer"), "--step", 0, "--", *command, status=0)
    assert (replay["fidelity"], replay["rounding"]["verdict"]) == ("inexact", "clean")
    assert replay["rounding"]["differences"][0].startswith("processor")


@pytest.mark.exhaustive
def test_error_that_creeps_up_in_a_custom_operator_is_not_clean(good, tmp_path):
    bad = noisy(tmp_path / "bad", "convolution --plant custom --size 0.000128 --doubling", "threads")
    result = support.steptrace("bisect", good("convolution"), bad)
    assert result.returncode in (1, 125), result.stdout
    assert "test.squash, forward" in result.stdout


@pytest.mark.exhaustive
def test_sound_operators_stay_within_the_limit(tmp_path):
    record(tmp_path / "run", job("awkward.py"))
    replay = report("replay", tmp_path / "run", "--step", 0, "--rounding", "--list", status=0)
    figures = [(event["name"], event["rounding"]) for event in replay["list"] if event["rounding"]]
    assert 0 < max(each.get("error", 0) for _, each in figures) < 32
    unjudged = {name for name, each in figures if "unjudged" in each}
    assert {"aten.nextafter", "aten.bernoulli_", "aten.argmax"} <= unjudged
    assert not {"aten._fused_adamw_", "aten.convolution_backward"} & unjudged
    assert any(name == "aten._to_copy" and "error" in each for name, each in figures)


@pytest.mark.parametrize(("flags", "said"), [slow(["--rounding"], "off by"), slow([], "another result")])
def test_pack_names_a_wrong_kernel_of_the_machine_that_made_it(tmp_path, flags, said):
    trace = noisy(tmp_path / "run", "transformer --plant override --start 2")
    report("pack", trace, "--step", 2, "-o", tmp_path / "step.h5", *flags, status=0)
    replay = report("replay", tmp_path / "step.h5", status=1, env=environment(**OTHERS["processor"]))
    finding = replay["rounding"]["findings"][0]
    assert where(finding) == ("compute", 2, "aten.gelu", marked_line("noisy.py", "override"))
    assert said in finding["summary"]
    assert replay["rounding"]["verdict"] == ("found" if flags else "inconclusive")


@pytest.mark.exhaustive
def test_sound_pack_differs_by_rounding_on_another_machine(good, tmp_path):
    report("pack", good("transformer"), "--step", 2, "-o", tmp_path / "step.h5", status=0)
    replay = report("replay", tmp_path / "step.h5", status=0, env=environment(**OTHERS["processor"]))
    assert (replay["fidelity"], replay["rounding"]["verdict"]) == ("inexact", "clean")


@pytest.mark.exhaustive
def test_gpu_operators_have_a_reference():
    result = support.run(sys.executable, support.JOBS / "stand_ins.py")
    errors = [float(line) for line in result.stdout.split()]
    assert len(errors) == 4, result.stderr
    assert all(not math.isnan(each) and each < 32 for each in errors)
