"""Jobs on several ranks: recording leaves them alone, a jump is exact, and a flipped bit is found."""

import functools
import importlib.util
import json
import shutil
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import h5py
import pytest
from support import JOBS, environment, launched, record, report, run, slow

SNAPSHOT, TOP, FETCH, CALL, BACKWARD, UPDATE = 17, 18, 19, 20, 21, 22
WEIGHT, GRADIENT, SCALER, RNG = 1, 4, 7, 8
REPLICATED = 2048
STEPS = 12
ELEMENTS = 5201  # in the parameters of parallel_parts.layers()


class Case(NamedTuple):
    ranks: int
    script: str
    options: str = ""
    launcher: str = "torchrun"


CASES = {
    "ddp": Case(3, "torch", "ddp"),
    "fsdp": Case(3, "torch", "fsdp"),
    "fsdp_late_moments": Case(2, "torch", "fsdp late_moments"),
    "tensor": Case(3, "torch", "tensor"),
    "zero0_fp16_fused": Case(2, "zero", "0 fp16 fused"),
    "zero1_bf16": Case(3, "zero", "1 bf16"),
    "zero2_fp16_offload": Case(2, "zero", "2 fp16 offload", "deepspeed"),
    "zero3": Case(2, "zero", "3 tracker"),
    "zero3_fp16_offload": Case(3, "zero", "3 fp16 offload"),
    "pipeline": Case(3, "pipeline", launcher="deepspeed"),
    "accelerate_ddp": Case(2, "accelerate", "ddp"),
    "accelerate_zero3": Case(2, "accelerate", "zero3"),
    "rlhf": Case(2, "rlhf"),
    "megatron": Case(2, "zero", "0 megatron"),
}


def cases(*in_ci, without=()):
    return [name if name in in_ci else slow(name) for name in CASES if name not in without]


PORTS = []  # those that DeepSpeed's launcher was given


@pytest.fixture(autouse=True)
def remove_shared_memory():
    """DeepSpeed leaves 66 MiB behind for each rank that its launcher starts on a CPU."""
    yield
    while PORTS:
        for path in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{PORTS.pop()}_*"):
            path.unlink()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        PORTS.append(probe.getsockname()[1])
    return PORTS[-1]


def command(name, *extra):
    if name == "megatron" and importlib.util.find_spec("megatron") is None:
        pytest.skip("megatron-core is not installed")
    ranks, script, options, launcher = CASES[name]
    words = [f"parallel_{script}.py", *options.split(), *extra]
    if launcher == "torchrun":
        return launched(ranks, *words)
    flags = ["--num_accelerators", ranks, "--master_port", free_port()]
    return [Path(sys.prefix) / "bin" / "deepspeed", *flags, JOBS / words[0], *words[1:]]


def losses(output, rank):
    return [float(line.split()[2]) for line in output.splitlines() if line.startswith(f"loss {rank} ")]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Gives a case's trace and output, recording it the first time."""

    @functools.cache
    def get(name):
        trace = tmp_path_factory.mktemp(name) / "run"
        return trace, record(trace, command(name), "--snapshot-every", 1).stdout

    return get


class Stored(NamedTuple):
    role: int
    flags: int
    digest: int
    sample: float
    elements: int  # 0 for a text
    text: str


def read_values(tables, entry):
    blobs = {int(blob["digest_low"]): blob for blob in tables["blobs"] if not blob["file"]}
    for row in tables["values"][entry["first_value"] :][: entry["value_count"]]:
        name, dtype = (
            tables["strings"][row[key] :].tobytes().partition(b"\0")[0].decode() for key in ("name", "dtype")
        )
        digest = int(row["digest_low"])
        blob = blobs.get(digest) if dtype == "text" else None
        text = "" if blob is None else tables["bytes"][blob["offset"] :][: blob["size"]].tobytes().decode()
        elements = (
            0 if dtype == "text" else int(tables["layouts"][row["layout"] :][: row["dimensions"]].prod())
        )
        yield name, Stored(row["role"], row["flags"], digest, row["sample"], elements, text)


