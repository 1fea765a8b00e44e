"""One flipped bit in a random operator's output is found at exactly that event."""

import random

import pytest
from support import environment, job, record, report, slow, steptrace, stored_entries

OPERATOR, WRITE, UNWRITTEN, GENERATOR = 32, 33, 4, 4
IN_CI = {1, 12}  # 12 turns a label into a bad index, which ends the job before a record differs
PHASES = ["forward", "backward", "update"]


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    """The good run, and its events with the number of earlier calls of the same operator in the step."""
    trace = tmp_path_factory.mktemp("flips") / "good"
    record(trace, job("flip.py"), "--snapshot-every", 1, "--events", "all")
    events, calls = [], {}
    for entry, name, values in stored_entries(trace):
        step = int(entry["step"])
        if entry["kind"] != OPERATOR or step == 0:
            continue
        calls[step, name] = calls.get((step, name), -1) + 1
        writes = (values["role"] == WRITE) & (values["flags"] & GENERATOR == 0)
        if writes.any() and not entry["flags"] & UNWRITTEN and name != "aten.lift_fresh":
            events.append((step, name, calls[step, name], int(entry["ordinal"]), PHASES[entry["phase"]]))
    return trace, events


def choose(events, seed):
    return random.Random(seed).choice([event for event in events if event[4] == PHASES[seed % 3]])


@pytest.mark.parametrize(
    "seed",
    [seed if seed in IN_CI else slow(seed) for seed in range(100)],
)
def test_flip_is_found(good, tmp_path, seed):
    trace, events = good
    step, name, occurrence, ordinal, phase = choose(events, seed)
    steptrace("record", "-o", tmp_path / "bad", "--", *job("flip.py", step, name, occurrence, seed))
    if steptrace("diff", trace, tmp_path / "bad").returncode == 0:
        assert report("bisect", trace, tmp_path / "bad", status=0)["verdict"] == "clean"
        pytest.skip("the flip was rounded or masked away, and changed no record")
    finding = report("bisect", trace, tmp_path / "bad", status=1)["findings"][0]
    found = finding["kind"], finding["step"], finding["op"], finding["event"], finding["phase"]
    assert found == ("compute", step, name, ordinal, phase)


@pytest.mark.exhaustive
def test_flip_that_does_not_recur_is_not_reproduced(good, tmp_path):
    command = job("flip.py", 6, "aten.addcdiv_", 2, 0, "FLIP_IF")
    record(tmp_path / "bad", command, env=environment(FLIP_IF="1"))
    verdict = report("bisect", good[0], tmp_path / "bad", status=125)
    assert "not reproduced" in verdict["reason"]
    assert [(each["step"], each["op"]) for each in verdict["findings"]] == [(6, None)]
    assert verdict["replay"]["symptom_reproduced"] is False
