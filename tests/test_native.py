"""The native example: its CPU twin, and its CUDA build on the mock driver."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from support import (
    BUILD,
    ROOT,
    STEPTRACE,
    assert_jumps_exactly,
    environment,
    marked_line,
    on_mock,
    record,
    report,
    run,
    steptrace,
)

EXAMPLE = ROOT / "examples" / "native"
TRAINER, TWIN = BUILD / "examples/native/trainer", BUILD / "examples/native/trainer_cpu"
WATCHDOG = ("--hang-timeout", 2, "--on-hang", "kill")
FAULTS = {
    "assert": ("fault", "embed"),
    "illegal": ("fault", "cross_entropy"),
    "misaligned": ("fault", "relu"),
    "gemm": ("library_error", None),
    "overrun": ("unseen_write", "broadcast_bias"),
    "uninitialised": ("uninitialised_read", "normalise"),
    "overflow": ("non_finite", "exponentiate"),
    "race": ("race", "add_noise"),
    "stuck": ("stuck", "mean_loss"),
}
TWIN_STATUS = {"assert": 134, "illegal": 139, "misaligned": 139}


def assert_named(verdict, fault, kernel):
    finding = verdict["findings"][0]
    assert (finding["kind"], finding["step"], finding["kernel"]) == (FAULTS[fault][0], 9, kernel)
    assert finding["source"]["line"] == marked_line(EXAMPLE / "trainer.c", fault)
    return finding


@pytest.mark.parametrize("program", [TWIN, TRAINER])
def test_healthy_run_is_unchanged_and_replays(tmp_path, program):
    recorded = record(tmp_path / "run", [program], "--snapshot-every", 1, "--launch-ring", env=on_mock())
    assert recorded.stdout == run(TWIN).stdout
    assert report("bisect", tmp_path / "run", status=0)["verdict"] == "clean"
    assert report("verify", tmp_path / "run", status=0)["intact"]
    for step in (0, 12, 19):
        assert_jumps_exactly(tmp_path / "run", step)
    assert report("replay", tmp_path / "run", "--step", 12, "--on-stream", status=0)["fidelity"] == "exact"
    for withheld in ("weights", "moments", "rng"):
        report("replay", tmp_path / "run", "--step", 12, "--withhold", withheld, status=1)


def test_device_digests_equal_the_hosts(tmp_path):
    record(tmp_path / "host", [TWIN])
    record(tmp_path / "device", [TRAINER], env=on_mock())
    assert report("diff", tmp_path / "host", tmp_path / "device", status=0)["verdict"] == "clean"


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_on_the_mock_is_named(tmp_path, fault):
    is_stuck = fault == "stuck"
    record(
        tmp_path / "run", [TRAINER, fault], *WATCHDOG * is_stuck, status=137 if is_stuck else 1, env=on_mock()
    )
    finding = assert_named(report("bisect", tmp_path / "run", status=1), fault, FAULTS[fault][1])
    if fault == "gemm":
        assert finding["op"] == "cublasSgemm_v2"
        assert "CUBLAS_STATUS_INVALID_VALUE" in finding["summary"]
        assert '"ldc": 16' in finding["details"][0]
    if fault == "misaligned":
        assert any('"alignment": [256, 4]' in each for each in finding["details"])


@pytest.mark.parametrize("fault", [each for each in FAULTS if each != "race"])
def test_fault_in_the_twin_is_named(tmp_path, fault):
    is_stuck = fault == "stuck"
    record(
        tmp_path / "run",
        [TWIN, fault],
        *WATCHDOG * is_stuck,
        status=137 if is_stuck else TWIN_STATUS.get(fault, 1),
    )
    assert_named(report("bisect", tmp_path / "run", status=1), fault, FAULTS[fault][1] or "gemm")


def test_fault_reported_three_launches_late(tmp_path):
    recorded = record(tmp_path / "run", [TRAINER, "illegal"], status=1, env=on_mock(MOCK_CUDA_DEPTH="3"))
    assert "cuStreamSynchronize" not in recorded.stderr  # a later launch got the error
    verdict = report("bisect", tmp_path / "run", status=1, env=on_mock(MOCK_CUDA_DEPTH="3"))
    assert_named(verdict, "illegal", "cross_entropy")
    assert verdict["replay"]["fidelity"] == "exact"


def test_sanitizer_command_replays_the_step(tmp_path):
    record(tmp_path / "a run", [TRAINER, "illegal"], status=1, env=on_mock())
    command = shlex.split(report("bisect", tmp_path / "a run", status=1)["next"])
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\necho "tool: $*"; shift 2; "$@"; exit $?\n')
    tool.chmod(0o755)
    result = run(*command, env=environment(PATH=f"{tmp_path}:{Path(STEPTRACE).parent}:/usr/bin:/bin"))
    assert f"tool: --tool memcheck {TRAINER} illegal" in result.stderr
    assert "4 steps run" in result.stdout
    assert "The step's failure came back" in result.stdout


@pytest.mark.parametrize(("fault", "status", "flags"), [("illegal", 1, ()), ("stuck", 137, WATCHDOG)])
def test_ring_names_the_kernel_before_any_replay(tmp_path, fault, status, flags):
    record(
        tmp_path / "run",
        [TRAINER, fault],
        "--launch-ring",
        "--snapshot-every",
        1,
        *flags,
        status=status,
        env=on_mock(),
    )
    shown = report("show", tmp_path / "run", status=0)
    assert (shown["symptom"]["step"], shown["symptom"]["kernel"]) == (9, FAULTS[fault][1])
    assert shown["snapshots"][-1] == 9  # it survived the ruined context
    assert report("verify", tmp_path / "run", status=0)["intact"]


def test_stuck_job_that_was_killed_from_outside(tmp_path):
    record(
        tmp_path / "run", ["timeout", "--preserve-status", "5", TRAINER, "stuck"], status=143, env=on_mock()
    )
    assert_named(report("bisect", tmp_path / "run", status=1), "stuck", "mean_loss")


@pytest.mark.parametrize("fault", ["gemm", "overrun", "race", "overflow"])
def test_two_runs(tmp_path, fault):
    record(tmp_path / "good", [TRAINER], env=on_mock())
    record(tmp_path / "bad", [TRAINER, fault], status=1, env=on_mock())
    finding = report("bisect", tmp_path / "good", tmp_path / "bad", status=1)["findings"][0]
    kind = "compute" if fault == "overflow" else FAULTS[fault][0]
    assert (finding["kind"], finding["step"], finding["kernel"]) == (kind, 9, FAULTS[fault][1])


def test_recording_adds_no_synchronisation(tmp_path):
    def blocking_calls(name, command):
        assert run(*command, env=on_mock(MOCK_CUDA_REPORT=str(tmp_path / name))).returncode == 0
        return [line for line in (tmp_path / name).read_text().splitlines() if line.startswith("block")]

    command = [STEPTRACE, "record", "-o", tmp_path / "run", "--launch-ring", "--events", "all", "--", TRAINER]
    assert blocking_calls("recorded", command) == blocking_calls("plain", [TRAINER])
    assert "optimizer::momentum_sgd(" in steptrace("events", tmp_path / "run", "--step", 3).stdout


@pytest.mark.parametrize("way", ["cmake", "pkg-config"])
def test_a_trainer_builds_against_the_installation(tmp_path, way):
    if way == "cmake":
        configure = ["cmake", "-S", EXAMPLE, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={sys.prefix}"]
        steps = [configure, ["cmake", "--build", tmp_path, "--target", "trainer_cpu"]]
    else:
        flags = run(
            "pkg-config",
            "--cflags",
            "--libs",
            "steptrace",
            env=environment(PKG_CONFIG_PATH=f"{sys.prefix}/lib/pkgconfig"),
        )
        sources = [EXAMPLE / "trainer.c", EXAMPLE / "backend_cpu.c"]
        steps = [["cc", *sources, *shlex.split(flags.stdout), "-lm", "-o", tmp_path / "trainer_cpu"]]
    for step in steps:
        built = run(*step)
        assert built.returncode == 0, built.stderr
    record(tmp_path / "run", [tmp_path / "trainer_cpu"])
    assert_jumps_exactly(tmp_path / "run", 7)


def test_doctor():
    def health(env):
        return {each["name"]: each["health"] for each in report("doctor", status=0, env=env)["checks"]}

    assert {"probe", "GPU", "digest kernel", "cuBLAS", "NCCL"} <= {
        name for name, each in health(on_mock()).items() if each == "works"
    }
    assert health(environment(CUDA_VISIBLE_DEVICES="")).get("digest kernel") is None
    assert re.search(
        r"^absent +never observed: kernels inside a CUDA graph", steptrace("doctor").stdout, re.MULTILINE
    )


@pytest.mark.exhaustive
def test_a_build_without_cuda(tmp_path):
    prefix = tmp_path / "with space"
    for step in (
        ["-S", ROOT, "-B", tmp_path / "build", "-DSTEPTRACE_CUDA=OFF", "-DSTEPTRACE_MOCKS=ON"],
        ["--build", tmp_path / "build"],
        ["--install", tmp_path / "build", "--prefix", prefix],
    ):
        assert run("cmake", *step).returncode == 0
    command, twin = prefix / "bin/steptrace", tmp_path / "build/examples/native/trainer_cpu"
    assert "left out of this build" in run(command, "doctor").stdout
    assert "lacks" in run(command, "record", "-o", tmp_path / "run", "--launch-ring", "--", twin).stderr
    run(command, "record", "-o", tmp_path / "run", "--", twin, "overflow")
    assert "exponentiate" in run(command, "bisect", tmp_path / "run").stdout
