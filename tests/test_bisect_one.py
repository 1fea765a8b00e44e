"""bisect finds the cause of one run's failure."""

import sys

import pytest
from support import ROOT, environment, job, marked_line, record, report, slow, steptrace, where


def bisect(tmp_path, *faults, job_status, status=1, flags=()):
    record(tmp_path / "run", job("faults.py", *faults), *flags, status=job_status)
    return report("bisect", tmp_path / "run", status=status)


@pytest.mark.parametrize(
    ("faults", "job_status", "kind", "step", "op", "marker", "phase"),
    [
        slow("log", 0, "non_finite", 9, "aten.log", "log", "forward"),
        ("norm", 0, "non_finite", 9, "aten.div", "norm", "backward"),
        slow("no_labels", 0, "non_finite", 9, "aten.div", "no_labels", "forward"),
        slow("masked_row", 0, "non_finite", 9, "aten._softmax", "masked_row", "forward"),
        ("dormant", 0, "non_finite", 4, "aten.div", "dormant", "forward"),
        slow("python_nan", 0, "non_finite", 4, "aten.mean", "python_nan", "forward"),
        ("corrupt_sample", 0, "non_finite", 9, None, "loader", "data"),
        ("scaler log", 0, "non_finite", 9, "aten.log", "log", "forward"),
        slow("scaler norms", 0, "non_finite", 9, "aten.div", "norm", "backward"),
        slow("label", 1, "bad_index", 9, "aten.nll_loss_forward", "label", "forward"),
        slow("shape", 1, "exception", 9, "aten.mm", "shape", "forward"),
        slow("shape_at_once", 1, "exception", 0, "aten.mm", "shape", "forward"),
        slow("unreadable", 1, "exception", 9, None, "unreadable", None),
    ],
)
def test_cause_is_found(tmp_path, faults, job_status, kind, step, op, marker, phase):
    verdict = bisect(tmp_path, *faults.split(), job_status=job_status)
    assert where(verdict["findings"][0]) == (kind, step, op, marked_line("faults.py", marker))
    assert verdict["findings"][0]["phase"] == phase
    assert (verdict["replay"]["fidelity"], verdict["replay"]["symptom_reproduced"]) == ("exact", True)


def test_bad_index_has_its_value_limit_and_place(tmp_path):
    finding = bisect(tmp_path, "token", job_status=1)["findings"][0]
    assert where(finding) == ("bad_index", 9, "aten.embedding", marked_line("faults.py", "token"))
    assert f"index {2**53 + 1} is out of range: the limit is 50" in finding["summary"]
    assert finding["tensor"].endswith("[2, 4]")
    assert finding["module"] == "Model.embed"


@pytest.mark.exhaustive
def test_learning_rate_that_is_nan_is_named(tmp_path):
    finding = bisect(tmp_path, "nan_rate", job_status=0)["findings"][0]
    assert (finding["step"], finding["phase"]) == (9, "update")
    assert "a Python number that is NaN" in finding["summary"]
    assert "lr is NaN in Adam.param_groups[0]" in finding["details"]


def test_exit_0_with_nan_weights_has_failed(tmp_path):
    assert "Next: steptrace bisect" in record(tmp_path / "run", job("faults.py", "norm")).stderr
    shown = report("show", tmp_path / "run", status=0)
    assert (shown["status"], shown["symptom"]["kind"], shown["symptom"]["step"]) == (
        "failed",
        "non_finite",
        9,
    )


def test_exception_text_stays_text(tmp_path):
    verdict = bisect(tmp_path, "raise", "scaler", job_status=1)
    assert [where(each) for each in verdict["findings"]] == [
        ("exception", 9, None, marked_line("faults.py", "raise"))
    ]
    shown = steptrace("show", tmp_path / "run").stdout
    assert "<b>metric</b>" in shown
    assert "\x1b" not in shown


def test_healthy_runs_are_clean(healthy, tmp_path):
    assert report("bisect", healthy, status=0)["verdict"] == "clean"
    assert bisect(tmp_path, "scaler", job_status=0, status=0)["findings"] == []


