"""Real scripts that save, upload and resume: their replays are exact, and leave the world as it is."""

import http.server
import os
import shutil
import threading

import pytest
from support import assert_jumps_exactly, contents, job, launched, record, report, run, steptrace


@pytest.fixture
def server():
    """A stand-in for an object store. It counts connections, whether or not they make a request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def setup(self):
            self.server.connections += 1
            super().setup()

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as store:
        store.connections = 0
        thread = threading.Thread(target=store.serve_forever, args=(0.05,))
        thread.start()
        yield store
        store.shutdown()
        thread.join()


def state_of(folder):
    names = {path: os.readlink(path) if path.is_symlink() else None for path in folder.rglob("*")}
    return names, contents(folder), folder.stat().st_mtime_ns


def test_job_that_saves_logs_uploads_and_would_resume_past_its_end(tmp_path, server):
    output, url = tmp_path / "out", f"http://127.0.0.1:{server.server_port}/"
    command = job("resuming.py", output, 10, "--tensorboard", "--upload", url)
    record(tmp_path / "run", command, "--snapshot-every", 1)
    assert server.connections == 5
    assert [path.name for path in sorted(output.glob("checkpoint-*"))] == ["checkpoint-008", "checkpoint-010"]
    assert list(output.glob("board/events.out.tfevents.*"))
    before = state_of(output)
    replay = assert_jumps_exactly(tmp_path / "run", 8)
    assert any(f"127.0.0.1:{server.server_port}" in note for note in replay["notes"])
    assert (state_of(output), server.connections) == (before, 5)


@pytest.mark.exhaustive
def test_no_rank_resumes_from_what_the_first_saved_later(tmp_path):
    output = tmp_path / "out"
    assert run(*job("resuming.py", output, 2)).returncode == 0
    record(tmp_path / "run", launched(2, "resuming.py", output, 10), "--snapshot-every", 1)
    before = state_of(output)
    for step in (0, 6):
        assert report("replay", tmp_path / "run", "--step", step, status=0)["fidelity"] == "exact"
    assert state_of(output) == before


@pytest.mark.exhaustive
def test_bisect_of_a_resumed_job_that_has_since_gone_on(tmp_path, server):
    output, url = tmp_path / "out", f"http://127.0.0.1:{server.server_port}/"
    assert run(*job("resuming.py", output, 4)).returncode == 0
    command = job("resuming.py", output, 12, "--upload", url, "--overflow", 9)
    record(tmp_path / "run", command, "--snapshot-every", 1)
    before = state_of(output)
    verdict = report("bisect", tmp_path / "run", status=1)
    assert (verdict["findings"][0]["step"], verdict["findings"][0]["job_counter"]) == (5, "step = 9")
    assert verdict["replay"]["fidelity"] == "exact"
    assert report("try", tmp_path / "run", status=125)["failure"] == "inconclusive"
    assert (state_of(output), server.connections) == (before, 4)


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """A folder with a trace of a job that resumed from `start`, a checkpoint after four steps."""
    folder = tmp_path_factory.mktemp("resumed")
    assert run(*job("resuming.py", "first", 4), cwd=folder).returncode == 0
    (folder / "first/checkpoint-004").rename(folder / "start")
    command = job("resuming.py", "out", 12, "--resume", "start")
    record("run", command, "--snapshot-every", 3, cwd=folder)
    return folder


@pytest.mark.exhaustive
@pytest.mark.parametrize("step", [0, 2, 7])
def test_resumed_job_replays_without_its_checkpoint_and_flag(resumed, tmp_path, step):
    replay = report(
        "replay",
        resumed / "run",
        "--step",
        step,
        "--",
        *job("resuming.py", "out", 12),
        status=0,
        cwd=tmp_path,
    )
    assert (replay["fidelity"], replay["replays"]) == ("exact", 1)
    assert not list(tmp_path.iterdir())


@pytest.mark.exhaustive
def test_job_that_misses_its_checkpoint_is_said_not_to_have_started(resumed):
    command = job("resuming.py", "out", 12, "--resume", "gone")
    replay = report("replay", resumed / "run", "--step", 7, "--", *command, status=1)
    assert (replay["fidelity"], replay["steps_run"]) == ("diverged", 0)
    notes = " ".join(replay["notes"])
    assert "without the resume flag" in notes
    assert "the loop was run" not in notes


@pytest.mark.exhaustive
def test_starting_checkpoint_that_was_copied_back_later_is_found(resumed):
    shutil.rmtree(resumed / "out")
    os.utime(resumed / "start/state.pt")
    result = steptrace("replay", resumed / "run", "--step", 7)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "did not start without" in result.stderr


@pytest.mark.exhaustive
def test_resumed_trainer_replays_without_its_checkpoint_and_flag(tmp_path):
    assert run(*job("trainer.py", tmp_path / "first", "--keep", 3)).returncode == 0
    resume = ("--resume", tmp_path / "first/checkpoint-4")
    record(tmp_path / "run", job("trainer.py", tmp_path / "out", *resume), "--snapshot-every", 1)
    shutil.rmtree(tmp_path / "first")
    for step in (0, 5):
        command = job("trainer.py", tmp_path / "out")
        replay = report("replay", tmp_path / "run", "--step", step, "--", *command, status=0)
        assert (replay["fidelity"], replay["replays"]) == ("exact", 1), replay