def points(trace, rank, kind):
    """A rank's points of one kind, each as its row and its values by name."""
    found = []
    pattern = "snapshot-*.h5" if kind == SNAPSHOT else "records-*.h5"
    for path in sorted(Path(trace).glob(f"attempt-0/rank-{rank}/{pattern}")):
        with h5py.File(path) as file:
            tables = {name: table[:] for name, table in file.items()}
        found += [(row, dict(read_values(tables, row))) for row in tables["entries"] if row["kind"] == kind]
    return found


def last_of_each_rank(trace, name, kind):
    return [points(trace, rank, kind)[-1][1] for rank in range(CASES[name].ranks)]


def assert_replays_exactly(trace, **options):
    replay = report("replay", trace, "--step", 9, "--from", 8, status=0, **options)
    assert (replay["fidelity"], replay["replays"]) == ("exact", 1), replay
    assert replay["steps_run"] <= 5
    assert replay["events"] > 0


@pytest.mark.parametrize("name", cases("ddp"))
def test_losses_are_unchanged_by_recording(recorded, name):
    trace, output = recorded(name)
    plain = run(*command(name))
    assert plain.returncode == 0, plain.stderr
    for rank in range(CASES[name].ranks):
        assert losses(output, rank) == losses(plain.stdout, rank)
        assert len(losses(output, rank)) >= STEPS
    shown = report("show", trace, status=0)
    assert (shown["steps"], shown["ranks"], shown["status"]) == (STEPS, CASES[name].ranks, "finished")


@pytest.mark.parametrize("name", cases("ddp", "zero3"))
def test_jump_is_exact(recorded, name):
    assert_replays_exactly(recorded(name)[0])


@pytest.mark.parametrize("name", cases(without=("fsdp_late_moments", "megatron")))
def test_flipped_bit_is_found_at_its_rank_and_event(recorded, tmp_path, name):
    record(tmp_path / "bad", command(name, "--flip", 8, 1), "--snapshot-every", 1)
    finding = report("bisect", recorded(name)[0], tmp_path / "bad", status=1)["findings"][0]
    assert (finding["kind"], finding["step"], finding["rank"], finding["op"]) == (
        "compute",
        8,
        1,
        "aten.gelu",
    )
    assert (finding["micro_batch"], finding["module"][-2:]) == (0, ".2" if name == "pipeline" else ".1")


@pytest.mark.parametrize(
    ("name", "copies"),
    [
        ("zero3", 4),  # weights, master weights and two moments
        slow("zero3_fp16_offload", 4),
        slow("accelerate_zero3", 4),
        slow("fsdp", 3),
        slow("zero1_bf16", 6),  # the weights are whole on all three ranks
    ],
)
def test_ranks_store_each_element_once(recorded, name, copies):
    """Counted are all tensors but scalars, gradients and the loop's own variables."""
    sizes = (
        value.elements
        for values in last_of_each_rank(recorded(name)[0], name, SNAPSHOT)
        for key, value in values.items()
        if value.elements > 1 and value.role not in (RNG, GRADIENT) and not key.startswith("main.")
    )
    assert sum(sizes) == copies * ELEMENTS


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ddp", 20),  # all but the one that it ignores
        ("zero3", 0),
        *(slow(name, 21) for name in ("zero0_fp16_fused", "zero1_bf16", "zero2_fp16_offload")),
        slow("fsdp", 0),
        slow("tensor", 3),  # the biases of the row-wise layers
    ],
)
def test_weights_marked_as_replicated_are_equal(recorded, name, count):
    marked = [
        {key: (value.role, value.digest) for key, value in values.items() if value.flags & REPLICATED}
        for values in last_of_each_rank(recorded(name)[0], name, UPDATE)
    ]
    assert [role for role, _ in marked[0].values()] == [WEIGHT] * count
    assert all(each == marked[0] for each in marked)


