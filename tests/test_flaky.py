"""`steptrace flaky`, on jobs that a test tells how each repeat is to go."""

import contextlib
import math
import os
import sys

import pytest
from support import BUILD, JOBS, contents, job, marked_line, on_mock, record, report, steptrace


class Puppet:
    """A recorded job. Replays cannot write files, so it takes its orders from a pipe for each rank."""

    def __init__(self, folder, ranks=1):
        self.trace, self.prefix = folder / "run", folder / "pipe"
        for rank in range(ranks):
            os.mkfifo(f"{self.prefix}{rank}")
        self.pipes = [os.open(f"{self.prefix}{rank}", os.O_RDWR | os.O_NONBLOCK) for rank in range(ranks)]

    def tell(self, *scripts):
        for pipe, script in zip(self.pipes, scripts, strict=True):
            with contextlib.suppress(BlockingIOError):
                os.read(pipe, 4096)
            os.write(pipe, script.encode())

    def record(self, command, *letters, status=0):
        self.tell(*letters)
        record(self.trace, [*command, self.prefix], "--snapshot-every", 1, status=status)
        return self

    def repeat(self, *scripts, status, step=4, flags=()):
        self.tell(*scripts)
        return report("flaky", self.trace, "--step", step, "--times", len(scripts[0]), *flags, status=status)


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("flaky")).record(job("flaky.py"), "p")


def named(finding):
    return finding["kind"], finding["kernel"], finding["source"]["line"]


def ways(result):
    return [(way["count"], way["symptom"]["kind"]) for way in result["ways"]]


def test_the_event_that_splits_is_named_and_not_an_earlier_one_that_varies(puppet):
    before = contents(puppet.trace)
    result = puppet.repeat("pnqpnqqpnp", status=1)
    assert (result["repeats"], result["passes"], result["failures"]) == (10, 7, 3)
    assert ways(result) == [(3, "non_finite")]
    assert named(result["findings"][0]) == ("nondeterministic", "choose", marked_line("flaky.py", "cause"))
    assert "from equal inputs" in result["findings"][0]["summary"]
    # The cause, and the three least and three greatest of the noise, among all choices of three.
    assert result["ways"][0]["chance"] == pytest.approx(3 / math.comb(10, 3))
    assert result["rate"] == pytest.approx({"least": 0.0667, "most": 0.6525}, abs=1e-4)  # Clopper-Pearson
    assert contents(puppet.trace) == before


def test_each_way_to_fail_has_its_own_cause(puppet):
    result = puppet.repeat("pcbqbpcqbpqcb", status=1)
    assert ways(result) == [(4, "exit"), (3, "crash")]
    assert [named(finding) for finding in result["findings"]] == [
        ("control_flow", "detour", marked_line("flaky.py", "branch")),
        ("nondeterministic", "square", marked_line("flaky.py", "crash")),
    ]
    assert "where a pass runs choose" in result["findings"][0]["summary"]


def test_an_unusual_result_is_a_failure(puppet):
    result = puppet.repeat("rpqrpqprqp", status=1)
    assert ways(result) == [(3, "divergence")]
    assert result["findings"][0]["kernel"] == "choose"


@pytest.mark.parametrize(
    ("script", "reason", "candidates"),
    [("pxqpxqxp", "no event splits", 0), ("pqnp", "too few", 1), ("nnn", "every repeat failed", 0)],
)
def test_what_the_repeats_do_not_decide_is_inconclusive(puppet, script, reason, candidates):
    result = puppet.repeat(script, status=125)
    assert reason in result["reason"]
    assert len(result["findings"]) == candidates


def test_passes_alone_bound_the_rate(puppet):
    puppet.tell("pqpq")
    result = steptrace("flaky", puppet.trace, "--step", 4, "--times", 4)
    assert result.returncode == 0
    assert "failed in 0 of 4 repeats. With 95% confidence, its failure rate is 0% to 60.3%." in result.stdout
    assert str(JOBS / "flaky.py") in result.stderr


def test_a_recorded_failure_that_stays_away_is_not_clean(tmp_path):
    failed = Puppet(tmp_path).record(job("flaky.py"), "c", status=139)
    result = failed.repeat("pq", status=125)
    assert (result["failures"], result["reason"]) == (0, "no repeat failed, but the recorded step did")


def test_a_hang_counts_only_with_a_timeout_of_its_own(puppet):
    assert ways(puppet.repeat("hh", status=125, flags=("--hang-timeout", 1))) == [(2, "hang")]
    result = puppet.repeat("hp", status=125, flags=("--time-limit", 1))
    assert (result["repeats"], result["reason"]) == (0, "no repeat ended in time")


def test_repeats_that_do_not_get_to_the_step_do_not_count(puppet):
    early = f"import sys; sys.path.insert(0, {str(JOBS)!r}); import bare; next(bare.steps(6))"
    result = puppet.repeat("p" * 20, status=125, flags=("--", sys.executable, "-c", early))
    assert (result["repeats"], result["astray"]) == (0, 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "needs --step"),
        (("--step", 4, "--times", 1001), "from 2 to 1000"),
        (("--step", 40), "never recorded"),
        (("--step", 4, "--rank", 3), "no rank 3"),
    ],
)
def test_bad_usage(puppet, flags, message):
    assert message in report("flaky", puppet.trace, *flags, status=2)["error"]


def test_the_rank_of_the_cause_is_named(tmp_path):
    both = ["sh", "-c", 'export WORLD_SIZE=2; RANK=0 "$@" & RANK=1 "$@"; wait', "sh", *job("flaky.py")]
    result = Puppet(tmp_path, 2).record(both, "p", "p").repeat("pqpqpqpqpqqp", "qnpqnpnqpnpq", status=1)
    assert (result["findings"][0]["rank"], result["findings"][0]["kernel"]) == (1, "choose")
    assert result["ways"][0]["symptom"]["rank"] == 1


def test_waiting_for_each_launch_is_said_to_hide_races(tmp_path):
    record(tmp_path / "run", [BUILD / "examples/native/trainer"], env=on_mock())
    result = report("flaky", tmp_path / "run", "--step", 9, "--times", 2, status=125)
    assert result["next"].endswith("--on-stream")
    assert (
        report("flaky", tmp_path / "run", "--step", 9, "--times", 2, "--on-stream", status=0)["passes"] == 2
    )


@pytest.mark.exhaustive
def test_an_exception_in_pytorch(tmp_path):
    result = (
        Puppet(tmp_path).record(job("flaky_torch.py"), "e", status=1).repeat("peqepqeqp", status=1, step=3)
    )
    assert ways(result) == [(3, "exception")]
    finding = result["findings"][0]
    assert (finding["kind"], finding["op"]) == ("input", "aten.add")
    assert finding["source"]["line"] == marked_line("flaky_torch.py", "cause")
