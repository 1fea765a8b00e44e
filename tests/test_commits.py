"""From two commits to the one that changed the result."""

import sys

import pytest
from repository import COMPILE, Repository, blamed
from support import ODD, marked_line, report, run

NATIVE = ("--build", COMPILE, "--", "./job", "data=1")
CHANGE = ("nightly.c", "CHANGE (-1)", "CHANGE 7")
BREAK, MEND = ("nightly.c", "int main", "int mane"), ("nightly.c", "int mane", "int main")
PLACE = (7, 0, "scale", "training/nightly.c", marked_line("nightly.c", "change"))


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path, "nightly.c")


def history(repo, count, edits):
    return [repo.first] + [repo.commit(f"Commit {each}", *edits.get(each, ())) for each in range(1, count)]


def ids(commits):
    return [each["commit"] for each in commits]


def test_finds_the_commit_past_one_that_does_not_build(repo):
    commits = history(repo, 30, {14: BREAK, 16: MEND, 19: CHANGE})
    repo.build()
    repo.edit("nightly.c", "0.75F", "0.8F")
    repo.git("bisect", "start", "--no-checkout", "HEAD", "HEAD~4")
    verdict = repo.search(repo.first, "HEAD", *NATIVE, status=1, GIT_DIR=str(repo.root / ".git"))
    assert (verdict["commit"], blamed(verdict)) == (commits[19], PLACE)
    assert verdict["summary"].startswith(
        f"commit {commits[19][:12]} changed step 7, rank 0, scale, training/"
    )
    assert verdict["skipped"] and set(ids(verdict["skipped"])) <= set(commits[14:16])


def test_repository_baseline_and_tmpdir_under_odd_names(tmp_path):
    (tmp_path / ODD).mkdir()
    repo = Repository(tmp_path / ODD, "nightly.c")
    repo.build()
    report("baseline", "-o", f"{ODD}/", "--events", 7, "--", "./job", status=0, cwd=repo.directory)
    commits = history(repo, 3, {2: CHANGE})
    repo.build()
    assert blamed(report("check", ODD, "--", "./job", status=1, cwd=repo.directory)) == PLACE
    verdict = repo.search(repo.first, "HEAD", *NATIVE, status=1)
    assert (verdict["commit"], blamed(verdict)) == (commits[2], PLACE)


def test_skipped_commits_leave_candidates(repo):
    commits = history(repo, 7, {2: BREAK, 3: CHANGE, 4: MEND})
    verdict = repo.search(repo.first, "main", *NATIVE, status=125)
    assert (verdict["commit"], ids(verdict["candidates"])) == (None, commits[2:5])


def test_shallow_clone_reaches_the_commits_of_its_remote(repo, tmp_path):
    commits = history(repo, 4, {3: CHANGE})
    repo.git("clone", "--depth=3", repo.root.as_uri(), tmp_path / "shallow")
    repo.root, repo.directory = tmp_path / "shallow", tmp_path / "shallow" / "training"
    repo.git("reset", "--hard", commits[1])
    assert repo.search("HEAD", "origin/main", *NATIVE[:-1], status=1)["commit"] == commits[3]


def test_finds_a_commit_on_a_merged_branch(repo):
    repo.git("switch", "--create", "side")
    culprit = history(repo, 4, {2: CHANGE})[2]
    repo.git("switch", "main")
    good = repo.commit("Elsewhere")
    repo.git("merge", "side", "--no-edit")
    assert repo.search(good, "HEAD", *NATIVE, status=1)["commit"] == culprit


def test_finds_the_commit_that_makes_the_job_fail(repo):
    commits = history(repo, 5, {2: ("nightly.c", "FAIL (-1)", "FAIL 5")})
    verdict = repo.search(repo.first, "HEAD", *NATIVE, status=1)
    assert (verdict["cause"], verdict["commit"], verdict["symptom"]["step"]) == ("failure", commits[2], 5)


