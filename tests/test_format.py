"""The golden traces open, and a reader written from docs/format.md sees in them what steptrace does."""

import json
import re
import shutil
import struct
import sys

import pytest
from plain_reader import Trace, digest, in_rows, named, read_file
from support import BUILD, ROOT, contents, marked_line, record, report, run

GOLDEN = ROOT / "traces"
BACKWARD, UPDATE, TAPE, VERDICT = 21, 22, 31, 65
INPUT, LOSS, ARGUMENT, SETTING, NOTE = 16, 17, 48, 50, 52
TRAINER = BUILD / "examples/native/trainer_cpu"
SHOWN = {
    "overflow": ("failed", 1, 3, "exception"),
    "hang": ("hung", 2, 3, "hang"),
    "native": ("finished", 1, 20, None),
    "killed": ("killed", 1, 9, "killed"),
    "baseline": ("finished", 1, 20, None),
    "thinned": ("finished", 1, 100, None),
}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """A copy of the golden ones, and one that today's steptrace wrote."""
    folder = shutil.copytree(GOLDEN, tmp_path_factory.mktemp("golden") / "traces")
    record(folder / "today", [TRAINER], "--snapshot-every", 12, "--events", 6)
    return folder


@pytest.mark.parametrize("name", SHOWN)
def test_golden_trace_opens(traces, tmp_path, name):
    trace, before = traces / name, contents(traces / name)
    assert report("verify", trace, status=0)["intact"]
    shown = report("show", trace, status=0)
    assert (shown["status"], shown["ranks"], shown["steps"], (shown["symptom"] or {}).get("kind")) == SHOWN[
        name
    ]
    status, verdict = (125, "inconclusive") if name == "thinned" else (0, "clean")
    assert report("diff", trace, trace, status=status)["verdict"] == verdict
    assert report("report", trace, "-o", tmp_path / "page.html", status=0)["bisected"] == (name == "overflow")
    report("report", trace, "-o", tmp_path / "timeline.json", status=0)
    assert json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
    assert contents(trace) == before


def test_golden_hang_says_who_waits(traces):
    shown = report("show", traces / "hang", status=0)
    assert (shown["symptom"]["rank"], shown["symptom"]["source"]["line"]) == (
        1,
        marked_line("golden.py", "sleeps"),
    )
    assert "rank 0 waits for rank 1" in shown["waits"][0]


def test_golden_traces_compare(traces):
    assert report("diff", traces / "baseline", traces / "native", status=0)["verdict"] == "clean"
    assert "first 9 steps" in report("diff", traces / "native", traces / "killed", status=125)["reason"]


def test_golden_pack_replays(traces):
    assert report("verify", traces / "pack.h5", status=0)["intact"]
    failing = report("replay", traces / "pack.h5", status=0)["failing_event"]
    assert (failing["op"], failing["source"]["line"]) == ("aten.mul", marked_line("golden.py", "overflows"))
    assert failing["computed"]


def test_golden_files_are_small_and_tell_of_no_machine():
    files = [data for data, _ in contents(GOLDEN).values()]
    assert sum(map(len, files)) < 1_600_000
    paths = {
        path for data in files for path in re.findall(rb"/(?:home|root|tmp|opt|work|mnt|var)/[\w.-]+", data)
    }
    neutral = b"/home/user", b"/opt/steptrace", b"/opt/python", b"/opt/lib"
    assert [path for path in paths if not path.startswith(neutral)] == []
    for name in SHOWN:
        assert named(Trace(GOLDEN / name).records(0)[0], SETTING).get("host", "node") == "node"


def test_the_digest_is_as_described():
    assert digest(b"") in (ROOT / "docs/format.md").read_text()


@pytest.mark.parametrize("name", [*SHOWN, "today"])
def test_plain_reader_sees_the_same_run(traces, name):
    trace, shown = Trace(traces / name), report("show", traces / name, status=0)
    files = [path for path in trace.root.rglob("*") if path.suffix in (".h5", ".spool")]
    assert sum(bool(trace.read(path)) for path in files) == report("verify", trace.root, status=0)["files"]
    (launch,) = trace.read(trace.root / "run.h5")
    assert [value.data.decode() for value in launch.values if value.role == ARGUMENT] == shown["command"]
    assert (len(trace.ranks), list(trace.snapshots(0))) == (shown["ranks"], shown["snapshots"])
    for rank in trace.ranks:
        records = trace.records(rank)
        assert (
            sum(entry.kind == UPDATE for entry in records) == shown["steps"] - shown["disk"]["dropped_steps"]
        )
        losses = {e.step: v.sample for e in records if e.kind == BACKWARD for v in e.values if v.role == LOSS}
        steps = report("dump", trace.root, "--rank", rank, status=0)["steps"]
        assert losses == {row["step"]: row["loss"] for row in steps if row["loss"] is not None}


