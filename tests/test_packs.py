"""A pack runs one rank's step with PyTorch alone, and is data."""

import ctypes
import importlib.util
import json
import os
import re
import shutil
import struct
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support import JOBS, ROOT, STEPTRACE, environment, launched, record, report, run, slow, steptrace

WITH_TORCH = (
    "torch torchgen functorch typing_extensions sympy mpmath networkx jinja2 markupsafe filelock fsspec"
)
KERNEL_CHOICES = ("OPENBLAS_", "MKL_", "ONEDNN_", "DNNL_", "ATEN_")
EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Runs the command of an environment that holds only steptrace, PyTorch and what that requires."""
    home = tmp_path_factory.mktemp("another machine")
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    for name in WITH_TORCH.split():
        spec = importlib.util.find_spec(name)
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (packages / source.name).symlink_to(source)
    prefix = packages / "steptrace"  # where a wheel puts it
    shutil.copytree(Path(sys.prefix) / "lib" / "steptrace", prefix / "lib" / "steptrace", symlinks=True)
    (prefix / "bin").mkdir()
    command = shutil.copy(STEPTRACE, prefix / "bin")

    def replay(pack, *flags, status=0, **variables):
        # A pack notes which kernels the machine's own variables choose.
        kernels = {name: value for name, value in os.environ.items() if name.startswith(KERNEL_CHOICES)}
        env = {"PATH": "/usr/bin:/bin", **kernels, **variables}
        result = run(command, "replay", "--json", pack, *flags, cwd=home, env=env)
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)

    return replay


def pack_and_forget(directory, sources, command, *flags):
    """Packs a job's failure, and deletes its scripts and its trace."""
    work = directory / "work"
    work.mkdir()
    for source in sources:
        shutil.copy(source, work)
    steptrace("record", "-o", "run", "--", *command, cwd=work, env=environment(JOB_TOKEN="hunter2"))
    made = report("pack", "run", "-o", directory / "made.h5", *flags, status=0, cwd=work)
    shutil.rmtree(work)
    return made, (directory / "made.h5").rename(directory / "a pack, é.h5")


def assert_fails_at_the_same_event(replay, computed=True):
    finding, failing = replay["pack"]["verdict"]["findings"][0], replay["failing_event"]
    assert (replay["fidelity"], replay["symptom_reproduced"]) == ("exact", True), replay
    assert failing == {
        **failing,
        **{key: finding[key] for key in ("kind", "step", "rank", "event", "source")},
    }
    assert failing["computed"] == computed


@pytest.fixture(scope="module")
def whole_step(tmp_path_factory):
    """A healthy step of packed.py, which needs no bisection."""
    sources = [JOBS / "packed.py", JOBS / "custom_operator.py"]
    command = [sys.executable, "packed.py", 3]
    return pack_and_forget(tmp_path_factory.mktemp("packed"), sources, command, "--step", 2)


def test_step_runs_without_its_script_and_labels_what_it_cannot_run(whole_step, elsewhere):
    made, pack = whole_step
    replay = elsewhere(pack)
    assert (replay["fidelity"], replay["symptom_reproduced"], replay["differences"]) == ("exact", None, [])
    assert [(each["name"], each["why"]) for each in made["applied"]] == [
        ("aten.index", "dataset"),
        ("shop.shrink", "custom"),
    ]
    assert replay["events_run"] == made["events"] - 2 > 100
    assert made["custom_operators"] == ["shop.shrink"]
    assert made["bytes"]["changed"] > 0
    assert made["bytes"]["file"] < 400_000  # the data set has 7.7 MB


def test_pack_is_private_and_readable_by_the_other_commands(whole_step):
    made, pack = whole_step
    assert pack.stat().st_mode & 0o777 == 0o600
    assert b"hunter2" not in pack.read_bytes()
    assert report("verify", pack, status=0)["intact"]
    assert len(report("events", pack, status=0)["list"]) == made["events"]
    assert "contains the model's weights and training data" in steptrace("show", pack).stdout


@pytest.mark.exhaustive
def test_imported_custom_operator_is_run(whole_step, elsewhere):
    made, pack = whole_step
    replay = elsewhere(pack, "--import", "custom_operator", PYTHONPATH=str(JOBS))
    assert (replay["fidelity"], replay["events_run"]) == ("exact", made["events"] - 1)
    assert (
        "cannot import custom_operator" in elsewhere(pack, "--import", "custom_operator", status=2)["error"]
    )


