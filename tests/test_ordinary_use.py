"""Traces get odd names, are moved, archived and shared, and outlive edits to their scripts."""

import json
import os
import shlex
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from published import validate
from support import BUILD, JOBS, ODD, contents, environment, marked_line, record, report, run, steptrace

TWIN = BUILD / "examples/native/trainer_cpu"
NOBODY = 65534
STRAYS = (
    ".DS_Store",
    "._run.h5",
    "._attempt-0",
    "run.h5~",
    ".run.h5.swp",
    "run (1).h5",
    "notes.txt",
    "Thumbs.db",
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A trace of the native trainer, which overflows in step 9, and its answers."""
    trace = tmp_path_factory.mktemp("original") / "run"
    record(trace, [TWIN, "overflow"], "--snapshot-every", 4, "--events", 3, status=1, cwd=trace.parent)
    return trace, answers(shutil.copytree(trace, trace.with_name("copy")), trace.parent)


@pytest.fixture
def trace(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "run")


def answers(trace, folder, ask=report, **options):
    """What each command says of a trace, without what depends on its path or the clock."""
    said = {}
    for status, keys, *command in (
        (0, "status steps symptom snapshots", "show"),
        (0, "intact", "verify"),
        (0, "list", "events", "--step", 3),
        (0, "verdict", "diff", trace),
        (1, "verdict findings", "bisect"),
        (0, "fidelity events", "replay", "--step", 9),
        (1, "failure", "try"),
        (125, "failures", "flaky", "--step", 9, "--times", 2),
        (0, "tensors", "dump", "--step", 8),
        (0, "format", "report", "-o", folder / f"{ODD}.html"),
        (0, "format", "report", "-o", folder / f"{ODD}.json"),
    ):
        answer = ask(command[0], trace, *command[1:], status=status, **options)
        said[command[0]] = [answer[key] for key in keys.split()]
    return said


def test_the_answers_are_worth_comparing(original):
    said = original[1]
    assert (said["bisect"][1][0]["kernel"], said["replay"][0]) == ("exponentiate", "exact")
    assert said["verify"] == [True] and said["events"][0] and said["dump"][0]


@pytest.mark.parametrize("spelling", [ODD, f"./{ODD}//", "link", "link/", f"{ODD}/attempt-0/..", "."])
def test_moved_trace_under_any_spelling(original, trace, tmp_path, spelling):
    moved = trace.rename(tmp_path / ODD)
    (tmp_path / "link").symlink_to(ODD)
    assert answers(spelling, tmp_path, cwd=moved if spelling == "." else tmp_path) == original[1]


def install(prefix):
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(Path(sys.prefix) / "bin/steptrace", prefix / "bin")
    shutil.copytree(Path(sys.prefix) / "lib/steptrace", prefix / "lib/steptrace", symlinks=True)

    def ask(name, *arguments, status, **options):
        result = run(prefix / "bin/steptrace", name, "--json", *arguments, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return validate(name, json.loads(result.stdout))

    return ask


def test_odd_installation_program_directory_and_tmpdir(original, tmp_path):
    home = tmp_path / ODD
    ask = install(home / "opt")
    (home / "tmp").mkdir()
    shutil.copy(TWIN, home / ODD)
    options = {"cwd": home, "env": environment(TMPDIR=f"{home}/tmp/")}
    flags = ("-o", "new runs/ü/", "--snapshot-every", 4, "--events", 3)
    assert (
        run(home / "opt/bin/steptrace", "record", *flags, "--", f"./{ODD}", "overflow", **options).returncode
        == 1
    )
    assert answers("new runs/ü", home, ask, **options) == original[1]
    assert not list((home / "tmp").iterdir())


def copy_bytes_alone(trace, to):
    for path in sorted(trace.rglob("*"), reverse=True):
        if path.is_file() and path.stat().st_size:
            (to / path.relative_to(trace)).parent.mkdir(parents=True, exist_ok=True)
            os.utime(shutil.copyfile(path, to / path.relative_to(trace)), (0, 0))


def link_each_file(trace, to):
    shutil.copytree(trace, to, copy_function=os.symlink)


def through(kind):
    return lambda trace, to: shutil.unpack_archive(shutil.make_archive(f"{trace}-archive", kind, trace), to)


@pytest.mark.parametrize("carry", [copy_bytes_alone, link_each_file, through("gztar"), through("zip")])
def test_copied_or_archived_trace(original, trace, tmp_path, carry):
    carry(trace, tmp_path / "elsewhere")
    if carry is not link_each_file:
        shutil.rmtree(trace)
    assert answers(tmp_path / "elsewhere", tmp_path) == original[1]


def test_stray_files_are_left_alone(original, trace, tmp_path):
    report("bisect", trace, status=1)
    own = list(trace.rglob("*"))
    for path in own:
        for name in (f"._{path.name}", f"{path.name}~", f"{path.stem} (1){path.suffix}", f"{path.name}.bak"):
            (shutil.copytree if path.is_dir() else shutil.copy)(path, path.with_name(name))
    for folder in (trace, *filter(Path.is_dir, own)):
        (folder / "__MACOSX").mkdir()
        for name in STRAYS:
            if not (folder / name).exists():
                (folder / name).write_text("not HDF5")
    strays = {name: each for name, each in contents(trace).items() if trace / name not in own}
    assert answers(trace, tmp_path) == original[1]
    assert strays.items() <= contents(trace).items()


def test_read_only_trace_of_another_user(original):
    """Root may write anywhere, so it lets `nobody` do the work, outside pytest's private folders."""
    options = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    try:
        run("true", **options)
    except OSError:
        pytest.skip("this root cannot become another user")
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        ask = install(home / "opt")
        shutil.copy(TWIN, home)
        run("chmod", "-R", "a+rwX", home)
        options |= {"cwd": home, "env": environment(LD_LIBRARY_PATH=f"{home}/opt/lib/steptrace")}
        flags = ("--snapshot-every", 4, "--events", 3)
        record(home / "run", [home / TWIN.name, "overflow"], *flags, status=1, cwd=home, env=options["env"])
        run("chmod", "-R", "a=rX", home / "run")
        before = contents(home / "run")
        assert answers("run", home, ask, **options) == original[1]
        assert any("not saved" in note for note in ask("bisect", "run", status=1, **options)["notes"])
        assert contents(home / "run") == before


def test_commands_at_once(original, trace, tmp_path):
    with ThreadPoolExecutor() as pool:
        said = list(pool.map(lambda _: answers(trace, tmp_path), range(3)))
    assert said == [original[1]] * 3
    assert len(list(trace.glob("verdict-*"))) == 1


@pytest.mark.parametrize(
    "command",
    [
        ("show",),
        ("bisect",),
        ("events", "--step", 3, "--rank", 5),
        ("dump", "--step", 99),
        ("dump", "--step", 9, "--event", 9999),
        ("dump", "--name", "w1"),
        ("replay", "--step", 9, "--under", "env", "--debug-rank", 5),
    ],
)
def test_next_step_can_be_pasted(trace, tmp_path, command):
    trace.rename(tmp_path / ODD)
    result = steptrace(command[0], ODD, *command[1:], cwd=tmp_path)
    advice = (result.stderr + result.stdout).rpartition("Next: ")[2].splitlines()[0]
    assert shlex.split(advice)[2] == ODD


def paste(output, **options):
    advice = output.rpartition("Next: ")[2].splitlines()[0]
    return run("sh", "-c", advice, **options)


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """A folder with a script as Notepad saves it, and its trace. All three have odd names."""
    home = tmp_path_factory.mktemp("windows") / ODD
    home.mkdir()
    (home / f"{ODD}.py").write_text((JOBS / "resuming.py").read_text(), "utf-8-sig", newline="\r\n")
    command = [sys.executable, f"{ODD}.py", "out", 4, "--overflow", 3]
    return home, record(ODD, command, "--snapshot-every", 1, cwd=home).stderr


def test_script_with_crlf_and_a_byte_order_mark(windows):
    home, said = windows
    result = paste(said, cwd=home)
    line = marked_line("resuming.py", "overflow")
    assert result.returncode == 1, result.stderr
    assert f"{ODD}.py:{line}" in result.stdout and "bit for bit" in result.stdout
    assert "1e39 if step == args.overflow else 1)  # overflow\n" in result.stdout


@pytest.mark.exhaustive
def test_pack_and_reproducer_under_odd_names(windows):
    home, _ = windows
    (home / "tmp").mkdir()
    options = {"cwd": home, "env": environment(TMPDIR=f"{home}/tmp")}
    packed = steptrace("pack", f"{ODD}/", "-o", f"{ODD}.h5", **options)
    assert packed.returncode == 0, packed.stderr
    (home / f"{ODD}.h5").chmod(0o400)
    (home / "link").symlink_to(f"{ODD}.h5")
    assert paste(packed.stdout, **options).returncode == 0
    for command in (("show",), ("verify",), ("events",), ("dump", "-o", f"{ODD}.safetensors")):
        report(command[0], "link", *command[1:], status=0, **options)
    written = steptrace("repro", "link", "-o", f"{ODD} bug/", **options)
    assert written.returncode == 0, written.stderr
    assert "inf" in paste(written.stdout, **options).stdout


@pytest.mark.exhaustive
def test_edited_script_is_named_and_quoted_as_it_now_is(windows, tmp_path):
    home = shutil.copytree(windows[0], tmp_path / "home", symlinks=True)
    script = home / f"{ODD}.py"
    script.write_text("# three\n# more\n# lines\n" + script.read_text("utf-8-sig"))
    verdict = report(
        "bisect", ODD, "--", sys.executable, script.name, "out", 4, "--overflow", 3, status=1, cwd=home
    )
    assert any(f"The source of {ODD}.py differs" in note for note in verdict["notes"])
    source = verdict["findings"][0]["source"]
    assert source["line"] == marked_line("resuming.py", "overflow") + 3
    assert source["code"] == script.read_text().splitlines()[source["line"] - 1].strip()