@pytest.mark.parametrize("name", ["zero3", slow("zero2_fp16_offload"), slow("zero3_fp16_offload")])
def test_recorded_loss_is_the_jobs_own(recorded, name):
    trace, output = recorded(name)
    found = [
        (row["step"], row["micro_batch"], values["loss"].sample) for row, values in points(trace, 1, BACKWARD)
    ]
    assert found == [(*divmod(index, 2), loss) for index, loss in enumerate(losses(output, 1))]


@pytest.mark.parametrize("name", [slow("zero2_fp16_offload"), slow("zero3_fp16_offload")])
def test_skipped_updates_count_and_their_scale_is_recorded(recorded, name):
    updates = [values for _, values in points(recorded(name)[0], 0, UPDATE)]
    assert [each["loss_scale"].sample for each in updates[:2]] == [2**20, 2**19]
    assert updates[0]["loss_scale"].role == SCALER
    moment = "DeepSpeedCPUAdam.state.DeepSpeedEngine.module.0.weight['exp_avg']"
    assert moment not in updates[1], "the warm-up must end before the optimizer has any moments"
    assert moment in updates[7]


def test_lengths_cover_the_books_of_zero3(recorded):
    lengths = [json.loads(values["lengths"].text) for _, values in points(recorded("zero3")[0], 0, UPDATE)]
    assert lengths[-1]["DeepSpeedEngine.module.ds_inflight_param_registry"] == 0
    assert lengths[-1]["DeepSpeedEngine.param_coordinator.submodule_order"] > 0
    assert all(each == lengths[-1] for each in lengths[2:])


@pytest.mark.exhaustive
def test_every_stage_of_a_pipeline_has_its_inputs_and_losses(recorded):
    trace, output = recorded("pipeline")
    received = [{"received gradient"}, {"received gradient", "received activation"}, {"received activation"}]
    for rank in range(3):
        step = {
            kind: [each for each in points(trace, rank, kind) if each[0]["step"] == 11]
            for kind in (FETCH, CALL, BACKWARD)
        }
        assert [row["micro_batch"] for row, _ in step[CALL]] == [0, 1, 2]
        assert len(step[FETCH]) == (0 if rank == 1 else 3)
        *passes, (_, mean) = step[BACKWARD]
        assert [{key for key in values if "received" in key} for _, values in passes] == [received[rank]] * 3
        assert mean["loss"].sample == losses(output, rank)[-1]


@pytest.mark.parametrize(("name", "tracker"), [("zero3", "deepspeed"), slow("megatron", "megatron")])
def test_trackers_state_is_recorded(recorded, name, tracker):
    states = [
        values[f"{tracker}['model-parallel-rng']"] for _, values in points(recorded(name)[0], 0, UPDATE)
    ]
    assert {each.role for each in states} == {RNG}
    assert len({each.digest for each in states}) == STEPS


@pytest.mark.exhaustive
def test_replay_does_not_compile_extensions_again(recorded, tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text(
        f'#!/bin/sh\ncase " $* " in *" -c "*|*" -shared "*) exit 1;; esac\nexec {shutil.which("c++")} "$@"\n'
    )
    compiler.chmod(0o755)
    env = environment()
    env["PATH"] = f"{tmp_path}:{env['PATH']}"
    assert_replays_exactly(recorded("zero2_fp16_offload")[0], env=env)


@pytest.mark.exhaustive
def test_memory_that_a_collective_is_writing_is_not_read(tmp_path):
    record(tmp_path / "run", launched(2, "parallel_in_flight.py"))
    calls = [values for row, values in points(tmp_path / "run", 0, CALL) if row["step"] > 0]
    tops = [values for _, values in points(tmp_path / "run", 0, TOP)]
    assert ["main.inbox" in values for values in tops] == [False] * 3
    assert [values["main.inbox"].sample for values in calls] == [1, 2, 3]


@pytest.mark.parametrize("name", [slow("fsdp"), slow("zero3"), slow("pipeline")])
def test_first_step_replays_exactly(recorded, name):
    assert report("replay", recorded(name)[0], "--step", 0, status=0)["fidelity"] == "exact"
