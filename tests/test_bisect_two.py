"""bisect and diff find where two runs part."""

import pytest
from support import job, marked_line, record, report, slow, where


@pytest.mark.parametrize(
    ("fault", "kind", "step", "op", "marker"),
    [
        ("relabel", "input", 0, "aten.add", "relabel"),
        ("torch_draw", "rng", 9, "aten.rand", "torch_draw"),
        slow("python_draw", "rng", 9, None, "python_draw"),
        slow("seed", "rng", 0, None, "seed"),
        slow("init", "state", 0, "aten.normal_", "init"),
        slow("weight", "state", 9, "aten.mul_", "weight"),
        ("learning_rate", "state", 9, None, "learning_rate"),
        slow("eval_mode", "state", 9, None, "eval_mode"),
        slow("stale_gradient", "state", 9, "aten.add_", "stale_gradient"),
        slow("stale_table", "compute", 4, "aten.add", "stale_table"),
        slow("argument", "compute", 9, "aten.gelu", "argument"),
        slow("extra_op", "compute", 9, "aten.clamp", "extra_op"),
        slow("jitter", "nondeterministic", 0, "test.jitter", "jitter"),
    ],
)
def test_cause_is_found(healthy, tmp_path, fault, kind, step, op, marker):
    record(tmp_path / "bad", job("faults.py", fault))
    finding = report("bisect", healthy, tmp_path / "bad", status=1)["findings"][0]
    assert where(finding) == (kind, step, op, marked_line("faults.py", marker))


@pytest.mark.exhaustive
def test_dataset_is_followed_when_one_run_has_only_its_first_snapshot(healthy, tmp_path):
    record(tmp_path / "bad", job("faults.py", "relabel"), "--snapshot-every", 100)
    finding = report("bisect", healthy, tmp_path / "bad", status=1)["findings"][0]
    assert where(finding) == ("input", 0, "aten.add", marked_line("faults.py", "relabel"))


def test_operator_that_the_bad_run_lacks(healthy, tmp_path):
    record(tmp_path / "good", job("faults.py", "extra_op"))
    finding = report("bisect", tmp_path / "good", healthy, status=1)["findings"][0]
    assert (finding["step"], finding["op"], finding["summary"]) == (
        9,
        "aten.clamp",
        "runs only in the good run",
    )


def test_equal_runs_are_clean_whatever_their_cadence(healthy, tmp_path):
    record(tmp_path / "again", job("faults.py"), "--snapshot-every", 7, "--events", "3-4")
    assert report("diff", healthy, tmp_path / "again", status=0)["verdict"] == "clean"
    assert report("bisect", healthy, tmp_path / "again", status=0)["verdict"] == "clean"


def test_run_that_agrees_until_it_fails_is_examined_alone(healthy, tmp_path):
    record(tmp_path / "bad", job("faults.py", "shape"), status=1)
    finding = report("bisect", healthy, tmp_path / "bad", status=1)["findings"][0]
    assert (finding["kind"], finding["step"]) == ("exception", 9)


def test_diff_uses_stored_events_and_runs_nothing(tmp_path):
    record(tmp_path / "good", job("faults.py"), "--events", 9)
    record(tmp_path / "bad", job("faults.py", "argument"), "--events", 9)
    verdict = report("diff", tmp_path / "good", tmp_path / "bad", status=1)
    assert (verdict["symptom"]["step"], verdict["replay"]) == (9, None)
    assert any("aten.gelu" in note for note in verdict["notes"])