def test_overflow_comes_back_elsewhere(tmp_path, elsewhere):
    _, pack = pack_and_forget(tmp_path, [EXAMPLES / "overflow.py"], [sys.executable, "overflow.py"])
    replay = elsewhere(pack)
    assert_fails_at_the_same_event(replay)
    assert (replay["step"], replay["failing_event"]["op"]) == (14, "aten.mul")
    assert replay["pack"]["verdict"]["next"].startswith("steptrace pack run --step 14 --rank 0 -o ")


@pytest.mark.exhaustive
def test_failure_is_found_among_the_loaders_operators(tmp_path, elsewhere):
    """Bisect's jump leaves those out, and so numbers the events otherwise."""
    command = [sys.executable, "accumulating.py"]
    record(tmp_path / "run", command, status=1, cwd=JOBS)
    finding = report("bisect", tmp_path / "run", status=1)["findings"][0]
    pack = tmp_path / "pack.h5"
    made = report("pack", tmp_path / "run", "--no-jump", "-o", pack, status=0)
    assert made["failing_event"]["event"] > finding["event"]
    assert_fails_at_the_same_event(elsewhere(pack))
    report("repro", pack, "-o", tmp_path / "bug", status=0)
    assert "operator = torch.ops.aten.div." in (tmp_path / "bug" / "repro.py").read_text()


@pytest.mark.parametrize(
    ("script", "step", "rank", "op"),
    [slow("bad_index.py", 0, 0, "aten.embedding"), slow("inflight.py", 14, 1, "aten.mul")],
)
def test_report_comes_back_without_deepspeed_or_peers(tmp_path, elsewhere, script, step, rank, op):
    sources = (EXAMPLES / "reports").glob("*.*")
    _, pack = pack_and_forget(tmp_path, sources, launched(2, tmp_path / "work" / script))
    replay = elsewhere(pack)
    assert_fails_at_the_same_event(replay)
    assert (replay["step"], replay["rank"], replay["failing_event"]["op"]) == (step, rank, op)


@pytest.mark.exhaustive
def test_compiled_kernels_are_named_as_not_run(tmp_path, elsewhere):
    made, pack = pack_and_forget(tmp_path, [JOBS / "inductor.py"], [sys.executable, "inductor.py"])
    replay = elsewhere(pack)
    assert_fails_at_the_same_event(replay, computed=False)
    assert {"name": replay["failing_event"]["kernel"], "why": "compiled"}.items() <= made["applied"][
        0
    ].items()


@pytest.mark.parametrize("way", [slow("ddp"), slow("fsdp")])
def test_rank_of_two_runs_on_what_it_received(tmp_path, elsewhere, way):
    made, pack = pack_and_forget(
        tmp_path, [], launched(2, "parallel_torch.py", way), "--step", 5, "--rank", 1
    )
    assert made["bytes"]["received"] > 0
    assert {each["why"] for each in made["applied"]} == {"collective"}
    replay = elsewhere(pack)
    assert (replay["fidelity"], replay["rank"]) == ("exact", 1), replay["difference"]


@pytest.mark.exhaustive
def test_event_to_keep_must_exist(healthy, tmp_path):
    assert "no event 9999" in refusal("pack", healthy, "--step", 1, "--keep", "3,9999", "-o", tmp_path / "p")


@pytest.mark.exhaustive
def test_kept_pack_runs_exactly(healthy, tmp_path, elsewhere):
    made = report("pack", healthy, "--step", 0, "--keep", "all", "-o", tmp_path / "all.h5", status=0)
    assert made["bytes"]["kept"] > 0
    assert elsewhere(tmp_path / "all.h5")["fidelity"] == "exact"


def refusal(*arguments):
    result = steptrace(*arguments)
    assert result.returncode == 2, result.stdout
    assert "Next: " in result.stderr
    return result.stderr


def test_bad_requests_are_refused_before_anything_runs(healthy, whole_step, tmp_path):
    _, pack = whole_step
    before, new = pack.read_bytes(), tmp_path / "new.h5"
    assert "exists, and is left as it is" in refusal("pack", healthy, "--step", 1, "-o", pack)
    assert "has no rank 7: its only rank is 0" in refusal(
        "pack", healthy, "--step", 1, "--rank", 7, "-o", new
    )
    assert "add --step N" in refusal("pack", healthy, "-o", new)
    assert "step 900" in refusal("pack", healthy, "--step", 900, "-o", new)
    assert "cannot write" in refusal("pack", healthy, "--step", 1, "-o", new / "inside")
    assert "holds only step 2 of rank 0" in refusal("replay", pack, "--rank", 1)
    assert "No module named 'torch'" in refusal("replay", pack, "--", sys.executable, "-S")
    assert pack.read_bytes() == before
    assert not list(tmp_path.iterdir())


