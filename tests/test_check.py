"""Baselines, and checks against them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import h5py
import pytest
from disturbance import eventually
from repository import COMPILE, Repository, blamed
from support import BUILD, ROOT, STEPTRACE, contents, launched, marked_line, record, run, slow, steptrace

CHANGE = (7, 0, "scale", "training/nightly.c", marked_line("nightly.c", "change"))
GELU = ("aten.gelu", "training/nightly_model.py", marked_line("nightly_model.py", "change"))
TWO_RANKS = ["sh", "-c", 'export WORLD_SIZE=2; RANK=0 ./job "$@" & RANK=1 ./job "$@"; wait', "sh"]


@pytest.fixture
def repo(tmp_path):
    made = Repository(tmp_path, "nightly.c")
    made.build()
    return made


def baseline(repo, *flags, job=("./job",), **variables):
    return repo.report("baseline", "-o", "base", *flags, "--", *job, status=0, **variables)


def check(repo, *job, status, cause, flags=(), **variables):
    verdict = repo.report("check", "base", *flags, "--", *job, status=status, **variables)
    assert verdict["cause"] == cause, verdict
    return verdict


def change_code(repo):
    repo.commit("Change the factor", "nightly.c", "CHANGE (-1)", "CHANGE 7")
    repo.build()


def stored_bytes(directory):
    return b"".join(data for data, _ in contents(directory).values())


def test_baseline_is_read_like_a_trace_but_not_replayed(repo):
    made = baseline(repo, "--steps", 9, "--events", 7, job=["./job", "steps=100000000", "pause=1"])
    assert (made["steps"], made["commit"], made["dirty"]) == (9, repo.first, False)
    shown = repo.report("show", "base", status=0)
    assert (shown["status"], shown["steps"], shown["snapshots"]) == ("finished", 9, [])
    assert repo.first[:12] in shown["notes"][0]
    assert repo.report("verify", "base", status=0)["intact"]
    assert "accumulate" in [
        each["name"] for each in repo.report("events", "base", "--step", 7, status=0)["list"]
    ]
    assert "no weights" in repo.report("replay", "base", "--step", 3, status=2)["error"]
    before = contents(repo.directory / "base")
    record("run", ["./job", "change=7"], cwd=repo.directory)
    assert repo.report("diff", "base", "run", status=1)["symptom"]["step"] == 7
    for pair in (("base", "run"), ("run", "base")):
        assert blamed(repo.report("bisect", *pair, status=1))[:3] == CHANGE[:3]
    assert contents(repo.directory / "base") == before


def test_baseline_holds_no_data_path_or_secret(repo):
    secrets = [
        "--api-key",
        "s3cret1",
        "--token=s3cret2",
        "--master-addr=s3cret3",
        "https://s3cret4/x?a=s3cret5",
    ]
    job = [
        "env",
        "MY_SETTING=1",
        repo.directory / "job",
        *secrets,
        f"--data={repo.root}/x",
        "/home/s3cret6/y",
    ]
    baseline(repo, job=job, HF_TOKEN="s3cret7", NCCL_SOCKET_IFNAME="s3cret8", PYTHONPATH="/s3cret9")
    stored = stored_bytes(repo.directory / "base")
    for private in ("s3cret", "HF_TOKEN", str(repo.root.parent), sys.prefix, os.uname().nodename + "\0"):
        assert private.encode() not in stored
    assert repo.report("show", "base", status=0)["command"][-2:] == ["--data=../x", ".../y"]
    assert "s3cret" not in json.dumps(check(repo, *job, "change=3", status=1, cause="code"))
    for path in (repo.directory / "base").rglob("records-*.h5"):
        with h5py.File(path) as file:
            kept = set(file["blobs"]["digest_low"])
            assert all(value["role"] >= 48 for value in file["values"][:] if value["digest_low"] in kept)


def test_committed_baseline_names_the_event_in_another_checkout(repo, tmp_path):
    baseline(repo, "--events", 7)
    change_code(repo)
    repo.git("clone", ".", tmp_path / "other")
    shutil.rmtree(repo.root)
    repo.directory = tmp_path / "other" / "training"
    repo.build()
    flags = ("-o", "new", "--junit", "j.xml", "--markdown", "m.md")
    verdict = check(repo, "./job", "steps=100000000", "pause=1", status=1, cause="code", flags=flags)
    assert (blamed(verdict), verdict["steps"], verdict["replay"]["fidelity"]) == (CHANGE, 7, "exact")
    assert "step 7, rank 0, scale" in ElementTree.parse(repo.directory / "j.xml").find(".//failure").get(
        "message"
    )
    assert "nightly.c" in (repo.directory / "m.md").read_text()
    assert repo.report("replay", "new", "--step", 7, status=0)["fidelity"] == "exact"


def test_missing_events_are_rebuilt_from_the_commit(repo):
    baseline(repo, job=["./job", "data=1"])
    change_code(repo)
    verdict = check(repo, "./job", "data=1", status=1, cause="code")
    assert (verdict["findings"][0]["step"], verdict["findings"][0]["kernel"]) == (7, None)
    assert verdict["next"] == "steptrace check base --rebuild -- ./job data=1"
    verdict = check(repo, "./job", "data=1", status=1, cause="code", flags=("--rebuild", "--build", COMPILE))
    assert verdict["rebuilt"] and blamed(verdict) == CHANGE
    verdict = check(repo, "./job", "data=1", status=1, cause="code", flags=["--rebuild"])
    assert not verdict["rebuilt"] and "--build" in " ".join(verdict["notes"])


def test_any_rank_is_compared(repo):
    baseline(repo, "--events", 7, job=TWO_RANKS)
    for _ in range(5):
        check(repo, *TWO_RANKS, status=0, cause="none")
    assert blamed(check(repo, *TWO_RANKS, "change=7", status=1, cause="code")) == (7, 1, *CHANGE[2:])
    assert check(repo, "./job", status=125, cause="environment")["changes"]["environment"] == [
        "ranks: 2, now 1"
    ]


def test_full_trace_serves_as_the_baseline(repo):
    record("base", ["./job"], cwd=repo.directory)
    check(repo, "./job", status=0, cause="none")
    assert blamed(check(repo, "./job", "change=7", status=1, cause="code")) == CHANGE
    assert "full trace" in repo.report("check", "base", "--accept", "--", "./job", status=2)["error"]
    change_code(repo)  # its replay now runs the new code
    assert check(repo, "./job", status=1, cause="code")["findings"][0]["kernel"] is None


@pytest.mark.parametrize(
    ("job", "status", "cause", "step"),
    [
        (["./job", "steps=100000000"], 0, "none", None),
        (["./job", "steps=20", "change=15", "fail=16"], 0, "none", None),
        (["./job", "fail=5"], 1, "failure", 5),
        (["./job", "end=5"], 1, "failure", 5),
        (["./job", "change=5", "fail=5"], 1, "failure", 5),
        (["./job", "change=4", "fail=5"], 1, "code", 4),
        (["sh", "-c", "./job; exit 3"], 1, "failure", 12),
        (["./job", "unseeded=1"], 125, "nondeterminism", 0),
        (["./job", "fail=0"], 125, "does_not_run", 0),
        (["./absent"], 125, "does_not_run", 0),
        (["true"], 125, "does_not_run", None),
    ],
)
def test_causes_are_told_apart(repo, job, status, cause, step):
    baseline(repo)
    before = contents(repo.directory / "base")
    verdict = check(repo, *job, status=status, cause=cause)
    assert (verdict["symptom"] or {}).get("step") == step
    assert contents(repo.directory / "base") == before


def test_changed_environment_is_not_blamed_on_the_code(repo):
    baseline(repo, job=["./job", "data=1"])
    check(repo, "./job", "data=1", status=0, cause="none", MKL_CBWR="AUTO")
    change_code(repo)
    verdict = check(repo, "./job", "data=1", status=125, cause="environment", MKL_CBWR="AUTO")
    assert verdict["changes"]["environment"] == ["MKL_CBWR: unset, now AUTO"]
    flags = ("--rebuild", "--build", COMPILE)
    check(repo, "./job", "data=1", status=1, cause="code", flags=flags, MKL_CBWR="AUTO")
    (repo.directory / "data/offset.txt").write_text("0.5")
    check(repo, "./job", "data=1", status=125, cause="environment", flags=flags, MKL_CBWR="AUTO")


def test_only_a_sound_run_becomes_the_baseline(repo):
    for fault, status in (("fail=5", 1), ("nan=5", 1), ("fail=0", 125)):
        assert repo.report("baseline", "-o", "base", "--", "./job", fault, status=status)["baseline"] is None
        assert not (repo.directory / "base").exists()
    baseline(repo, "--steps", 10)
    (repo.directory / "base/README").write_text("mine")
    before = contents(repo.directory / "base")
    assert "not empty" in repo.report("baseline", "-o", "base", "--", "./job", status=2)["error"]
    for faults, status in ((["change=2", "fail=8"], 1), (["nan=5"], 1), (["unseeded=1"], 125)):
        assert not repo.report("check", "base", "--accept", "--", "./job", *faults, status=status)["accepted"]
        assert contents(repo.directory / "base") == before
    assert check(repo, "./job", "change=2", status=0, cause="code", flags=["--accept"])["accepted"]
    assert check(repo, "./job", "change=2", status=0, cause="none")["steps"] == 10
    assert (repo.directory / "base/README").read_text() == "mine"
    assert not list(repo.directory.glob(".steptrace-*"))


@pytest.mark.parametrize("ending", ["limit", "watchdog", signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_behind(repo, ending):
    baseline(repo)
    flags = {"limit": ["--time-limit", "3"], "watchdog": ["--hang-timeout", "1", "--time-limit", "120"]}
    process = subprocess.Popen(
        [STEPTRACE, "check", "base", "--json", *flags.get(ending, []), "--", "./job", "hang=5"],
        cwd=repo.directory,
        env=repo.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    processes = next(line for line in process.stderr if "hanging" in line).split()[-2:]
    if ending not in flags:
        process.send_signal(ending)
    output, _ = process.communicate(timeout=200)
    if ending in flags:
        expected = (125, "time_limit") if ending == "limit" else (1, "failure")
        assert (process.returncode, json.loads(output)["cause"]) == expected
    else:
        assert process.returncode == -ending
    assert not any(Path("/proc", each).exists() for each in processes)
    assert not Path(f"/dev/shm/nightly-{processes[0]}").exists()
    if ending == signal.SIGKILL:
        eventually(lambda: not list(repo.scratch.iterdir()))
    assert not list(repo.scratch.iterdir())


def test_processes_of_the_calling_shell_are_left_alone(repo):
    baseline(repo)
    script = '"$0" check base --json -- ./job change=0 > >(cat)'
    ended = run("bash", "-c", script, STEPTRACE, cwd=repo.directory, env=repo.environment())
    assert (ended.returncode, json.loads(ended.stdout)["replay"]["fidelity"]) == (1, "exact")


def test_git_bisect_run_skips_what_does_not_run(repo, tmp_path):
    repo.report("baseline", "-o", tmp_path / "base", "--", "./job", status=0)
    repo.commit("Break", "nightly.c", "int main", "int mane")
    repo.commit("Mend", "nightly.c", "int mane", "int main")
    culprit = repo.commit("Change", "nightly.c", "CHANGE (-1)", "CHANGE 7")
    repo.git("bisect", "start", repo.commit("Nothing"), repo.first)
    repo.git(
        "bisect",
        "run",
        STEPTRACE,
        "check",
        tmp_path / "base",
        "--",
        "sh",
        "-c",
        f"cd training && {COMPILE} && ./job",
    )
    assert repo.git("rev-parse", "refs/bisect/bad") == culprit


def test_launches_are_compared_on_the_mock_driver(repo):
    trainer, mock = BUILD / "examples/native/trainer", {"LD_LIBRARY_PATH": str(BUILD / "mock")}
    baseline(repo, "--events", 9, "--launch-ring", job=[trainer], **mock)
    check(repo, trainer, status=0, cause="none", **mock)
    assert blamed(check(repo, trainer, "overflow", status=1, cause="code", **mock))[:3] == (
        9,
        0,
        "exponentiate",
    )


def torch_job(ranks, *arguments):
    launcher = launched(ranks, "")[:-1] if ranks > 1 else [sys.executable]
    return [*launcher, "nightly.py", *arguments]


@pytest.mark.parametrize("ranks", [1, slow(2)])
def test_pytorch_operator_is_named_although_its_code_is_gone(tmp_path, ranks):
    repo = Repository(tmp_path, "nightly.py", "nightly_model.py")
    baseline(repo, "--steps", 20, "--events", 14, job=torch_job(ranks, 100000))
    assert str(tmp_path).encode() not in stored_bytes(repo.directory / "base")
    check(repo, *torch_job(ranks, 100000), status=0, cause="none")
    repo.edit("nightly_model.py", '"none"', f'"tanh" if step >= 14 and rank == {ranks - 1} else "none"')
    verdict = check(repo, *torch_job(ranks, 100000), status=1, cause="code")
    assert blamed(verdict) == (14, ranks - 1, *GELU)
    assert "nightly_model.py has changed" in verdict["changes"]["code"]


@pytest.mark.exhaustive
def test_pytorch_job_without_a_seed_is_not_deterministic(tmp_path):
    repo = Repository(tmp_path, "nightly.py", "nightly_model.py")
    baseline(repo, job=torch_job(1, 5, "unseeded"))
    check(repo, *torch_job(1, 5, "unseeded"), status=125, cause="nondeterminism")


@pytest.mark.exhaustive
def test_packages_and_data_are_not_taken_for_the_code(tmp_path):
    repo = Repository(tmp_path, "nightly.py", "nightly_model.py")
    repo.commit("Use a package", "nightly.py", "import Model\n", "import Model\nimport layers\n")
    package = tmp_path / "site-packages" / "layers.py"
    package.parent.mkdir()
    package.write_text("import torch\n__version__ = '1'")
    baseline(repo, job=torch_job(1, 2), PYTHONPATH=str(package.parent))
    repo.commit("Keep the baseline")
    (repo.directory / "data/offset.txt").write_text("0.5")
    verdict = check(repo, *torch_job(1, 2), status=1, cause="code", PYTHONPATH=str(package.parent))
    assert verdict["summary"].startswith("the result changed") and "data" in " ".join(verdict["notes"])
    package.write_text("import torch\n__version__ = '2.0'")
    verdict = check(repo, *torch_job(1, 2), status=125, cause="environment", PYTHONPATH=str(package.parent))
    assert verdict["changes"]["environment"] == ["layers: 1, now 2.0"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("ranks", [1, 2])
def test_twenty_checks_raise_no_alarm(tmp_path, ranks):
    repo = Repository(tmp_path, "nightly.py", "nightly_model.py")
    baseline(repo, job=torch_job(ranks, 30))
    for _ in range(20):
        assert check(repo, *torch_job(ranks, 30), status=0, cause="none")["steps"] == 30


@pytest.mark.exhaustive
def test_baseline_of_distilgpt2_is_under_five_megabytes(tmp_path):
    script = (ROOT / "bench/job.py").read_text().replace("(8, 128)", "(1, 8)")
    (tmp_path / "job.py").write_text(script)
    made = steptrace(
        "baseline", "-o", "base", "--json", "--", sys.executable, "job.py", "distilgpt2", 100, cwd=tmp_path
    )
    assert json.loads(made.stdout)["steps"] == 100, made.stderr
    assert len(stored_bytes(tmp_path / "base")) < 5e6
    assert "aten.addmm" in steptrace("events", tmp_path / "base", "--step", 0).stdout
