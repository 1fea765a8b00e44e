"""NCCL's calls in the log of collectives, and the native example on several ranks. All on the mocks."""

import json
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import pytest
from support import (
    BUILD,
    ROOT,
    STEPTRACE,
    assert_jumps_exactly,
    job,
    marked_line,
    on_mock,
    record,
    report,
    run,
    slow,
)

TRAINER, SOURCE = BUILD / "examples/native/trainer", ROOT / "examples/native/trainer.c"
PROBE = Path(sys.prefix) / "lib/steptrace/libsteptrace_probe.so"
GROUP, ISSUED, COMPLETED, LIBRARY, FAILED = 8, 9, 10, 36, 1
EVENTS = ("--events", "all")
RING, WATCHDOG = "--launch-ring", ("--hang-timeout", 2, "--on-hang", "kill")
LOOP = """
for rank in $(seq 0 $(($0 - 1))); do RANK=$rank WORLD_SIZE=$0 MASTER_PORT=$PORT "$@" & ranks="$ranks $!"; done
for each in $ranks; do wait $each || status=$?; done
exit ${status:-0}
"""


def as_ranks(count, *command):
    return ["sh", "-c", LOOP, count, *command]


def surroundings(tmp_path, **extra):
    """Each run gets its own port and directory to meet in."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    (tmp_path / port).mkdir()
    return {"env": on_mock(PORT=port, TMPDIR=str(tmp_path / port), **extra), "cwd": tmp_path}


def record_calls(tmp_path, ranks, *arguments, flags=(), name="run"):
    command = as_ranks(ranks, *job("nccl_calls.py", *arguments))
    return record(tmp_path / name, command, RING, *flags, **surroundings(tmp_path))


def entries(trace, rank, kind):
    found = []
    for path in sorted(trace.glob(f"attempt-0/rank-{rank}/records-*.h5")):
        with h5py.File(path) as file:
            strings, rows = file["strings"][:].tobytes(), file["entries"][:]
        for row in rows[rows["kind"] == kind]:
            fields = {name: int(row[name]) for name in ("step", "ordinal", "parent", "line", "flags")}
            for name in ("name", "module", "file", "code", "detail", "error"):
                fields[name] = strings[row[name] :].partition(b"\0")[0].decode()
            found.append(SimpleNamespace(**fields))
    return found


def tickets(trace, rank, kind):
    return {(each.module, each.ordinal) for each in entries(trace, rank, kind)}


def lines(result):
    return sorted(result.stdout.splitlines())


def renamed_mock(tmp_path):
    copy = tmp_path / "libmock.so.2"
    copy.write_bytes((BUILD / "mock/libnccl.so.2").read_bytes().replace(b"libnccl.so.2", copy.name.encode()))
    return copy


@pytest.fixture(scope="module", params=[2, 3])
def trained(request, tmp_path_factory):
    directory, ranks = tmp_path_factory.mktemp("trained"), request.param
    flags = (RING, "--snapshot-every", 1, "--events", 5)
    result = record(directory / "run", as_ranks(ranks, TRAINER), *flags, **surroundings(directory))
    return SimpleNamespace(trace=directory / "run", ranks=ranks, lines=lines(result))


def test_recording_leaves_the_losses_unchanged(trained, tmp_path):
    plain = lines(run(*as_ranks(trained.ranks, TRAINER), **surroundings(tmp_path)))
    assert plain == trained.lines
    assert len({line.split()[-1] for line in plain}) == 20 * trained.ranks
    alone = run(TRAINER, env=on_mock()).stdout.splitlines()
    assert [f"rank 0 {line}" in plain for line in alone] == [True] + [
        False
    ] * 19  # the others' gradients count


def test_every_step_logs_its_all_reduces(trained):
    for rank in range(trained.ranks):
        (group,) = entries(trained.trace, rank, GROUP)
        assert (group.module, group.ordinal, json.loads(group.detail)) == (
            "nccl.0",
            rank,
            {"size": trained.ranks},
        )
        issued = entries(trained.trace, rank, ISSUED)
        assert [(each.step, each.ordinal, each.name) for each in issued] == [
            (number // 4, number, "all_reduce") for number in range(80)
        ]
        assert json.loads(issued[2].detail) == {"count": 256, "dtype": "float32", "reduction": "sum"}
        assert {each.line for each in issued[2::4]} == {marked_line(SOURCE, "skip")}
        assert tickets(trained.trace, rank, COMPLETED) == tickets(trained.trace, rank, ISSUED)


def test_entries_point_at_their_event(trained):
    events = [each.ordinal for each in entries(trained.trace, 1, LIBRARY) if each.name == "ncclAllReduce"]
    assert len(events) == 4
    for kind in (ISSUED, COMPLETED):
        linked = [each for each in entries(trained.trace, 1, kind) if each.parent >= 0]
        assert [(each.step, each.ordinal, each.parent) for each in linked] == [
            (5, 20 + index, event) for index, event in enumerate(events)
        ]


@pytest.mark.parametrize("flags", [(), ("--on-stream",)])
def test_ranks_replay_exactly(trained, flags):
    replay = report("replay", trained.trace, "--step", 12, *flags, status=0)
    assert (replay["fidelity"], replay["steps_run"]) == ("exact", 4)


def test_a_healthy_job_is_clean(trained):
    assert report("bisect", trained.trace, status=0)["verdict"] == "clean"


def bisect_fault(tmp_path, ranks, fault, *flags):
    command = as_ranks(ranks, TRAINER, fault)
    result = run(STEPTRACE, "record", "-o", "run", RING, *flags, "--", *command, **surroundings(tmp_path))
    assert result.returncode != 0
    verdict = report("bisect", tmp_path / "run", status=1)
    assert verdict["replay"]["fidelity"] == "exact"
    first = verdict["findings"][0]
    return verdict, (first["kind"], first["step"], first["rank"], first["source"]["line"])


@pytest.mark.parametrize("ranks", [2, slow(3)])
def test_a_skipped_all_reduce_is_named(tmp_path, ranks):
    verdict, cause = bisect_fault(tmp_path, ranks, "skip", *WATCHDOG)
    assert cause == ("collective_mismatch", 9, 1, marked_line(SOURCE, "instead"))
    assert any(
        f"trainer.c:{marked_line(SOURCE, 'skip')}" in each for each in verdict["findings"][0]["details"]
    )


@pytest.mark.parametrize("ranks", [slow(2), 3])
def test_a_nan_is_followed_through_the_all_reduce(tmp_path, ranks):
    verdict, cause = bisect_fault(tmp_path, ranks, "nan")
    assert cause == ("non_finite", 9, 1, marked_line(SOURCE, "nan"))
    assert (verdict["findings"][0]["kernel"], verdict["symptom"]["step"]) == ("divide", 10)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("fault", "kind"), [("illegal", "fault"), ("stuck", "stuck")])
def test_a_kernel_that_keeps_the_others_waiting_is_named(tmp_path, fault, kind):
    assert bisect_fault(tmp_path, 2, fault, *WATCHDOG)[1] == (kind, 9, 1, marked_line(SOURCE, fault))


def test_the_log_needs_no_ring_and_adds_no_synchronisation(tmp_path):
    def blocking_calls(name, *prefix):
        command = as_ranks(2, "env", f"LD_PRELOAD={PROBE}", TRAINER)
        result = run(*prefix, *command, **surroundings(tmp_path, MOCK_CUDA_REPORT=str(tmp_path / name)))
        assert result.returncode == 0
        return sorted(line for line in (tmp_path / name).read_text().splitlines() if line.startswith("block"))

    assert blocking_calls("recorded", STEPTRACE, "record", "-o", "run", "--") == blocking_calls("plain")
    assert len(tickets(tmp_path / "run", 0, COMPLETED)) == 80


def test_the_example_says_what_it_lacks(tmp_path):
    assert "needs several ranks" in run(TRAINER, "skip", env=on_mock()).stderr
    assert "not below WORLD_SIZE" in run(TRAINER, env=on_mock(RANK="2", WORLD_SIZE="2")).stderr
    (tmp_path / "libnccl.so.2").write_text("not a library")
    without = on_mock() | {"LD_LIBRARY_PATH": f"{tmp_path}:{BUILD / 'mock'}"}
    assert run(TRAINER, env=without).returncode == 0
    assert "need NCCL" in run(TRAINER, env=without | {"RANK": "0", "WORLD_SIZE": "2"}).stderr


def test_every_kind_of_call_through_dlsym(tmp_path):
    result = record_calls(tmp_path, 3, "every_call", "early")  # a call before attaching is not counted
    results = [line[4:] for line in result.stdout.splitlines() if line.startswith("1 1 ")]
    gathered = [10.0] * 4 + [11.0] * 4 + [12.0] * 4
    assert [json.loads(each) for each in results[:4]] == [[12.0] * 4, gathered, [33.0] * 4, [11.0] * 4]
    issued = [each for each in entries(tmp_path / "run", 1, ISSUED) if each.step == 0]
    floats = {"count": 4, "dtype": "float32"}
    assert [(each.name, each.module, each.ordinal, json.loads(each.detail)) for each in issued] == [
        ("all_reduce", "nccl.0", 0, floats | {"reduction": "max"}),
        ("all_gather", "nccl.0", 1, floats),
        ("reduce_scatter", "nccl.0", 2, floats | {"reduction": "sum"}),
        ("broadcast", "nccl.0", 3, floats | {"root": 1}),
        ("reduce", "nccl.0", 4, floats | {"reduction": "sum", "root": 1}),
        ("gather", "nccl.0", 5, floats | {"root": 0}),
        ("scatter", "nccl.0", 6, floats | {"root": 1}),
        ("all_to_all", "nccl.0", 7, floats),
        ("broadcast", "nccl.0", 8, {"count": 2, "dtype": "int64", "root": 0}),
        ("send", "nccl.0|1>2#0", 0, floats),
        ("recv", "nccl.0|0>1#0", 0, floats),
    ]
    assert tickets(tmp_path / "run", 1, COMPLETED) == tickets(tmp_path / "run", 1, ISSUED)
    assert_jumps_exactly(tmp_path / "run", 3)


def test_members_agree_on_names(tmp_path):
    def members(name):
        record_calls(tmp_path, 4, "communicators", name=name)
        groups = {}
        for rank in range(4):
            for each in entries(tmp_path / name, rank, GROUP):
                groups.setdefault(each.module, [None] * json.loads(each.detail)["size"])[each.ordinal] = rank
        return groups

    first, second = members("first"), members("second")
    lasting = {name: ranks for name, ranks in first.items() if name in second}
    assert lasting == {
        "nccl.0": [0, 1, 2, 3],
        "nccl.1": [3, 2, 1, 0],
        "nccl.0/0:5": [1, 2, 3],
        "nccl.0/1:0": [1, 0],
        "nccl.0/1:1": [3, 2],
        "nccl-rank1.0": [1, 1],
    }
    assert sorted(ranks for name, ranks in first.items() if name not in lasting) == [[0, 2], [1, 3]]


def test_pytorchs_calls_and_captured_ones_are_left_out(tmp_path):
    (tmp_path / "caller.c").write_text(
        "#define ALL void *a, void *b, long n, int type, int op, void *comm, void *stream\n"
        "int ncclAllReduce(ALL);\n"
        "int all_reduce(ALL) { return ncclAllReduce(a, b, n, type, op, comm, stream); }\n"
    )
    library = ("-shared", "-fPIC", "caller.c", BUILD / "mock/libnccl.so.2", "-o", "libtorch_cuda.so")
    assert run("cc", *library, cwd=tmp_path).returncode == 0
    assert "0 3 [61.0, 61.0, 61.0, 61.0]" in record_calls(tmp_path, 2, "unlogged").stdout
    issued = entries(tmp_path / "run", 0, ISSUED)
    assert [(each.ordinal, json.loads(each.detail)["count"]) for each in issued] == [(n, 3) for n in range(4)]


def test_a_blocking_replay_of_calls_that_cross_ends(tmp_path):
    assert "0 3 [62.0, 62.0, 62.0, 62.0]" in record_calls(tmp_path, 2, "crossing").stdout
    assert_jumps_exactly(tmp_path / "run", 1)


@pytest.mark.parametrize(
    ("how", "flags"), [((), EVENTS), (("polled",), ()), slow((), ()), slow(("polled",), EVENTS)]
)
def test_an_unanswered_call_is_not_complete(tmp_path, how, flags):
    record_calls(tmp_path, 2, "unanswered", "vanish", *how, flags=flags)
    trace = tmp_path / "run"
    assert [each.ordinal for each in entries(trace, 0, ISSUED)] == [0, 1, 2]
    assert {each.ordinal for each in entries(trace, 0, COMPLETED)} == {0, 1}
    if flags and not how:
        assert [each.step for each in entries(trace, 0, LIBRARY)] == [0, 1]


@pytest.mark.parametrize("flags", [EVENTS, slow(())])
def test_an_aborted_call_fails_although_its_stream_goes_on(tmp_path, flags):
    record_calls(tmp_path, 2, "unanswered", "abort", flags=flags)
    last = [each for each in entries(tmp_path / "run", 0, COMPLETED) if each.ordinal == 2]
    assert last[0].error == "the communicator was aborted"
    assert all(each.flags & FAILED for each in last)


def test_a_refused_call_fails_its_group(tmp_path):
    record_calls(tmp_path, 1, "refused")
    assert [(each.ordinal, each.error) for each in entries(tmp_path / "run", 0, COMPLETED)] == [
        (number, "invalid argument") for number in range(8)
    ]


def test_a_second_copy_of_nccl_is_left_alone(tmp_path):
    script = (
        "import ctypes, sys; first, second = map(ctypes.CDLL, ('libnccl.so.2', sys.argv[1]));"
        "second.ncclGroupStart(); print(first.ncclGroupEnd(), first.ncclGroupStart(), second.ncclGroupEnd())"
    )
    env = on_mock(LD_PRELOAD=str(PROBE))
    assert run(sys.executable, "-c", script, renamed_mock(tmp_path), env=env).stdout == "5 0 0\n"


@pytest.mark.exhaustive
def test_a_python_job_gets_its_line_in_every_step(tmp_path):
    env = on_mock(LD_PRELOAD=str(renamed_mock(tmp_path)))  # PyTorch needs the real one too
    record(tmp_path / "run", job("torch_nccl.py"), RING, "--events", 1, env=env)
    assert [(each.step, each.line) for each in entries(tmp_path / "run", 0, ISSUED)] == [
        (step, marked_line("torch_nccl.py", "reduce")) for step in range(3)
    ]
    assert [each.module for each in entries(tmp_path / "run", 0, GROUP)] == ["nccl-rank0.0"]
