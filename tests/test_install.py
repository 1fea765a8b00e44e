"""The wheel, the sdist and a git URL, each installed and used outside the checkout."""

import fcntl
import importlib.util
import json
import os
import re
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import pytest
from support import BUILD, ROOT, run

UV = Path(sys.prefix) / "bin/uv"
OLDEST_TORCH, NEWEST_TORCH = "2.11", "2.14"
NEWEST_PYTHON = os.environ.get("NEWEST_PYTHON", sys.executable)
WHERE = "import steptrace; print(steptrace.__file__)"


def outside(**extra):
    """An environment that leads to nothing in the checkout."""
    path = (each for each in os.environ["PATH"].split(":") if not Path(each).is_relative_to(ROOT))
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return {**kept, "PATH": ":".join(path), "OMP_NUM_THREADS": "1", **extra}


def call(*command, status=0, cwd="/", env=None):
    result = run(*command, cwd=cwd, env=env or outside())
    assert result.returncode == status, result.stdout + result.stderr
    return result


def new_venv(place, *packages, python=sys.executable):
    call(UV, "venv", "--python", python, place)
    if packages:
        call(UV, "pip", "install", "--python", place, *packages)
    return place


def pip_install(python, *arguments, **options):
    return call(sys.executable, "-m", "pip", "--python", python, "install", *arguments, **options)


def checks(*command, **options):
    return {
        each["name"]: each
        for each in json.loads(call(*command, "doctor", "--json", **options).stdout)["checks"]
    }


def assert_finds_the_overflow(command, python, work):
    shutil.copy(ROOT / "examples/overflow.py", work / "train.py")
    call(command, "record", "-o", "run", "--", python, "train.py", status=1, cwd=work)
    replay = json.loads(call(command, "replay", "run", "--step", 9, "--json", cwd=work).stdout)
    assert replay["fidelity"] == "exact" and replay["events"] > 0
    cause = json.loads(call(command, "bisect", "run", "--json", status=1, cwd=work).stdout)["findings"][0]
    assert (cause["kind"], cause["step"], cause["op"]) == ("non_finite", 14, "aten.mul")
    assert "miss * miss" in (work / "train.py").read_text().splitlines()[cause["source"]["line"] - 1]


def build_wheel(factory, worker_id, name, *options):
    """Once for all of pytest's workers."""
    base = factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / name
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            call(ROOT / "scripts/wheel", folder, *options)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="session")
def wheel(tmp_path_factory, worker_id):
    """Not optimised, which is quicker to build and packaged alike."""
    return build_wheel(tmp_path_factory, worker_id, "quick", "-Ccmake.define.CMAKE_C_FLAGS_RELEASE=-O0")


@pytest.fixture(scope="session")
def release(tmp_path_factory, worker_id):
    return build_wheel(tmp_path_factory, worker_id, "release")


@pytest.fixture(scope="session")
def venv(wheel, tmp_path_factory):
    return new_venv(tmp_path_factory.mktemp("installed") / "a b é", wheel)


def test_the_wheel_records_replays_and_bisects(venv, tmp_path):
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "torch.pth").write_text(str(Path(importlib.util.find_spec("torch").origin).parents[1]))
    assert_finds_the_overflow(venv / "bin/steptrace", venv / "bin/python", tmp_path)


def test_the_wheel_loads_only_glibc_and_zlib_from_the_system(venv):
    (prefix,) = venv.glob("lib/*/site-packages/steptrace")
    loaded = call("ldd", prefix / "bin/steptrace", *prefix.glob("lib/steptrace/*.so*")).stdout
    found = dict(re.findall(r"^\t(\S+) => (.*)", loaded, re.MULTILINE))
    foreign = {name.split(".")[0] for name, path in found.items() if not path.startswith(str(venv))}
    assert "libc" in foreign and foreign <= {"libc", "libm", "libz", "libgcc_s"}


