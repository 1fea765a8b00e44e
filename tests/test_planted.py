"""Generated faults, of which `tests/planted/count.py` judges hundreds."""

import sys

import pytest
from support import ROOT, slow

sys.path.insert(0, str(ROOT / "tests" / "planted"))
from count import all_names
from generator import draw, script, truth
from judge import judge_fault, judge_healthy
from runner import run_case


@pytest.mark.parametrize(
    "name",
    [
        slow("race-0"),
        "exception-2",  # an evaluation has just logged a NaN
        "healthy-14",  # a pair, whose unwritten buffers differ
        slow("state-5"),  # so do these
        slow("nondeterministic-2"),  # and these
        slow("uninitialised_read-4"),  # and this one is read
        slow("non_finite-9"),  # a routine overflow comes first, and stays in DDP's bucket
        slow("unseen_write-2"),  # only the state shows it, beside a mask
        slow("input-2"),  # the dataset was changed long before the jump
        slow("state-4"),  # the stale gradient comes from the snapshot
        slow("replica_drift-1"),  # after the ranks have read their own losses
        slow("replica_drift-2"),  # at a hyperparameter's line
        slow("replica_drift-3"),  # at a draw
        slow("stuck-4"),  # the logs do not show who waits for the stuck kernel
    ],
)
def test_verdict_is_exact(tmp_path, name):
    result = run_case(name, tmp_path / name)
    assert (result["outcome"], result["why"]) == ("exact", "")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("seed", "name"),
    [
        (1, "control_flow-0"),  # an evaluation pass uses the container too
        (1, "input-1"),  # the replay sees the dataset being made
        (1, "collective_mismatch-1"),  # just after DDP has agreed on its buckets
        (1, "collective_mismatch-14"),  # just after an evaluation, which makes more calls
        (1, "unseen_write-2"),  # in step 1
        (1, "uninitialised_read-2"),  # it reaches the scaler through a collective
        (1, "nondeterministic-4"),  # the loss hides it, and a collective passes it on
        (1, "unseen_write-7"),  # only the longer replay runs the loader's operators
        (1, "collective_mismatch-7"),  # another size in step 1
        (1, "library_error-8"),  # the first micro-batch of each step is finite
        (1, "uninitialised_read-9"),  # the buffer is read in step 0
        (1, "exception-10"),  # the wrong shapes hold a routine overflow
        (1, "replica_drift-10"),  # the scaler skips the step in which the rate is set
        (2, "uninitialised_read-1"),  # the good run has fresh memory of that size too
        (2, "collective_mismatch-4"),  # the next layer's call takes the skipped one's place
        (2, "unseen_write-5"),  # an evaluation has just made a NaN
        (1, "library_error-3"),  # the operator around the call has other arguments
        (3, "library_error-5"),  # the difference is first met from the good run's side
        (3, "collective_mismatch-5"),  # a call is skipped in the step in which DDP agrees on its buckets
    ],
)
def test_verdict_is_exact_in_another_draw(tmp_path, seed, name):
    result = run_case(name, tmp_path / name, seed)
    assert (result["outcome"], result["why"]) == ("exact", "")


def test_every_case_is_a_script_with_a_line_to_blame():
    for name in all_names():
        case = draw(name)
        compile(script(case, False)[0], name, "exec")
        text = script(case, True)[0]
        compile(text, name, "exec")
        assert "#@" not in text
        assert text.splitlines()[truth(case).get("line", 1) - 1].strip()


@pytest.mark.parametrize(
    ("verdict", "changes", "outcome"),
    [
        ("found", {}, "exact"),
        ("found", {"step": 4}, "wrong"),
        ("found", {"module": "Net.layers.0"}, "wrong"),
        ("found", {"source": {"file": "operators.py", "line": 7}}, "wrong"),
        ("found", {"source": None}, "missed"),
        ("inconclusive", {}, "missed"),
        ("clean", {}, "wrong"),
    ],
)
def test_judge(verdict, changes, outcome):
    right = {"step": 3, "source": {"file": "bad.py", "line": 7}, "module": "Net.layers.1", "summary": ""}
    given = {"verdict": verdict, "reason": "why", "findings": [right | changes, right]}
    assert judge_fault(given, {"step": 3, "line": 7, "module": "layers.1"})[0] == outcome
    assert judge_healthy([given])[0] == {"clean": "exact", "found": "wrong"}.get(verdict, "missed")
