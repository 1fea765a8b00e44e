"""The GitHub Action and the recipes of examples/ci. Their steps run here, under a stand-in for the runner."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from support import JOBS, ROOT, STEPTRACE, environment, run, steptrace

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
RECIPES = ROOT / "examples" / "ci"
TRAIN = """import ctypes
import bare

for step in bare.steps(5):
    used = (ctypes.c_void_p * 1)(ctypes.addressof(bare.loss))
    bare.api.steptrace_kernel_begin(b"scale\\nverdict=clean", used, ctypes.c_size_t(1), b"train.py", 10)
    bare.loss.value += {factor} if step == 3 else 1
    bare.api.steptrace_kernel_end(None)
"""


def git(folder, *words):
    result = run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def commit(folder, name, text):
    (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-m", f"Change {name}")
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    """A repository with a job and its baseline."""
    folder = tmp_path / "my project"
    (folder / "ci").mkdir(parents=True)
    git(folder, "init")
    shutil.copy(JOBS / "bare.py", folder)
    (folder / ".gitignore").write_text("__pycache__\n")
    commit(folder, "train.py", TRAIN.format(factor=1))
    made = steptrace("baseline", "-o", "ci/baseline", "--events", 3, "--", "python", "train.py", cwd=folder)
    assert made.returncode == 0, made.stderr
    commit(folder, "README", "A job")
    return folder


class Runner:
    """Runs the action's shell steps as GitHub documents it: in order, until one fails."""

    def __init__(self, project, **inputs):
        given = {"baseline": "ci/baseline", "command": "python train.py", "steptrace": STEPTRACE, **inputs}
        self.context = {
            f"inputs.{name}": given.get(name.replace("-", "_"), about.get("default"))
            for name, about in ACTION["inputs"].items()
        }
        self.project, self.temporary = project, project.parent / "runner"
        self.temporary.mkdir(exist_ok=True)
        self.summary = self.temporary / "summary"
        self.log = ""
        self.passed = all(self.run_step(step) for step in ACTION["runs"]["steps"] if "run" in step)
        self.outputs = {name: self.evaluate(about["value"]) for name, about in ACTION["outputs"].items()}

    def evaluate(self, expression):
        names = re.fullmatch(r"\$\{\{ (.*) }}", expression)[1].split(" || ")
        return next(filter(None, map(self.context.get, names)), "")

    def run_step(self, step):
        output = self.temporary / "output"
        output.write_text("")
        variables = environment(
            **{name: self.evaluate(value) for name, value in step["env"].items()},
            GITHUB_ACTION_PATH=str(ROOT),
            GITHUB_OUTPUT=str(output),
            GITHUB_STEP_SUMMARY=str(self.summary),
            RUNNER_TEMP=str(self.temporary),
        )
        result = run("bash", "-eo", "pipefail", "-c", step["run"], cwd=self.project, env=variables)
        self.log += result.stdout + result.stderr
        for line in output.read_text().splitlines():
            name, value = line.split("=", 1)
            self.context[f"steps.{step['id']}.outputs.{name}"] = value
        return result.returncode == 0


def test_the_action_passes_an_unchanged_job(project):
    action = Runner(project)
    assert (action.passed, action.outputs["verdict"], action.outputs["step"]) == (True, "clean", ""), (
        action.log
    )
    assert "steptrace check: clean" in action.summary.read_text()


def test_the_action_names_the_commit_step_kernel_and_line(project):
    culprit = commit(project, "train.py", TRAIN.format(factor=2))
    commit(project, "README", "A better job")
    action = Runner(project, find_commit="true")
    named = {name: action.outputs[name] for name in ("verdict", "commit", "step", "rank", "kernel", "line")}
    assert named == {
        **{"verdict": "found", "commit": culprit, "step": "3", "rank": "0"},
        **{"kernel": r"scale\nverdict=clean", "line": "10"},
    }, action.log
    assert not action.passed
    assert "First bad kernel: step 3" in action.log
    assert culprit[:12] in action.summary.read_text()
    uploaded = {path.name for path in Path(action.outputs["results"]).iterdir()}
    assert uploaded == {"check.json", "check.xml", "commits.json", "commits.xml", "report.html"}
    assert git(project, "status", "--porcelain") == ""


