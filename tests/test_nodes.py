"""Runs of several nodes: joining one trace, restarts, and replays on one machine and through a launcher."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cluster import ADDRESSES, assert_statuses, launcher, merge, recording, together, two_nodes
from forging import lose_end
from support import (
    BUILD,
    JOBS,
    STEPTRACE,
    contents,
    environment,
    job,
    launched,
    marked_line,
    record,
    report,
    run,
    slow,
    steptrace,
    where,
)

TWIN = BUILD / "examples/native/trainer_cpu"
TORCHRUN = Path(sys.prefix) / "bin" / "torchrun"


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as nodes:
        yield nodes


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def task(rank, world, port, address="127.0.0.1"):
    return {"RANK": rank, "WORLD_SIZE": world, "MASTER_ADDR": address, "MASTER_PORT": port}


def srun(rank, world, job_id=41):
    return {"SLURM_JOB_ID": job_id, "SLURM_STEP_ID": 0, "SLURM_PROCID": rank, "SLURM_NTASKS": world}


def mpirun(rank, world):
    return {"PMIX_NAMESPACE": "prte-7@1", "OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": world}


def record_tasks(traces, *arguments, flags=(), numbering=None, **variables):
    """One `record` for each rank, on this machine."""
    port, world = free_port(), len(traces)
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, **variables}
    places = (numbering(rank, world) if numbering else task(rank, world, port) for rank in range(world))
    command = job("sockets.py", *arguments)
    return together(
        recording(trace, command, *flags, **meeting | place)
        for trace, place in zip(traces, places, strict=True)
    )


def record_on(cluster, directory, *arguments, flags=(), ranks_per_node=1):
    """Into `a` on the first node and `b` on the second."""
    world = 2 * ranks_per_node
    nodes = [rank // ranks_per_node for rank in range(world)]
    command = job("sockets.py", *arguments)
    return together(
        cluster.on(node)
        + recording(directory / "ab"[node], command, *flags, **task(rank, world, 29500, ADDRESSES[0]))
        for rank, node in enumerate(nodes)
    )


def merged(directory):
    return merge(directory / "all", directory / "a", directory / "b")


def both(cluster):
    return "--launcher", launcher(cluster.on(0), cluster.on(1))


def has_note(result, text):
    return any(text in note for note in result["notes"])


def processes_with(word):
    found = []
    for entry in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [entry.parent.name] * (str(word).encode() in entry.read_bytes())
        except OSError:
            continue
    return found


# Joining


@pytest.mark.parametrize("numbering", [None, srun, mpirun])
@pytest.mark.parametrize("names", ["aaa", "aab"])
def test_tasks_make_one_trace(tmp_path, numbering, names):
    assert_statuses(record_tasks([tmp_path / name for name in names], numbering=numbering), 0, 0, 0)
    trace = merge(tmp_path / "all", *(tmp_path / name for name in set(names)))
    shown = report("show", trace, status=0)
    assert (shown["status"], shown["ranks"], shown["steps"], shown["notes"]) == ("finished", 3, 8, [])
    assert report("verify", trace, status=0)["files"] == len(list(trace.rglob("*.h5")))
    assert report("replay", trace, "--step", 6, status=0)["fidelity"] == "exact"


@pytest.mark.parametrize(
    "options",
    [
        "--nnodes 2 --node-rank {node} --master-addr {run}",
        "--nnodes=2 --node_rank={node} --master_addr=head --master_port={run}",
        "--nnodes 1:2 --rdzv-id {run} --rdzv-endpoint host{node}:1 --node-rank {node}",
        "--no_ssh --hostfile hosts --node_rank {node} --master_addr {run}",
        "--num_machines 2 --machine_rank {node} --main_process_ip {run}",
    ],
)
@pytest.mark.parametrize("in_shell", [False, True])
def test_launchers_options_name_the_run(tmp_path, options, in_shell):
    def start(node, run):
        line = "true " + options.format(node=node, run=run)
        return steptrace("record", "-o", tmp_path, "--", *(["sh", "-c", line] if in_shell else line.split()))

    assert start(0, 1).returncode == 0
    before = contents(tmp_path)
    for refused in (start(1, 2), start(0, 1)):
        assert refused.returncode == 2
        assert "holds another run" in refused.stderr
    assert contents(tmp_path) == before
    assert start(1, 1).returncode == 0
    assert report("verify", tmp_path, status=0)["files"] == 4


def test_requeue_joins_and_another_job_does_not(tmp_path):
    def start(trace, *command, **variables):
        return run(*recording(tmp_path / trace, command, **{"SLURM_JOB_ID": 41} | variables)).returncode

    assert start("a", TWIN, "overflow") == 1
    assert start("a", TWIN) == 2
    assert start("a", TWIN, SLURM_JOB_ID=42, SLURM_RESTART_COUNT=1) == 2
    assert steptrace("record", "-o", tmp_path / "a", "--", TWIN).returncode == 2
    assert start("a", TWIN, "overflow", SLURM_RESTART_COUNT=1) == 1
    assert start("b", TWIN, SLURM_RESTART_COUNT=2, SLURM_PROCID=0, SLURM_NTASKS=8) == 0
    trace = merged(tmp_path)
    assert report("show", trace, status=0)["status"] == "finished"
    assert report("replay", trace, "--step", 15, status=0)["fidelity"] == "exact"
    assert report("show", trace, "--attempt", 1, status=0)["steps"] == 9
    assert "its last is 2" in report("show", trace, "--attempt", 3, status=2)["error"]


def test_run_of_one_machine_is_not_joined(tmp_path):
    command = ["false", "--nnodes", 1, "--node-rank", 0, "--master-addr", "head", "--rdzv-id", "job"]
    for trace, words in ((tmp_path / "a", command), (tmp_path / "b", ["false", "--num_nodes", 500])):
        record(trace, words, status=1)
        assert (trace / "run.h5").exists()
        assert "holds another run" in record(trace, words, status=2).stderr


def test_run_id_overrides(tmp_path):
    record(tmp_path, [TWIN], "--run-id", "one", env=environment(SLURM_JOB_ID="1"))
    record(tmp_path, [TWIN], "--run-id", "one", env=environment(SLURM_JOB_ID="2"))
    assert "holds another run" in record(tmp_path, [TWIN], "--run-id", "two", status=2).stderr
    assert report("show", tmp_path, "--attempt", 1, status=0)["steps"] == 20


def test_nodes_of_different_runs_are_not_one_trace(tmp_path):
    record(tmp_path / "a", [TWIN], "--run-id", "one")
    record(tmp_path / "b", [TWIN], "--run-id", "two")
    assert "belongs to another run" in report("verify", merged(tmp_path), status=1)["problems"][0]


def test_first_failure_is_the_end_of_the_run(tmp_path):
    assert_statuses(record_tasks([tmp_path / "a", tmp_path / "b"], "exit=1"), 1, 7)
    shown = report("show", merged(tmp_path), status=0)
    assert (shown["status"], shown["symptom"]["message"]) == ("failed", "the job exited with status 7")


def test_progress_on_another_node_is_no_hang(tmp_path):
    results = record_tasks([tmp_path] * 2, "evaluate=1", flags=("--hang-timeout", 2, "--on-hang", "kill"))
    assert_statuses(results, 0, 0)


@pytest.mark.parametrize(("age", "is_kept"), [(-60, True), (60, False)], ids=["new", "of an earlier attempt"])
def test_anomaly_on_another_node_keeps_snapshots(tmp_path, age, is_kept):
    assert_statuses(record_tasks([tmp_path] * 2, "nan=1", numbering=srun), 0, 0)
    for step in (5, 6):
        os.utime(tmp_path / f"anomalies/anomaly-{step}", (time.time() - age,) * 2)
    flags = "--disk-budget", "512K"
    assert run(*recording(tmp_path, [TWIN], *flags, SLURM_RESTART_COUNT=1, **srun(0, 2))).returncode == 0
    (requeued,) = (path.parent for path in tmp_path.rglob("snapshot-000000019.h5"))
    assert (requeued / "snapshot-000000005.h5").exists() == is_kept


def test_nodes_files_are_verified(tmp_path):
    assert_statuses(record_tasks([tmp_path] * 2), 0, 0)
    first, second = sorted(tmp_path.iterdir())
    max(second.rglob("snapshot-*")).unlink()
    (problem,) = report("verify", tmp_path, status=1)["problems"]
    assert f"{second.name}/attempt-0/rank-1/snapshot-000000007.h5 is missing" in problem
    shutil.copy(first / "end.h5", second)
    assert "was written as" in report("verify", tmp_path, status=1)["problems"][0]


# Missing ranks and restarts


@pytest.mark.parametrize("lost", ["node-*.1-*", "node-*/attempt-0/rank-1"])
def test_missing_rank_is_labelled_and_not_replayed(tmp_path, lost):
    assert_statuses(record_tasks([tmp_path] * 3), 0, 0, 0)
    shutil.rmtree(*tmp_path.glob(lost))
    shown = report("show", tmp_path, status=0)
    assert shown["ranks"] == 2
    assert has_note(shown, "missing rank 1 of 3")
    refused = steptrace("replay", tmp_path, "--step", 3)
    assert refused.returncode == 2
    assert "missing rank 1 of 3" in refused.stderr
    assert "replaying" not in refused.stderr
    assert "lacks rank 1" in report("bisect", tmp_path, status=125)["reason"]


def test_node_without_an_end_is_labelled(tmp_path):
    assert_statuses(record_tasks([tmp_path / "a", tmp_path / "b"]), 0, 0)
    lose_end(*(tmp_path / "b").iterdir())
    assert has_note(report("show", merged(tmp_path), status=0), "No end was recorded on the node of rank 1")


def test_restarts_on_separate_disks(tmp_path):
    """As under torchrun: a node counts only its own failures, ranks move, and a new node counts from 0."""
    elastic = {"TORCHELASTIC_RUN_ID": "job", "TORCHELASTIC_MAX_RESTARTS": 3}

    def start(places, *arguments):
        port = free_port()
        return together(
            recording(
                tmp_path / disk,
                job("sockets.py", *arguments),
                "--run-id",
                "job",
                TORCHELASTIC_RESTART_COUNT=restarts,
                **task(rank, len(places), port) | elastic,
            )
            for rank, (disk, restarts) in enumerate(places)
        )

    assert_statuses(start([("a", 0), ("b", 0)], "exit=1"), 1, 7)
    assert_statuses(start([("a", 0), ("b", 1)], "steps=3"), 0, 0)
    shutil.rmtree(*tmp_path.glob("b/*/attempt-1"))  # as if it had died before it attached
    for node in tmp_path.glob("b/*"):
        lose_end(node)
    assert_statuses(start([("b", 2), ("a", 0)], "steps=4"), 0, 0)
    assert_statuses(start([("c", 0), ("b", 2), ("a", 0)]), 0, 0, 0)
    trace = merge(tmp_path / "all", *(tmp_path / disk for disk in "abc"))
    assert report("verify", trace, status=0)["intact"]
    attempts = [report("show", trace, "--attempt", attempt, status=0) for attempt in range(4)]
    assert [(each["ranks"], each["steps"]) for each in attempts] == [(2, 5), (1, 3), (2, 4), (3, 8)]
    assert report("show", trace, status=0) == attempts[3]
    assert has_note(attempts[0], "this is attempt 0, after which it was restarted")
    assert has_note(attempts[1], "missing rank 1 of 2")
    assert report("replay", trace, "--attempt", 0, "--step", 4, status=0)["fidelity"] == "exact"
    assert report("replay", trace, "--step", 7, status=0)["fidelity"] == "exact"


@pytest.mark.parametrize("nodes", [slow(1), slow(2)])
def test_torchrun_restarts(tmp_path, nodes):
    options = "--nnodes", nodes, "--nproc-per-node", 2 // nodes, "--max-restarts", 1, "--rdzv-backend", "c10d"
    meeting = "--rdzv-id", "job", "--rdzv-endpoint", f"127.0.0.1:{free_port()}"
    command = [TORCHRUN, *options, *meeting, JOBS / "two_nodes.py", "restart"]
    parts = [tmp_path / name for name in "ab"[:nodes]]
    results = together(recording(part, command, TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1) for part in parts)
    assert_statuses(results, *[0] * nodes)
    trace = merge(tmp_path / "all", *parts)
    shown = report("show", trace, status=0)
    assert (shown["status"], shown["ranks"], shown["steps"]) == ("finished", 2, 8)
    finding = report("bisect", trace, "--attempt", 0, status=1)["findings"][0]
    assert (finding["kind"], finding["step"], finding["rank"]) == ("exception", 5, 1)
    assert finding["source"]["line"] == marked_line("two_nodes.py", "raise")


# Replays


def test_recorded_interface_is_replaced_on_one_machine(tmp_path):
    assert_statuses(record_tasks([tmp_path] * 2, "tell=GLOO_SOCKET_IFNAME", GLOO_SOCKET_IFNAME="ib9"), 0, 0)
    assert "rank 1 has lo" in steptrace("replay", tmp_path, "--step", 1, "--verbose").stderr


def test_hosts_on_one_machine_get_their_own_gpus(tmp_path):
    if run("unshare", "--uts", "true").returncode:
        pytest.skip("host names cannot be changed here")
    port, command = free_port(), job("sockets.py", "tell=CUDA_VISIBLE_DEVICES")
    rename = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"
    hosts = (["unshare", "--uts", sys.executable, "-c", rename, f"host{rank // 2}"] for rank in range(4))
    results = together(
        host + recording(tmp_path, command, **task(rank, 4, port)) for rank, host in enumerate(hosts)
    )
    assert_statuses(results, 0, 0, 0, 0)
    for visible, second in (("4,5,6,7", "6,7"), ("4,5", "4,5")):
        output = steptrace(
            "replay", tmp_path, "--step", 1, "--verbose", env=environment(CUDA_VISIBLE_DEVICES=visible)
        )
        assert "rank 1 has 4,5" in output.stderr
        assert f"rank 2 has {second}" in output.stderr


def test_two_nodes_give_the_verdict_of_one(cluster, tmp_path):
    assert_statuses(record_tasks([tmp_path / "one"] * 4, "nan=3"), 0, 0, 0, 0)
    assert_statuses(record_on(cluster, tmp_path, "nan=3", ranks_per_node=2), 0, 0, 0, 0)
    expected = report("bisect", tmp_path / "one", status=1)
    finding = expected["findings"][0]
    assert (finding["kind"], finding["step"], finding["rank"]) == ("non_finite", 5, 3)
    assert finding["source"]["line"] == marked_line("sockets.py", "descend")
    tasks = launcher(*(cluster.on(rank // 2) for rank in range(4)))
    trace = merged(tmp_path)
    for options in ((), (*both(cluster), "--nodes", 2), ("--launcher", tasks)):
        verdict = report("bisect", trace, *options, status=1)
        assert all(verdict[key] == expected[key] for key in ("symptom", "findings", "replay"))


def test_nodes_share_no_disk(cluster, tmp_path):
    """The command runs on the first node, and the second has other directories at the same paths."""
    assert_statuses(record_on(cluster, tmp_path, f"save={tmp_path}/checkpoint"), 0, 0)
    scratch = [tmp_path / "scratch-a", tmp_path / "scratch-b"]
    for directory in scratch:
        directory.mkdir()
    before = contents(tmp_path / "b"), (tmp_path / "checkpoint").read_text()
    second = cluster.on(1, (tmp_path / "b", tmp_path / "a"), (scratch[1], scratch[0]))
    arguments = "replay", tmp_path / "a", "--json", "--step", 6, "--launcher", launcher(cluster.on(0), second)
    result = run(*cluster.on(0), STEPTRACE, *arguments, env=environment(TMPDIR=str(scratch[0])))
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["fidelity"] == "exact"
    assert report("verify", tmp_path / "a", status=0)["files"] == 2 * len(before[0])
    assert (contents(tmp_path / "b"), (tmp_path / "checkpoint").read_text()) == before
    assert [list(directory.iterdir()) for directory in scratch] == [[], []]


def test_nodes_need_no_trace(cluster, tmp_path):
    assert_statuses(record_on(cluster, tmp_path), 0, 0)
    trace, empty = merged(tmp_path), tmp_path / "empty"
    empty.mkdir()
    words = launcher(*(cluster.on(node, (empty, trace)) for node in range(2)))
    replay = report("replay", trace, "--step", 6, "--launcher", words, status=0)
    assert (replay["fidelity"], replay["started_at"], replay["replays"]) == ("exact", 5, 1)


def test_experiments_run_through_the_launcher(tmp_path):
    record(tmp_path, [TWIN, "overrun"], status=1)
    verdict = report("bisect", tmp_path, "--launcher", "env", status=1)
    assert verdict["findings"][0]["kind"] == "unseen_write"
    assert verdict["findings"] == report("bisect", tmp_path, status=1)["findings"]


def test_ranks_reach_each_other_and_nothing_else(cluster, tmp_path):
    serve = "import socket, sys; s = socket.create_server(('', 6006)); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*cluster.on(0), sys.executable, "-c", serve], **pipes) as dashboard:
        dashboard.stdout.readline()
        results = record_on(cluster, tmp_path, f"visit={ADDRESSES[0]}:6006")
        assert all("visited: True" in output for _, output in results)
        arguments = "replay", merged(tmp_path), "--step", 3, "--verbose", *both(cluster)
        isolated, allowed = steptrace(*arguments), steptrace(*arguments, "--allow-network")
    assert (isolated.returncode, isolated.stderr.count("visited: False")) == (0, 2), isolated.stderr
    assert f"refused a connection to tcp {ADDRESSES[0]}:6006" in isolated.stdout
    assert (allowed.returncode, allowed.stderr.count("visited: True")) == (0, 2)


def test_replay_of_a_hang_ends_on_every_node(cluster, tmp_path):
    results = record_on(cluster, tmp_path, "hang=1", flags=("--hang-timeout", 1, "--on-hang", "kill"))
    assert all(status for status, _ in results)
    trace = merged(tmp_path)
    assert report("show", trace, status=0)["status"] == "hung"
    marked = environment(MARK=str(tmp_path))
    assert report("replay", trace, "--step", 5, *both(cluster), status=0, env=marked)["symptom_reproduced"]
    assert processes_with(f"MARK={tmp_path}") == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_replay_leaves_nothing_on_the_nodes(cluster, tmp_path, ending):
    assert_statuses(record_on(cluster, tmp_path), 0, 0)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    stuck = "--", *job("sockets.py", "hang=1", "tell=RANK")
    command = [STEPTRACE, "replay", merged(tmp_path), "--step", "5", "--verbose", *both(cluster), *stuck]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        env=environment(TMPDIR=str(scratch)),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(b"rank 1 has 1" in line for line in process.stderr)
        process.send_signal(ending)
        assert process.wait(timeout=60) == -ending
    deadline = time.monotonic() + 30 * (ending == signal.SIGKILL)
    while processes_with(f"TMPDIR={scratch}") and time.monotonic() < deadline:
        time.sleep(0.1)
    assert processes_with(f"TMPDIR={scratch}") == []
    assert not list(scratch.iterdir())


def test_launcher_says_how_many_nodes_there_are(tmp_path):
    assert_statuses(record_tasks([tmp_path] * 2, "tell=SLURM_PROCID", numbering=srun), 0, 0)
    for count in (1, 3):
        places = (srun(index, count, job_id=99) for index in reversed(range(count)))
        words = launcher(
            *(["env", *(f"{name}={value}" for name, value in place.items())] for place in places)
        )
        result = steptrace("replay", tmp_path, "--step", 3, "--verbose", "--launcher", words)
        assert result.returncode == 0, result.stderr
        assert all(f"rank {rank} has {rank}" in result.stderr for rank in range(2))


def test_trouble_with_the_launcher_is_explained(tmp_path):
    env = environment(TMPDIR=str(tmp_path))  # a node that is killed leaves its scratch directory
    assert_statuses(record_tasks([tmp_path] * 2), 0, 0)

    def error(*options):
        return report("replay", tmp_path, "--step", 3, "--launcher", *options, status=2, env=env)["error"]

    assert "status 127 when 0 of 2 nodes had joined" in error("no-such-launcher")
    assert "cannot run no-such-program" in error("env", "--nodes", 1, "--", "no-such-program")
    # The shell expands $$ before it becomes the node, so the ranks signal that process and no other.
    node = """sh -c 'NODE=$$ exec "$@"' sh""", "--nodes", 1, "--", "sh", "-c"
    assert "lost the connection" in error(*node, "kill -KILL $NODE")
    assert "lost the connection" in error(*node, "kill -TERM $NODE; sleep 60")


# PyTorch


def assert_log_is_blamed(verdict):
    finding = verdict["findings"][0]
    assert where(finding) == ("non_finite", 5, "aten.log", marked_line("two_nodes.py", "log"))
    assert (finding["rank"], verdict["replay"]["fidelity"]) == (1, "exact")
    return finding


@pytest.fixture(scope="module")
def ddp(cluster, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ddp")
    options = "--nnodes", 2, "--master-addr", ADDRESSES[0], JOBS / "two_nodes.py"
    results = together(
        cluster.on(node)
        + recording(
            directory / "ab"[node], [TORCHRUN, "--node-rank", node, *options], GLOO_SOCKET_IFNAME=name
        )
        for node, name in enumerate(cluster.names)
    )
    assert_statuses(results, 0, 0)
    return merged(directory)


def test_ddp_on_two_nodes(cluster, ddp):
    assert report("verify", ddp, status=0)["intact"]
    merged_finding = assert_log_is_blamed(report("bisect", ddp, status=1))
    assert assert_log_is_blamed(report("bisect", ddp, *both(cluster), status=1)) == merged_finding


@pytest.mark.exhaustive
def test_ddp_of_one_node_agrees_and_spreads_over_two(cluster, ddp, tmp_path):
    record(tmp_path, launched(2, "two_nodes.py"), "--snapshot-every", 1)
    assert report("diff", tmp_path, ddp, status=0)["verdict"] == "clean"
    assert_log_is_blamed(report("bisect", tmp_path, *both(cluster), "--nodes", 2, status=1))


@pytest.mark.exhaustive
def test_slurm_ranks_that_meet_in_a_file(cluster, tmp_path):
    command = job("two_nodes.py", f"file://{tmp_path}/meeting")
    results = together(
        cluster.on(node) + recording(tmp_path / "run", command, GLOO_SOCKET_IFNAME=name, **srun(node, 2))
        for node, name in enumerate(cluster.names)
    )
    assert_statuses(results, 0, 0)
    (tmp_path / "meeting").write_text("what a crash left behind")
    for options in ((), both(cluster)):
        assert report("replay", tmp_path / "run", "--step", 4, *options, status=0)["fidelity"] == "exact"


@pytest.mark.exhaustive
def test_deepspeed_launcher_on_two_nodes(cluster, tmp_path):
    (tmp_path / "hosts").write_text("first slots=1\nsecond slots=1\n")
    options = (
        "--no_ssh",
        "--hostfile",
        tmp_path / "hosts",
        "--master_addr",
        ADDRESSES[0],
        JOBS / "two_nodes.py",
    )
    results = together(
        cluster.on(node)
        + recording(
            tmp_path / "ab"[node], ["deepspeed", "--node_rank", node, *options], GLOO_SOCKET_IFNAME=name
        )
        for node, name in enumerate(cluster.names)
    )
    assert_statuses(results, 0, 0)
    assert report("replay", merged(tmp_path), "--step", 4, *both(cluster), status=0)["fidelity"] == "exact"
