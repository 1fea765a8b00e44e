"""`scripts/gpu-suite build`: one folder that runs on a machine with only a driver, glibc and PyTorch."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from .tools import ROOT

LIMIT = 64 << 20
CARRIED = "lib/carried"
MARKER = ".gpu-suite"
# These belong with the machine's own loader.
SYSTEM_LIBRARY = re.compile(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.so")


def call(*command: object) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    words = list(map(str, command))
    result = subprocess.run(words, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{result.stderr}gpu-suite: this failed: {' '.join(words)}")
    return result.stdout


def compile_all(objects: Path, files: Path) -> None:
    # RPATH, unlike RUNPATH, also serves the libraries' own needs, and no job inherits it.
    options = [
        "-DSTEPTRACE_GPU_SUITE=ON",
        f"-DCMAKE_INSTALL_RPATH=$ORIGIN/../{CARRIED}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags",
    ]
    call("cmake", "-S", ROOT, "-B", objects, *options)
    call("cmake", "--build", objects, "--parallel", len(os.sched_getaffinity(0)))
    call("cmake", "--install", objects, "--strip", "--prefix", files)


def libraries_of(program: Path) -> dict[str, Path]:
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", call("ldd", program), re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found if not SYSTEM_LIBRARY.match(name)}


def carry_libraries(files: Path) -> None:
    (files / CARRIED).mkdir()
    for name, path in libraries_of(files / "bin/steptrace").items():
        shutil.copy(path, files / CARRIED / name)
    found = libraries_of(files / "bin/steptrace")
    if strays := [name for name, path in found.items() if not path.is_relative_to(files)]:
        raise SystemExit(f"gpu-suite: the command ignores its own copies of {', '.join(strays)}")


def copy_programs(objects: Path, files: Path) -> None:
    suite = objects / "tests/gpu"
    if not (suite / "libsuite_extension.so").exists():
        raise SystemExit("gpu-suite: the CUDA path was not built. Next: install nvcc 13, cuBLAS and CUPTI")
    for program in [*suite.glob("suite_*"), suite / "libsuite_extension.so"]:
        call("strip", "-o", files / "bin" / program.name, program)
    for name in ("trainer", "trainer_cpu"):  # their findings need the line tables
        shutil.copy(objects / "examples/native" / name, files / "bin")


def build(files: Path) -> int:
    if files.exists() and any(files.iterdir()) and not (files / MARKER).exists():
        raise SystemExit(f"gpu-suite: {files} holds other files. Next: choose another --files")
    shutil.rmtree(files, ignore_errors=True)
    files.mkdir(parents=True)
    (files / MARKER).touch()
    objects = files.with_name(f"{files.name}-objects")
    compile_all(objects, files)
    carry_libraries(files)
    copy_programs(objects, files)
    size = sum(path.lstat().st_size for path in files.rglob("*"))
    print(f"{files} holds {size / 2**20:.1f} MiB, of at most {LIMIT >> 20}")
    return int(size > LIMIT)