def test_says_when_there_is_nothing_to_search_for(repo):
    commits = history(repo, 3, {1: CHANGE, 2: BREAK})
    assert repo.search(*commits[:2], "--steps", 7, *NATIVE, status=0)["steps"] == 7
    assert repo.search(repo.first, "HEAD", *NATIVE, status=125)["cause"] == "does_not_run"
    assert repo.search(*commits[:2], *NATIVE, "unseeded=1", status=125)["cause"] == "nondeterminism"
    assert (
        repo.search(*commits[:2], "--time-limit", 1, *NATIVE, "hang=3", status=125)["cause"] == "time_limit"
    )
    assert "good commit first" in repo.search("HEAD", repo.first, *NATIVE, status=2)["error"]
    assert "no commit nowhere" in repo.search("nowhere", "HEAD", *NATIVE, status=2)["error"]


def test_compiled_and_large_files_stay_out_unless_linked(repo):
    repo.commit("Change", *CHANGE)
    repo.build()
    with open(repo.directory / "data/large", "wb") as file:
        file.truncate(101 << 20)
    verdict = repo.report("commits", repo.first, "HEAD", "--", "./job", status=125)
    assert "training/data training/job" in verdict["notes"][-1]
    assert blamed(repo.report("commits", repo.first, "HEAD", "--link", "data", *NATIVE, status=1)) == PLACE


def test_submodules_follow_their_commit(repo, tmp_path):
    culprit = history(repo, 2, {1: CHANGE})[1]
    (tmp_path / "outer").mkdir()
    outer = Repository(tmp_path / "outer")
    outer.git("-c", "protocol.file.allow=always", "submodule", "add", repo.root, "inner")
    outer.git("-C", "inner", "checkout", repo.first)
    good = outer.commit("Add it")
    outer.git("-C", "inner", "checkout", culprit)
    bad = outer.commit("Update it")
    build = COMPILE.replace("nightly.c", "../inner/training/nightly.c")
    verdict = outer.search(good, bad, "--build", build, "--", "./job", status=1)
    assert (verdict["commit"], blamed(verdict)[3]) == (bad, "inner/training/nightly.c")


def test_refuses_a_job_that_uses_the_checkout(repo, tmp_path):
    repo.commit("Change", *CHANGE)
    source = repo.directory / "nightly.c"
    assert "relative path" in repo.search(repo.first, "HEAD", "--", "cat", source, status=2)["error"]
    assert run("sh", "-c", COMPILE.replace("nightly.c", '"$0"'), source, cwd=tmp_path).returncode == 0
    assert "from your checkout" in repo.search(repo.first, "HEAD", "--", tmp_path / "job", status=2)["error"]


@pytest.mark.exhaustive
def test_refuses_an_import_from_the_checkout(tmp_path):
    repo = Repository(tmp_path, "nightly.py", "nightly_model.py")
    repo.git("mv", "training/nightly_model.py", ".")
    commits = [repo.commit("Move the model"), repo.commit("Nothing")]
    job = ("--", sys.executable, "-B", "nightly.py", 3)
    assert "editable install" in repo.search(*commits, *job, status=2, PYTHONPATH=str(repo.root))["error"]


@pytest.mark.exhaustive
def test_finds_a_pytorch_operator_in_thirty_commits(tmp_path):
    repo = Repository(tmp_path, "nightly.py", "nightly_model.py")
    change = ("nightly_model.py", '"none"', '"tanh" if step >= 14 else "none"')
    count, culprit = 30, 19
    edits = {each: ("nightly.py", "optimizer.step()", f"optimizer.step()  # {each}") for each in range(count)}
    edits |= {14: ("nightly.py", "import os", "import oss"), 15: ("nightly.py", "import oss", "import os")}
    commits = history(repo, count, edits | {culprit: change})
    verdict = repo.search(
        repo.first, "HEAD", "--steps", 20, "--", sys.executable, "nightly.py", 100000, status=1
    )
    assert verdict["commit"] == commits[culprit]
    line = marked_line("nightly_model.py", "change")
    assert blamed(verdict) == (14, 0, "aten.gelu", "training/nightly_model.py", line)
    assert ids(verdict["skipped"]) == commits[14:15]
