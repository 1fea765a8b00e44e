"""What the probe sees, and how device memory is saved. All of it is on the mock driver, or without any."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from support import (
    BUILD,
    assert_jumps_exactly,
    environment,
    job,
    marked_line,
    on_mock,
    record,
    report,
    run,
    slow,
    steptrace,
)

PROBE = Path(sys.prefix) / "lib/steptrace/libsteptrace_probe.so"


def events_of(tmp_path, wish):
    """Those of the wish alone, from a blocking replay."""
    record(tmp_path / "run", job("on_mock.py", wish), env=on_mock())
    replay = report("replay", tmp_path / "run", "--step", 5, "--list", status=0)
    assert replay["fidelity"] == "exact"
    return replay["list"][2:-1], replay["notes"]


def operands(event):
    return [(each["role"], each["name"], each["shape"]) for each in event["values"]]


def test_every_way_to_launch_is_seen(tmp_path):
    events, notes = events_of(tmp_path, "launches")
    resolved, per_thread, by_kernel_handle, cooperative, blind, copy, memset, graph = events
    kernels = ["mock_scale"] * 3 + ["mock_fill"] * 2
    assert [each["name"] for each in events] == [
        *kernels,
        "cuMemcpyDtoDAsync",
        "cuMemsetD32Async",
        "cuGraphLaunch",
    ]
    assert (resolved["detail"]["grid"], resolved["detail"]["block"]) == ([4096, 1, 1], [128, 1, 1])
    assert operands(resolved) == [
        ("read", "second", [16]),
        ("read", "first", [16]),
        ("write", "second", [16]),
    ]
    assert resolved["stream"] == by_kernel_handle["stream"] != per_thread["stream"]
    assert by_kernel_handle["detail"]["pointers"] == 2
    assert operands(cooperative)[0] == ("read", "argument 0", [64])
    assert operands(copy) == [("read", "first", [16]), ("write", "second", [16])]
    assert operands(memset) == [("write", "second", [8])]
    assert [each for each in events if not each["observed"]] == [blind, graph]
    assert any(note.startswith("Not observed") and "of 2 events" in note for note in notes)


def test_a_tma_descriptor_leads_to_its_buffer(tmp_path):
    (kernel,), _ = events_of(tmp_path, "tiled")
    assert operands(kernel) == [("read", "first", [16])]


def test_leftovers_in_a_block_do_not_reach_a_kernels_digest(tmp_path):
    digests = []
    for leftover in ("2", "3"):
        record(tmp_path / leftover, job("leftovers.py", leftover), "--launch-ring", env=on_mock())
        events = report("replay", tmp_path / leftover, "--step", 1, "--list", status=0)["list"]
        digests.append([each["values"][-1]["digest"] for each in events if each["name"] == "mock_fill"])
    (littered, inside), (littered_otherwise, inside_again) = digests
    assert littered != littered_otherwise
    assert inside == inside_again


def test_library_calls_hold_their_kernels(tmp_path):
    events, _ = events_of(tmp_path, "libraries")
    calls = [each for each in events if each["parent"] is None]
    product, broadcast, group = calls
    assert [each["name"] for each in calls] == ["cublasGemmStridedBatchedEx", "ncclBcast", "ncclAllReduce"]
    assert {each["parent"] for each in events if each["kind"] == "kernel"} == {
        each["ordinal"] for each in calls
    }
    assert product["detail"] == {
        **{"m": 2, "n": 2, "k": 2, "batch": 3, "transpose": "TN", "lda": 2, "ldb": 2, "ldc": 2},
        **{"types": ["float32"] * 3, "compute_type": 68, "math_mode": 3, "alignment": [256, 4, 256]},
    }
    assert operands(product)[-1] == ("write", "second", [3, 2, 2])
    assert operands(broadcast) == [("read", "first", [16]), ("write", "first", [16])]
    assert [name for role, name, _ in operands(group) if role == "write"] == ["second", "received 1"]


def test_snapshots_overlap_the_step_and_hold_many_tensors(tmp_path):
    env = on_mock(MOCK_CUDA_REPORT=str(tmp_path / "report"))
    record(tmp_path / "run", job("on_mock.py", "many"), "--snapshot-every", 1, env=env)
    copies = re.findall(r"dtoh 400000 stream (\d+)", (tmp_path / "report").read_text())
    assert copies == ["2"] * 7  # the job's stream is 1, and the digest kernel makes step 0's copy
    assert report("show", tmp_path / "run", status=0)["snapshots"] == list(range(8))
    assert report("verify", tmp_path / "run", status=0)["intact"]
    assert_jumps_exactly(tmp_path / "run", 6)


def test_a_torn_snapshot_is_never_kept(tmp_path):
    recorded = record(tmp_path / "run", job("on_mock.py", "early"), "--snapshot-every", 1, env=on_mock())
    assert "weights changed before the update" in recorded.stderr
    snapshots = report("show", tmp_path / "run", status=0)["snapshots"]
    assert 1 not in snapshots
    assert snapshots[-3:] == [5, 6, 7]
    assert report("verify", tmp_path / "run", status=0)["intact"]
    assert_jumps_exactly(tmp_path / "run", 6)


def test_a_fault_that_the_job_never_notices(tmp_path):
    record(tmp_path / "run", job("on_mock.py", "trap", "unchecked"), env=on_mock())
    verdict = report("bisect", tmp_path / "run", status=1)
    assert (verdict["symptom"]["kind"], verdict["symptom"]["step"]) == ("fault", 5)
    assert [(each["kind"], each["step"], each["kernel"]) for each in verdict["findings"]] == [
        ("fault", 5, "mock_trap")
    ]


def test_a_refused_launch_is_named_unless_it_had_nothing_to_do(tmp_path):
    record(tmp_path / "run", job("on_mock.py", "refused"), status=1, env=on_mock())
    (finding,) = report("bisect", tmp_path / "run", status=1)["findings"]
    assert (finding["kind"], finding["step"], finding["kernel"]) == ("library_error", 5, "mock_scale")
    assert "CUDA_ERROR_INVALID_VALUE" in finding["summary"]


def test_a_host_crash_keeps_the_records_that_were_on_their_way(tmp_path):
    record(tmp_path / "run", job("on_mock.py", "crash"), status=139, env=on_mock(MOCK_CUDA_DEPTH="0"))
    verdict = report("bisect", tmp_path / "run", status=1)
    assert (verdict["symptom"]["step"], verdict["findings"][0]["kind"], verdict["findings"][0]["step"]) == (
        5,
        "fault",
        5,
    )


def test_memory_that_the_kernel_cannot_reach_goes_through_the_host(tmp_path):
    record(tmp_path / "here", job("on_mock.py"), env=on_mock())
    recorded = record(tmp_path / "there", job("on_mock.py"), env=on_mock(MOCK_CUDA_ELSEWHERE="1"))
    assert recorded.stderr.count("which makes the job wait") == 1
    assert report("diff", tmp_path / "here", tmp_path / "there", status=0)["verdict"] == "clean"
    assert_jumps_exactly(tmp_path / "there", 6)


def test_a_bad_buffer_ends_the_recording_and_not_the_job(tmp_path):
    result = steptrace("record", "-o", tmp_path / "run", "--", *job("on_mock.py", "too_long"), env=on_mock())
    assert result.returncode == 0
    assert 'cannot register the buffer "long": it is not all in device memory' in result.stderr


def test_events_need_to_have_been_stored(healthy):
    assert "--list" in report("events", healthy, "--step", 3, status=2)["error"]


def test_an_installation_with_a_space_in_its_path(tmp_path):
    assert run("cmake", "--install", BUILD, "--prefix", tmp_path / "a b").returncode == 0
    command, trainer = tmp_path / "a b/bin/steptrace", BUILD / "examples/native/trainer"
    run(command, "record", "-o", tmp_path / "run", "--launch-ring", "--", trainer, "illegal", env=on_mock())
    assert "First bad kernel" in run(command, "bisect", tmp_path / "run").stdout
    shutil.rmtree(tmp_path / "a b")
    assert report("bisect", tmp_path / "run", status=1)["findings"][0]["kernel"] == "cross_entropy"


def test_a_later_preload_still_finds_the_next_symbol(tmp_path):
    (tmp_path / "later.c").write_text(
        '#include <dlfcn.h>\nint getppid(void) { return dlsym(RTLD_NEXT, "getppid") == getppid ? 1 : 2; }\n'
    )
    assert (
        run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "later.c", "-o", "later.so", cwd=tmp_path).returncode
        == 0
    )
    script = "import ctypes, os; print(os.getppid(), hasattr(ctypes.CDLL(None), 'ncclSend'))"
    env = environment(LD_PRELOAD=f"{PROBE}:{tmp_path}/later.so")
    assert run(sys.executable, "-c", script, env=env).stdout == "2 False\n"


def test_pytorchs_real_libraries_bind_to_the_wrappers(tmp_path):
    env = environment(LD_DEBUG="bindings", LD_DEBUG_OUTPUT=str(tmp_path / "loader"), LD_BIND_NOW="1")
    recorded = record(tmp_path / "run", job("real_libraries.py"), "--launch-ring", "--events", 1, env=env)
    assert recorded.stdout == run(*job("real_libraries.py")).stdout
    pattern = r"libsteptrace_probe\.so \[0\]: normal symbol"
    lines = run(
        "sh",
        "-c",
        f"grep -hE '/lib(torch|c10)_cuda.so \\[0\\] to .*{pattern}' loader.*; rm loader.*",
        cwd=tmp_path,
    )
    bound = set(re.findall(r"`(\w+)'", lines.stdout))
    assert {"cublasSgemm_v2", "cublasGemmEx", "cublasGemmStridedBatchedEx", "cublasLtMatmul"} <= bound
    assert {"ncclAllReduce", "ncclAllGather", "ncclReduceScatter", "ncclSend", "ncclGroupEnd"} <= bound
    assert any("reportMemoryUsageToProfiler" in name for name in bound)
    (call,) = (
        each
        for each in report("events", tmp_path / "run", "--step", 1, status=0)["list"]
        if each["kind"] == "library"
    )
    assert [call["detail"][key] for key in ("m", "n", "k", "lda", "ldb", "ldc")] == [3, 7, 5, 8, 6, 16]
    assert (call["detail"]["types"], call["detail"]["alignment"]) == (["bfloat16"] * 3, [256, 2, 256])
    assert call["error"].startswith("CUBLAS_STATUS_")
    assert call["source"]["file"].endswith("real_libraries.py")


@pytest.mark.parametrize(
    ("fault", "status", "kind", "op", "kernel"),
    [
        ("nested", 0, "non_finite", "test.amplify", "mock_scale"),
        slow("bare", 0, "non_finite", None, "mock_scale"),
        slow("assert", 1, "fault", "test.check", "mock_assert"),
        slow("trap", 1, "fault", None, "mock_trap"),
    ],
)
def test_kernels_get_their_operator_and_python_line(tmp_path, fault, status, kind, op, kernel):
    record(
        tmp_path / "run", job("torch_on_mock.py", fault), status=status, env=on_mock(CUDA_LAUNCH_BLOCKING="1")
    )
    verdict = report("bisect", tmp_path / "run", status=1)
    finding = verdict["findings"][0]
    assert (finding["kind"], finding["step"], finding["op"], finding["kernel"]) == (kind, 5, op, kernel)
    assert verdict["replay"]["fidelity"] == "exact"
    if op:
        assert finding["source"]["line"] == marked_line("torch_on_mock.py", fault)
    else:  # the innermost line of the job's own code
        assert "cuLaunchKernel" in finding["source"]["code"]


def test_unwritten_memory_is_found_when_every_fill_ends_in_the_same_nan(tmp_path):
    record(tmp_path / "run", job("canonical_nans.py"), "--deterministic", status=1)
    finding = report("bisect", tmp_path / "run", status=1)["findings"][0]
    assert (finding["kind"], finding["step"]) == ("uninitialised_read", 3)
    assert finding["source"]["line"] == marked_line("canonical_nans.py", "uninitialised")