def test_the_wheel_holds_all_that_cmake_installs_and_the_notices(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    installed = (BUILD / "install_manifest.txt").read_text().splitlines()
    installed = {name for name in installed if "steptraceConfig-" not in name}  # named for the build type
    held = tuple(name.removeprefix("steptrace") for name in names if name.startswith("steptrace/"))
    assert installed and [name for name in installed if not name.endswith(held)] == []
    assert sum(name.endswith("/_native.py") for name in names) == 1
    notices = {Path(name).name for name in names if "/licenses/" in name}
    assert {"NOTICE", "LGPL-3", "libhdf5-dev.copyright"} <= notices
    notice = zipfile.ZipFile(wheel).read(next(name for name in names if name.endswith("/NOTICE"))).decode()
    packages = dict(re.findall(r"^  (\w+)\S*: (\S+),", notice, re.MULTILINE))
    carried = re.findall(r"steptrace\.libs/(\w+)", " ".join(names))
    assert "libdw" in carried and all(f"{packages[name]}.copyright" in notices for name in carried)
    assert re.fullmatch(r"steptrace-[\d.]+-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)


def test_the_wheel_has_its_cuda_code(venv):
    found = checks(venv / "bin/steptrace", env=outside(LD_LIBRARY_PATH=str(BUILD / "mock")))
    assert found["probe"]["health"] == found["digest kernel"]["health"] == "works"
    assert Path(found["Python"]["detail"]).parent == venv / "bin"


def test_a_job_cannot_tell_that_python_started_the_command(venv, tmp_path):
    (prefix,) = venv.glob("lib/*/site-packages/steptrace")
    bare = {"PATH": os.defpath}  # in this locale Python sets LC_CTYPE
    job = ["sh", "-c", "grep -E '^Sig(Ign|Blk)' /proc/self/status; env | cut -d= -f1 | sort; exit 7"]
    through, direct = (
        call(place / "bin/steptrace", "record", "-o", tmp_path / place.name, "--", *job, status=7, env=bare)
        for place in (venv, prefix)
    )
    assert through.stdout == direct.stdout
    stopped = run(
        venv / "bin/steptrace", "record", "-o", tmp_path / "c", "--", "sh", "-c", "kill $PPID; exec sleep 60"
    )
    assert stopped.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)


@pytest.mark.parametrize("way", ["target", "user", "tool"])
def test_a_job_in_another_python_gets_the_commands_adapter(wheel, venv, tmp_path, way):
    place, python = tmp_path / "c d", Path(sys.executable).resolve()
    env = outside(PYTHONUSERBASE=str(place), UV_TOOL_DIR=str(place), UV_TOOL_BIN_DIR=str(place / "bin"))
    if way == "target":
        pip_install(python, "--no-compile", "--target", place, wheel)
        env["PYTHONPATH"] = str(place)
    elif way == "user":
        pip_install(python, "--no-compile", "--user", "--break-system-packages", wheel, env=env)
    else:
        call(UV, "tool", "install", "--python", python, wheel, env=env)
    job = [venv / "bin/python", "-c", WHERE]  # which has a steptrace of its own
    assert Path(call(*job).stdout).is_relative_to(venv)
    recorded = call(place / "bin/steptrace", "record", "-o", tmp_path / "run", "--", *job, env=env)
    assert Path(recorded.stdout).is_relative_to(place)


@pytest.mark.exhaustive
def test_a_native_trainer_builds_against_the_wheel(venv, tmp_path):
    (prefix,) = venv.glob("lib/*/site-packages/steptrace")
    source = shutil.copytree(ROOT / "examples/native", tmp_path / "source")
    call("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path, "--target", "trainer_cpu")
    run(venv / "bin/steptrace", "record", "-o", tmp_path / "run", "--", tmp_path / "trainer_cpu", "overflow")
    assert "exponentiate" in call(venv / "bin/steptrace", "bisect", tmp_path / "run", status=1).stdout


def test_missing_packages_are_all_named(tmp_path):
    env = outside(PKG_CONFIG_LIBDIR=str(tmp_path), PKG_CONFIG_PATH="")
    said = call("cmake", "-S", ROOT, "-B", tmp_path, status=1, env=env).stderr
    assert all(name in said for name in ("libhdf5-dev", "libjson-c-dev", "libdw-dev", "Next: "))
    assert "uthash" not in said


@pytest.mark.exhaustive
def test_the_sdist_without_nvcc_and_with_a_compiler_that_warns(release, tmp_path):
    (sdist,) = release.parent.glob("*.tar.gz")
    place, path = new_venv(tmp_path / "venv"), outside()["PATH"].split(":")
    (tmp_path / "e f").mkdir()
    env = outside(CFLAGS="-Wfloat-equal", CUDA_HOME="", TMPDIR=str(tmp_path / "e f"))
    toolkits = ";".join(each for each in [*path, "/usr/local/cuda/bin"] if Path(each, "nvcc").exists())
    built = pip_install(place, "-v", f"-Ccmake.define.CMAKE_IGNORE_PATH={toolkits}", sdist, env=env)
    assert "without the CUDA path" in built.stderr and "warning: " in built.stderr
    command = place / "bin/steptrace"
    assert "no CUDA path" in call(command, "--version").stderr
    assert checks(command)["CUDA path"]["health"] == "absent"
    (library,) = place.glob("lib/*/site-packages/steptrace/lib/steptrace")
    for warnings, driver in enumerate(["", BUILD / "mock/libcuda.so.1"]):
        job = [
            "env",
            f"LD_LIBRARY_PATH={library}",
            f"LD_PRELOAD={driver}",
            BUILD / "examples/native/trainer_cpu",
        ]
        said = call(command, "record", "-o", tmp_path / f"run{warnings}", "--", *job).stderr
        assert said.count("the CUDA path was left out") == warnings


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize(
    ("torch", "python"),
    [(OLDEST_TORCH, sys.executable), (NEWEST_TORCH, NEWEST_PYTHON)],
    ids=["oldest", "newest"],
)
def test_a_fresh_environment(request, tmp_path, torch, python, source):
    """The git URL gives the last commit, not the working tree."""
    place = tmp_path / "venv"
    request.addfinalizer(lambda: shutil.rmtree(place, ignore_errors=True))
    new_venv(place, f"torch=={torch}.*", "numpy", python=python)
    pip_install(place, request.getfixturevalue("release") if source == "wheel" else f"git+{ROOT.as_uri()}")
    assert Path(call(place / "bin/python", "-c", WHERE).stdout).is_relative_to(place)
    assert_finds_the_overflow(place / "bin/steptrace", place / "bin/python", tmp_path)
