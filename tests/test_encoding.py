"""The trees of docs/format.md. Baselines hold their digests, so the text itself is a promise."""

import json

import pytest
from plain_reader import Trace
from support import assert_jumps_exactly, job, record

CALL = 20


def at_call(trace):
    (call,) = (each for each in Trace(trace).records(0) if (each.step, each.kind) == (3, CALL))
    return {value.name: value.data for value in call.values}


@pytest.fixture(scope="module")
def oddities(tmp_path_factory):
    trace = tmp_path_factory.mktemp("oddities") / "trace"
    printed = record(trace, job("oddities.py", 601), "--snapshot-every", 5).stdout
    return trace, printed, at_call(trace)


def as_text(tree):
    return json.dumps(tree, separators=(",", ":")).encode()


def sparse(path):
    return ["sparse", *(["tensor", f"{path}.{part}", "cpu"] for part in ("indices", "values")), [2, 2], True]


def test_variables_that_changed_are_encoded(oddities):
    same = ["same"]
    assert oddities[2]["__main__"] == as_text(
        {
            "box": {"moving": 3},
            "count": {"calls": 4},
            "slotted": {"count": 3},
            "step": 3,
            "numbers": [
                "list",
                [3, -0.0, 1e22, float("inf"), ["nan", "000000000000f8ff"], None, True, 2**70],
            ],
            "text": '3 "é\\\n\udcff😀',
            "mapping": ["dict", [["a", 3], [2.5, ["list", [3, same]]], [None, same]]],
            "kinds": ["tuple", [["list", [3]], ["deque", [["set", [3]]]]]],
            "size": ["tuple", [7, 9]],
            "activation": "gelu",
            "small": ["number", "float32", 3.0],
            "grid": ["array", "__main__.grid"],
            "extra": [
                "dict",
                [["sample", same], ["sparse", sparse("__main__.extra['sparse']")], ["again", same]],
            ],
        }
    )


def test_a_batch_is_encoded_whole_but_for_the_strings_of_its_objects(oddities):
    first = ["tensor", "input.0", "cpu"]
    tree = {"0": first, "sample": {"weight": 0.5}, "sparse": sparse("input.sparse"), "again": first}
    assert oddities[2]["input"] == as_text(tree | {"mask": 1})


def test_constant_tables_leave_room_for_what_changes(tmp_path):
    record(tmp_path / "trace", job("tables.py"))
    assert json.loads(at_call(tmp_path / "trace")["__main__"])["world"]["position"][0] == "tensor"


def test_no_reference_is_kept_or_lost(oddities):
    are_counts_equal, blocks_added = oddities[1].split()
    assert are_counts_equal == "True"
    assert int(blocks_added) < 400  # in 500 steps, so one a step would show


def test_they_are_restored(oddities):
    assert_jumps_exactly(oddities[0], 5)


def test_a_signal_handlers_error_reaches_the_job(tmp_path):
    assert record(tmp_path / "trace", job("alarmed.py")).stdout == "too slow\n"