def test_plain_reader_sees_what_the_budget_left(traces):
    trace, disk = Trace(traces / "thinned"), report("show", traces / "thinned", status=0)["disk"]
    inputs = {e.step: v for e in trace.records(0) for v in e.values if v.role == INPUT}
    assert sum(value.data is None for value in inputs.values()) == disk["digest_only_steps"] > 0
    assert 100 - len(inputs) == disk["dropped_steps"] > 0
    (costs,) = trace.read(trace.root / "attempt-0/rank-0/costs.h5")
    assert named(costs, SETTING)["disk_budget"] == disk["budget"] == 640 << 10


@pytest.mark.parametrize(
    ("name", "step"), [("overflow", 3), ("native", 6), ("baseline", 6), ("today", 6), ("pack.h5", 3)]
)
def test_plain_reader_sees_the_same_events(traces, name, step):
    entries = read_file(traces / name, "pack") if name == "pack.h5" else Trace(traces / name).records(0)
    events = [entry for entry in entries if entry.step == step and 32 <= entry.kind < 64]
    listed = report("events", traces / name, "--step", step, status=0)["list"]
    assert len(listed) > 10
    for event, printed in zip(
        sorted(events, key=lambda e: e.ordinal), sorted(listed, key=lambda e: e["ordinal"]), strict=True
    ):
        assert (event.name, event.line) == (printed["name"], (printed["source"] or {"line": 0})["line"])
        assert printed["detail"] in (json.loads(event.detail or "{}"), {"text": event.detail})
        assert [(v.name, v.dtype, v.shape, v.digest) for v in event.values] == [
            (v["name"], v["dtype"], v["shape"], v["digest"]) for v in printed["values"]
        ]


@pytest.mark.parametrize(("name", "step"), [("overflow", 3), ("killed", 9), ("today", 12)])
def test_plain_reader_sees_the_same_tensors(traces, tmp_path, name, step):
    report("dump", traces / name, "--step", step, "-o", tmp_path / "dumped", status=0)
    data = (tmp_path / "dumped").read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header, trace = json.loads(data[8:start]), Trace(traces / name)
    inputs = [v for entry in trace.records(0) if entry.step == step for v in entry.values if v.role == INPUT]
    state = [value for value in trace.snapshots(0)[step].values if value.role in (1, 3)]
    values = [value for value in state + inputs if value.dtype != "text"]
    assert len(values) > 4
    for value in values:
        first, end = header[value.name]["data_offsets"]
        assert (header[value.name]["shape"], data[start + first : start + end]) == (
            value.shape,
            in_rows(value),
        )


def test_the_golden_snapshot_has_what_is_hard_to_read(traces):
    path = traces / "overflow/attempt-0/rank-0/snapshot-000000003.h5"
    (snapshot,) = read_file(path)
    assert [1, 3] in [value.strides for value in snapshot.values]
    assert b"snapshot-000000000.h5" in path.read_bytes()
    assert any(
        json.loads(v.data).get("step") == 3 for v in snapshot.values if v.role == 10 and v.dtype == "text"
    )
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/format.md").read_text(), re.DOTALL)[1]
    *_, computed, stored = run(sys.executable, "-c", example, path).stdout.split()
    assert float(computed) == pytest.approx(float(stored))


def test_plain_reader_sees_the_same_verdict_and_tape(traces):
    packed = read_file(traces / "pack.h5", "pack")
    for entries in packed, read_file(*traces.glob("overflow/verdict-*")):
        finding = next(entry for entry in entries if entry.kind == VERDICT and entry.name == "finding")
        assert (named(finding, NOTE)["kind"], named(finding, NOTE)["op"]) == ("non_finite", "aten.mul")
        assert named(finding, SETTING)["line"] == marked_line("golden.py", "overflows")
    calls = [json.loads(entry.detail)["op"] for entry in packed if (entry.kind, entry.name) == (TAPE, "call")]
    assert "aten.mul.Tensor" in calls
