"""The adapter reuses what it found in earlier steps, and must still see every change."""

import json
from collections import defaultdict

import h5py
import pytest
from support import job, record

CALL, UPDATE = 20, 22
WEIGHT, BUFFER, MOMENT = 1, 2, 3


def points(trace):
    """By step and kind, the rows of the values by their names."""
    found = defaultdict(dict)
    for path in trace.glob("attempt-0/rank-0/records-*.h5"):
        with h5py.File(path) as file:
            strings, values = file["strings"][:].tobytes(), file["values"][:]
            for entry in file["entries"][:]:
                for row in values[entry["first_value"] :][: entry["value_count"]]:
                    name = strings[row["name"] : strings.index(0, row["name"])].decode()
                    found[entry["step"], entry["kind"]][name] = row
    return found


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    trace = tmp_path_factory.mktemp("changing") / "trace"
    printed = record(trace, job("changing.py"), "--snapshot-every", "1000").stdout
    return list(map(json.loads, printed.splitlines())), points(trace)


def test_every_record_holds_the_tensors_of_its_step(changing):
    printed, recorded = changing
    assert len(printed) == 29
    for step, expected in enumerate(printed):
        rows = recorded[step, UPDATE]
        own = {name: row["norm"] for name, row in rows.items() if row["role"] in (WEIGHT, BUFFER)}
        in_model = {name: norm for name, norm in own.items() if name.startswith("Sequential.")}
        assert in_model == pytest.approx(expected["norms"], rel=1e-5), expected["change"]
        moments = [row["norm"] for name, row in rows.items() if row["role"] == MOMENT and "[" in name]
        assert sorted(moments) == pytest.approx(expected["moments"], rel=1e-5), expected["change"]


def test_settings_variables_and_generators_change_in_the_record_when_they_do_in_the_job(changing):
    printed, recorded = changing
    private = {f"__main__.generators[{index}]" for index in range(3)}
    expected = {
        "modes": ["eval", "freeze"],
        "Adam.param_groups[0]": ["rate", "type"],
        "__main__": ["attribute", "nested", "function"],
        "python": ["python", "gauss", "cached gauss"],
        "numpy": ["normal", "cached normal"],
        **{name: ["generators", "cached halves"] for name in private},
    }
    for name, changes in expected.items():
        digests = [recorded[step, CALL][name]["digest_low"] for step in range(len(printed))]
        seen = [
            printed[step]["change"] for step in range(3, len(printed)) if digests[step] != digests[step - 1]
        ]
        assert seen == changes, name