def sealed_range(data):
    offset, size = map(int, re.match(rb"steptrace seal: blobs at (\d+) size (\d+)", data).groups())
    return offset, offset + size


def test_damage_is_named(whole_step, tmp_path):
    data = whole_step[1].read_bytes()

    def flipped(at):
        return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    damaged = tmp_path / "damaged.h5"
    for content, cause in [
        (data[: len(data) // 2], "it is cut short"),
        (flipped(data.index(b"aten.convolution")), "does not match its checksum"),
        (flipped(sealed_range(data)[1] - 1), "do not match their digest"),
        (b"print('hello')", "does not start as a steptrace file does"),
    ]:
        damaged.write_bytes(content)
        assert cause in refusal("replay", damaged)
        assert cause in report("verify", damaged, status=1)["problems"][0]


class Wide(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def digest(data):
    """As docs/format.md defines it."""
    xxhash = ctypes.CDLL("libxxhash.so.0")
    xxhash.XXH3_64bits.restype, xxhash.XXH3_128bits_withSeed.restype = ctypes.c_uint64, Wide
    padded = data + bytes(-len(data) % 1024)
    leaves = [padded[at : at + 65536] for at in range(0, len(padded), 65536)]
    hashes = b"".join(
        struct.pack("<Q", xxhash.XXH3_64bits(each, ctypes.c_size_t(len(each)))) for each in leaves
    )
    whole = xxhash.XXH3_128bits_withSeed(hashes, ctypes.c_size_t(len(hashes)), ctypes.c_uint64(len(data)))
    return b"%016x%016x" % (whole.high, whole.low)


def edited(pack, path, old, new):
    """With a seal that fits, as if another program had written it."""
    data = pack.read_bytes()
    assert old in data
    data = data.replace(old, new.ljust(len(old)))
    start, stop = sealed_range(data)
    path.write_bytes(re.sub(rb"(?<=digest )\w{32}", digest(data[512:start] + data[stop:]), data, count=1))
    return path


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            b'"aten.native_batch_norm.default"',
            b'"aten.from_file.default"',
            "may call only operators on tensors",
        ),
        slow(b'"size":256,', b'"size":128,', "lies outside storage"),
        slow(b'"offset":32,', b'"offset":-1,', "is not a count"),
        slow(b'"dtype":"complex64"', b'"dtype":"load"', "has no dtype 'load'"),
    ],
)
def test_pack_is_data(whole_step, tmp_path, old, new, cause):
    assert cause in refusal("replay", edited(whole_step[1], tmp_path / "edited.h5", old, new))


@pytest.mark.exhaustive
def test_operator_that_computes_otherwise_is_the_first_difference(whole_step, tmp_path, elsewhere):
    pack = edited(whole_step[1], tmp_path / "edited.h5", b'"aten.clamp_.default"', b'"aten.clip.default"')
    replay = elsewhere(pack, status=1)
    assert replay["fidelity"] == "diverged"
    assert "aten.clamp_ at packed.py" in replay["difference"]


@pytest.mark.exhaustive
def test_tape_that_names_a_gpu_moves_to_the_cpu(whole_step, tmp_path, elsewhere):
    old, new = b'"cpu","misaligned":0,"number"', b'"cuda","misaligned":0,"n"'
    replay = elsewhere(edited(whole_step[1], tmp_path / "edited.h5", old, new), "--device", "cpu")
    assert replay["differences"] == ["The step ran on a GPU, and runs on the CPU here."]
    assert replay["fidelity"] == "exact"


@pytest.mark.exhaustive
def test_only_operators_on_tensors_are_admitted():
    library = Path(sys.prefix) / "lib" / "steptrace" / "python"
    refused = (
        "aten.from_file.default aten.from_file.out aten.save.default aten._print.default aten.warn.default"
    )
    refused += " aten._reshape_alias.default aten._reshape_alias_copy.default"
    refused += " aten._backward.default aten.set_.source_Storage prim.Print.default c10d.allreduce_.default"
    admitted = [
        "aten.gelu.default",
        "aten.scatter_reduce.two",
        "aten._fused_adam_.default",
        "aten.randn.generator",
    ]
    code = "import sys; from steptrace._admission import *\n"
    code += "print(*(name for name in sys.argv[1:] if is_tensor_operator(find(name))))"
    result = run(
        sys.executable, "-c", code, *refused.split(), *admitted, env=environment(PYTHONPATH=str(library))
    )
    assert result.stdout.split() == admitted, result.stderr
