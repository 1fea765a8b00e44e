"""record stays out of the job's way, and keeps secrets out of the trace."""

import os
import signal
import stat
import subprocess
import sys
import textwrap

import pytest
from support import (
    STEPTRACE,
    assert_jumps_exactly,
    contents,
    environment,
    job,
    record,
    report,
    run,
    steptrace,
)

LOOP = """
import torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def train(x):
    model(x).sum().backward()
    optimizer.step()
"""


def script(directory, text):
    path = directory / "job.py"
    path.write_text(LOOP + textwrap.dedent(text))
    return [sys.executable, path]


def test_status_and_streams_pass_through(tmp_path):
    result = record(tmp_path / "run", ["sh", "-c", "cat; exit 7"], status=7, input="hello")
    assert result.stdout == "hello"
    assert stat.S_IMODE((tmp_path / "run").stat().st_mode) == 0o700


def test_signals_reach_the_job(tmp_path):
    waiting = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done"
    command = [STEPTRACE, "record", "-o", tmp_path / "run", "--", "sh", "-c", waiting]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert report("show", tmp_path / "run", status=0)["status"] == "running"
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 9


def test_another_sitecustomize_runs_and_torch_is_not_imported(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'theirs'")
    probe = "import sys, sitecustomize; print(sitecustomize.MARK, 'torch' in sys.modules, sys.path)"
    env = environment(PYTHONPATH=str(tmp_path))
    result = record(tmp_path / "run", [sys.executable, "-c", probe], env=env)
    assert result.stdout == run(sys.executable, "-c", probe, env=env).stdout
    assert result.stdout.startswith("theirs False")


def test_no_step_names_the_explicit_api(tmp_path):
    assert "steptrace.step()" in record(tmp_path / "run", job("manual.py")).stderr
    verdict = report("bisect", tmp_path / "run", status=125)
    assert "steptrace.step()" in verdict["notes"][0]


def test_secrets_stay_out_and_a_wrappers_variables_come_back(tmp_path):
    command = script(
        tmp_path,
        """
        import os
        settings = {"token": os.environ.get("SERVICE_TOKEN"), "home": os.environ.get("PLAIN")}
        for _ in range(6):
            train(torch.ones(4))
            model.weight.data *= float(os.environ["DECAY"])
        """,
    )
    wrapper = tmp_path / "wrapper.sh"
    wrapper.write_text('DECAY=0.5 SERVICE_TOKEN=swordfish-1 MIRROR=https://me:swordfish-2@example.org "$@"')
    record(
        tmp_path / "run",
        ["sh", wrapper, *command],
        "--snapshot-every",
        1,
        env=environment(PLAIN="swordfish-3"),
    )
    assert not any(b"swordfish" in data for data, _ in contents(tmp_path / "run").values())
    assert_jumps_exactly(tmp_path / "run", 5)


def test_odd_objects_and_deleted_tensors(tmp_path):
    command = script(
        tmp_path,
        """
        import gc, weakref
        import numpy
        gc.disable()
        class Hostile:
            def __getattr__(self, name):
                raise SystemExit(name)
            __eq__ = __repr__ = __len__ = __hash__ = None
        def main():
            cycle = [Hostile(), torch.eye(3).to_sparse(), torch.empty(2, device="meta"), numpy.array([None])]
            cycle += [cycle, {(1, 2): 3}, 10**5000, torch.empty(0, 3), "\\ud800", torch.nn.LazyLinear(2)]
            for step in range(6):
                x = torch.randn(4)
                train(x)
                alive = weakref.ref(x)
                del x
                assert alive() is None
        main()
        """,
    )
    record(tmp_path / "run", command, "--snapshot-every", 1)
    assert_jumps_exactly(tmp_path / "run", 5)


def test_sparse_batches_and_nan_variables_are_restored(tmp_path):
    command = script(
        tmp_path,
        """
        marks = [0.0]
        for step, x in enumerate([torch.randn(3, 4).relu().to_sparse() for _ in range(8)]):
            marks.append((torch.zeros(()) / 0).item() if step == 3 else marks[-1])
            model.register_buffer("mark", torch.tensor(marks[-2]))
            train(x)
        """,
    )
    record(tmp_path / "run", command, "--snapshot-every", 1)
    assert_jumps_exactly(tmp_path / "run", 7)


def test_job_goes_on_when_the_trace_cannot_grow(tmp_path):
    command = job("module_level.py", "60")
    result = steptrace("record", "-o", tmp_path / "run", "--", "prlimit", "--fsize=200000", *command)
    assert (result.returncode, result.stdout) == (0, run(*command).stdout)
    assert "has a gap" in " ".join(report("show", tmp_path / "run", status=0)["notes"])
    assert report("bisect", tmp_path / "run", status=125)["verdict"] == "inconclusive"


def test_disk_budget_thins_snapshots_and_names_what_is_out_of_reach(tmp_path):
    result = record(
        tmp_path / "run", job("module_level.py", "200"), "--snapshot-every", 1, "--disk-budget", "2M"
    )
    assert "is used up" in result.stderr
    snapshots = report("show", tmp_path / "run", status=0)["snapshots"]
    assert {0, 128, 198, 199} <= set(snapshots)
    assert len(snapshots) < 100
    assert report("verify", tmp_path / "run", status=0)["intact"]
    assert "no longer reachable" in report("replay", tmp_path / "run", "--step", 50, status=2)["error"]
    assert_jumps_exactly(tmp_path / "run", 199)


def test_hang_is_noticed_and_ended(tmp_path):
    record(tmp_path / "run", job("faults.py", "hang"), "--hang-timeout", 8, "--on-hang", "kill", status=137)
    shown = report("show", tmp_path / "run", status=0)
    assert (shown["status"], shown["symptom"]["step"]) == ("hung", 9)


def test_deterministic_is_set_in_the_job_and_in_its_replay(tmp_path):
    text = """
        for _ in range(2):
            train(torch.ones(4))
            assert torch.are_deterministic_algorithms_enabled()
    """
    record(tmp_path / "run", script(tmp_path, text), "--deterministic")
    assert_jumps_exactly(tmp_path / "run", 1)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.exhaustive
def test_torchrun_is_recorded_and_replayed_without_it(tmp_path, ranks):
    command = script(
        tmp_path,
        """
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(8):
            train(torch.randn(4))
        torch.distributed.destroy_process_group()
        """,
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    record(tmp_path / "run", [*launcher, command[1]], "--snapshot-every", 1)
    assert report("show", tmp_path / "run", status=0)["ranks"] == ranks
    assert_jumps_exactly(tmp_path / "run", 6)


def test_device_tensors_go_through_host_copies(tmp_path):
    """Treats CPU tensors as a device's. This is the path of those that the library cannot reach."""
    pretend = (
        "import torch, runpy, sys\nfrom steptrace import _device\n_device.is_on_host = lambda _: False\n"
    )
    (tmp_path / "job.py").write_text(
        f"{pretend}runpy.run_path({str(job('everything.py')[1])!r}, run_name='__main__')"
    )
    record(tmp_path / "copied", [sys.executable, tmp_path / "job.py"], "--snapshot-every", 1)
    record(tmp_path / "direct", job("everything.py"))
    assert report("diff", tmp_path / "direct", tmp_path / "copied", status=0)["verdict"] == "clean"
    assert_jumps_exactly(tmp_path / "copied", 14)


def test_free_cores_change_no_digest(tmp_path):
    script = tmp_path / "wide.py"
    script.write_text(
        "import torch\n"
        "torch.manual_seed(0)\n"
        "model = torch.nn.Linear(1500, 1500)\n"
        "optimizer = torch.optim.SGD(model.parameters())\n"
        "for step in range(3):\n"
        "    model(torch.ones(1500)).sum().backward()\n"
        "    optimizer.step()\n"
    )
    record(tmp_path / "shared", [sys.executable, script])
    record(tmp_path / "alone", ["taskset", "-c", min(os.sched_getaffinity(0)), sys.executable, script])
    assert steptrace("diff", tmp_path / "shared", tmp_path / "alone").returncode == 0
    assert steptrace("verify", tmp_path / "shared").returncode == 0