def test_failure_that_does_not_recur_accuses_nothing(tmp_path):
    record(tmp_path / "run", job("faults.py", "once"), status=1, env=environment(FAIL_ONCE="1"))
    verdict = report("bisect", tmp_path / "run", status=125)
    assert "not reproduced" in verdict["reason"]
    assert [(each["step"], each["op"]) for each in verdict["findings"]] == [(9, None)]
    assert verdict["replay"]["symptom_reproduced"] is False
    assert any("FAIL_ONCE" in note for note in verdict["notes"])


def test_failure_without_evidence_is_inconclusive(tmp_path):
    verdict = bisect(tmp_path, "exit", job_status=3, status=125)
    assert (verdict["symptom"]["kind"], verdict["symptom"]["step"], verdict["findings"]) == ("exit", 9, [])


@pytest.mark.parametrize(("every", "fidelity"), [(1, "inexact"), slow(8, "approximate")])
def test_nondeterministic_job(tmp_path, every, fidelity):
    verdict = bisect(tmp_path, "jitter", "late_log", job_status=0, flags=("--snapshot-every", every))
    assert where(verdict["findings"][0]) == ("non_finite", 13, "aten.log", marked_line("faults.py", "log"))
    replay = report("replay", tmp_path / "run", "--step", 11, status=0)
    assert replay["fidelity"] == fidelity
    assert (replay["varying"]["op"], replay["varying"]["source"]["line"]) == (
        "test.jitter",
        marked_line("faults.py", "jitter"),
    )


def test_example(tmp_path):
    command = [sys.executable, "examples/overflow.py"]
    record(tmp_path / "run", command, status=1, cwd=ROOT)
    text = steptrace("bisect", tmp_path / "run").stdout
    assert "First bad operator: step 14" in text
    assert "examples/overflow.py:21   return (miss * miss).mean()" in text
    assert "which reaches 720" in text
    record(tmp_path / "fixed", [*command, "--fixed"], cwd=ROOT)
    assert report("bisect", tmp_path / "fixed", status=0)["verdict"] == "clean"


def test_compiled_code_is_examined_as_compiled(tmp_path):
    env = environment(
        TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"), TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS="0"
    )
    record(tmp_path / "run", job("inductor.py"), env=env)
    verdict = report("bisect", tmp_path / "run", status=1)
    finding = verdict["findings"][0]
    assert where(finding) == ("non_finite", 5, None, marked_line("inductor.py", "compiled"))
    assert finding["phase"] == "forward"
    assert finding["kernel"].startswith("cpp_fused")
    assert "sqrt" in finding["kernel"]
    assert verdict["replay"]["fidelity"] == "exact"


@pytest.mark.parametrize("is_about_it", [True, slow(False)])
def test_leftover_of_another_path(tmp_path, is_about_it):
    record(tmp_path / "run", job("leftover.py", *["unrelated"][is_about_it:]), status=1)
    findings = report("bisect", tmp_path / "run", status=1)["findings"]
    leftover = [("control_flow", 7, None, marked_line("leftover.py", "leftover"))]
    assert [where(each) for each in findings[:-1]] == leftover[:is_about_it]
    assert findings[-1]["kind"] == "exception"


@pytest.mark.exhaustive
def test_leftover_is_not_hidden_by_a_bad_number_before_the_exception(tmp_path):
    record(tmp_path / "run", job("leftover.py", "overflow"), status=1)
    findings = report("bisect", tmp_path / "run", status=1)["findings"]
    assert [where(each) for each in findings[:-1]] == [
        ("control_flow", 7, None, marked_line("leftover.py", "leftover")),
        ("non_finite", 11, "aten.mul", marked_line("leftover.py", "overflow")),
    ]


@pytest.mark.exhaustive
def test_slow_start_is_not_taken_for_the_hang_of_step_0(tmp_path):
    flags = ("--hang-timeout", 2, "--on-hang", "kill")
    steptrace("record", "-o", tmp_path / "run", *flags, "--", *job("slow_start.py"))
    verdict = report("bisect", tmp_path / "run", status=1)
    assert where(verdict["findings"][0]) == ("stuck", 0, None, marked_line("slow_start.py", "stuck"))
    assert verdict["replay"]["fidelity"] == "exact"
