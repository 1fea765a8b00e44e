"""The verdict on each example in examples/reports: real DeepSpeed, on two CPU ranks over gloo."""

import pytest
from support import ROOT, launched, record, report, slow, steptrace

EXAMPLES = ROOT / "examples" / "reports"


def bisect(tmp_path, script, *flags):
    result = steptrace("record", "-o", tmp_path / "run", *flags, "--", *launched(2, EXAMPLES / script))
    assert result.returncode != 0, result.stderr
    verdict = report("bisect", tmp_path / "run", status=1)
    assert (verdict["replay"]["fidelity"], verdict["replay"]["symptom_reproduced"]) == ("exact", True), (
        verdict
    )
    return verdict


def line_of(script, code):
    lines = (EXAMPLES / script).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if code in line)
    return script, number


def place(finding):
    source = finding["source"]
    return finding["kind"], finding["step"], (source["file"].rpartition("/")[2], source["line"])


def detail(finding, start):
    (line,) = (each for each in finding["details"] if each.startswith(start))
    return line


def test_hang_is_followed_to_the_branch_in_generate(tmp_path):
    verdict = bisect(tmp_path, "hang.py", "--hang-timeout", 10, "--on-hang", "kill")
    (finding,) = verdict["findings"]
    assert place(finding) == ("collective_mismatch", 9, line_of("hang.py", "actor.module.generate("))
    assert finding["rank"] == 1
    assert "transformers/generation/utils.py" in detail(finding, "the branch")
    assert detail(finding, "the branch").endswith("elif this_peer_finished:")
    assert "holds True" in detail(finding, "on rank 1")
    assert "holds False" in detail(finding, "on rank 0")


@pytest.mark.exhaustive
def test_bad_index_is_followed_to_its_sample(tmp_path):
    (finding,) = bisect(tmp_path, "bad_index.py")["findings"]
    assert place(finding) == ("bad_index", 0, line_of("bad_index.py", "self.words(tokens)"))
    assert (finding["rank"], finding["micro_batch"], finding["op"]) == (0, 1, "aten.embedding")
    assert finding["summary"].startswith("index 64 is out of range: the limit is 64")
    assert finding["tensor"].endswith("[2, 5]")


@pytest.mark.parametrize(
    ("script", "step", "call"),
    [
        slow("misaligned.py", 0, "kernels.relu_in_place("),
        slow("illegal_access.py", 7, "kernels.cache_append("),
    ],
)
def test_native_fault_is_found_at_its_call(tmp_path, script, step, call):
    (finding,) = bisect(tmp_path, script)["findings"]
    assert place(finding) == ("fault", step, line_of(script, call))
    assert finding["rank"] == 1
    assert "SIGSEGV" in finding["summary"]


@pytest.mark.exhaustive
def test_inflight_has_both_findings(tmp_path):
    overflow, leftover, raised = bisect(tmp_path, "inflight.py")["findings"]
    assert place(overflow) == ("non_finite", 14, line_of("inflight.py", "error * error"))
    assert (overflow["rank"], overflow["op"]) == (1, "aten.mul")
    assert place(leftover) == ("control_flow", 14, line_of("inflight.py", "engine.step()"))
    assert leftover["rank"] == raised["rank"]  # both ranks raise, and either may be first
    assert "stager.inflight with a length of 1" in leftover["summary"]
    assert detail(leftover, "the branch").endswith("if self._overflow_check_and_loss_scale_update():")
    assert place(raised) == ("exception", 15, line_of("inflight.py", "still have inflight params"))


@pytest.mark.parametrize(
    "script",
    [slow(f"{name}.py") for name in ("hang", "bad_index", "misaligned", "inflight", "illegal_access")],
)
def test_fixed_run_is_clean(tmp_path, script):
    record(tmp_path / "run", launched(2, EXAMPLES / script, "--fixed"))
    assert report("bisect", tmp_path / "run", status=0)["verdict"] == "clean"