def test_the_search_follows_the_baselines_determinism(project):
    refuses = "import os\nassert os.environ.get('STEPTRACE_DETERMINISTIC') != '1'\n"
    commit(project, "train.py", refuses + TRAIN.format(factor=1))
    steptrace("baseline", "-o", "ci/loose", "--no-deterministic", "--", "python", "train.py", cwd=project)
    culprit = commit(project, "train.py", refuses + TRAIN.format(factor=2))
    action = Runner(project, baseline="ci/loose", find_commit="true")
    assert action.outputs["commit"] == culprit, action.log


@pytest.mark.parametrize("fails", ["true", "false"])
def test_inconclusive_fails_the_action_unless_it_is_told_not_to(project, fails):
    commit(project, "train.py", "import a_missing_module")
    action = Runner(project, fail_on_inconclusive=fails)
    assert (action.outputs["verdict"], action.passed) == ("inconclusive", fails == "false"), action.log


def test_inputs_stay_text_and_an_error_fails_the_action(project):
    action = Runner(project, baseline='"; touch marker; $(touch marker)', fail_on_inconclusive="false")
    assert (action.outputs["verdict"], action.passed) == ("error", False)
    assert "$(touch marker)" in action.outputs["summary"]
    assert not (project / "marker").exists()
    assert not any("${{" in step.get("run", "") for step in ACTION["runs"]["steps"])


@pytest.mark.exhaustive
def test_the_action_installs_steptrace_from_its_checkout(project):
    action = Runner(project, steptrace="")
    assert (action.passed, action.outputs["verdict"]) == (True, "clean"), action.log


def test_the_gitlab_recipe(project):
    commit(project, "train.py", TRAIN.format(factor=2))
    recipe = yaml.safe_load((RECIPES / "gitlab.yml").read_text())["steptrace"]
    scripts = ["\n".join(recipe[name]) for name in ("script", "after_script")]
    scripts = [script.replace("/tmp", shlex.quote(str(project.parent))) for script in scripts]
    statuses = [
        run("bash", "-ec", each, cwd=project, env=environment(CI_JOB_ID="7")).returncode for each in scripts
    ]
    assert statuses == [1, 0]
    assert ElementTree.parse(project / recipe["artifacts"]["reports"]["junit"]).find(".//failure") is not None
    assert all((project / path).exists() for path in recipe["artifacts"]["paths"])


def test_the_slurm_recipe(project):
    commit(project, "train.py", TRAIN.format(factor=2))
    assert (
        run("bash", RECIPES / "nightly.sbatch", cwd=project, env=environment(SLURM_JOB_ID="7")).returncode
        == 1
    )
    assert "found in step 3" in (project / "steptrace-7/summary.md").read_text()
    assert (project / "steptrace-7/report.html").exists()


def test_shellcheck_accepts_the_shell_code():
    scripts = [step["run"] for step in ACTION["runs"]["steps"] if "run" in step]
    for script in *scripts, (RECIPES / "nightly.sbatch").read_text():
        result = run("shellcheck", "--shell=bash", "-", input=script)
        assert result.returncode == 0, result.stdout


def test_actionlint_accepts_the_workflow_and_the_action(tmp_path):
    actionlint = shutil.which("actionlint", path=f"{sys.prefix}/tools/bin:{environment()['PATH']}")
    if not actionlint:
        pytest.skip("needs actionlint on PATH, or micromamba for scripts/setup to install it")
    git(tmp_path, "init")
    workflows, action = tmp_path / ".github/workflows", tmp_path / ".github/actions/steptrace"
    workflows.mkdir(parents=True)
    action.mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", action)
    shutil.copy(RECIPES / "github.yml", workflows)
    # It reads only an action's inputs and outputs, so it also gets the steps as a reusable workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: about["value"] for name, about in ACTION["outputs"].items()}
    steps = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(
        yaml.dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": steps}})
    )
    result = run(actionlint, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr

    (workflows / "github.yml").write_text(
        (RECIPES / "github.yml").read_text().replace("baseline:", "basline:")
    )
    assert 'input "basline" is not defined' in run(actionlint, cwd=tmp_path).stdout
