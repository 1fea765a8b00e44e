"""Debuggers, dumps, reproducers and the reader, on the event that bisect names."""

import os
import pty
import runpy
import select
import shutil
import signal
import subprocess
import sys
import time

import pytest
import steptrace as package
from support import BUILD, STEPTRACE, environment, job, launched, marked_line, record, report, run, steptrace

ROOT_LINE = marked_line("mendable.py", "root")
needs_gdb = pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    """The trace, and its first finding."""
    trace = tmp_path_factory.mktemp("débug it") / "run"
    record(trace, job("mendable.py"), "--snapshot-every", 1, status=1)
    return trace, report("bisect", trace, status=1)["findings"][0]


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    trace = tmp_path_factory.mktemp("native") / "run"
    record(trace, [BUILD / "examples" / "native" / "trainer_cpu"], "--snapshot-every", 1)
    return trace


class Terminal:
    """The command at a terminal of its own, as a shell would start it."""

    def __init__(self, *arguments):
        self.child, self.fd = pty.fork()
        if self.child == 0:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # tests that run in the background ignore it
            os.execve(STEPTRACE, [STEPTRACE, *map(str, arguments)], environment(TERM="dumb"))
        self.seen = b""

    def expect(self, text, then=""):
        while text.encode() not in self.seen:
            assert select.select([self.fd], [], [], 180)[0], self.seen
            try:
                self.seen += os.read(self.fd, 4096)
            except OSError:
                pytest.fail(f"it ended without {text!r}: {self.seen!r}")
        self.seen = self.seen.partition(text.encode())[2]
        os.write(self.fd, then.encode())

    def finish(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.child, 0)[1])


def test_pdb_stops_in_the_users_frame_and_outlives_ctrl_c(failed):
    trace, finding = failed
    terminal = Terminal("replay", trace, "--step", 6, "--pdb", finding["event"])
    terminal.expect(f"event {finding['event']} of step 6: aten.sqrt")
    terminal.expect(f"mendable.py({ROOT_LINE})main()")
    terminal.expect("(Pdb) ", then="p step, float(weight.min()), operands['self'] is weight\n")
    terminal.expect("(6, -1.0, True)")
    terminal.expect("(Pdb) ")
    time.sleep(1)  # Python's readline misses a signal that comes between its prompt and its wait
    os.write(terminal.fd, b"\x03")
    terminal.expect("KeyboardInterrupt")
    terminal.expect("(Pdb) ", then="next\n")
    terminal.expect(f"mendable.py({ROOT_LINE + 1})main()", then="quit\n")
    terminal.expect("checked as far as it ran")
    assert terminal.finish() == 0


@pytest.mark.exhaustive
def test_pdb_names_the_forward_line_and_refuses_a_missing_event(failed):
    trace, _ = failed
    events = report("replay", trace, "--step", 5, "--list", status=0)["list"]
    number = next(each["event"] for each in events if each["name"] == "aten.mm")
    result = steptrace("replay", trace, "--step", 5, "--pdb", number, input="continue\n")
    assert result.returncode == 0
    assert (
        f"mendable.py:{marked_line('mendable.py', 'miss')}" in result.stderr.partition("its forward line")[2]
    )
    assert f"mendable.py({marked_line('mendable.py', 'backward')})main()" in result.stderr
    assert "there is no event 900" in report("replay", trace, "--step", 5, "--pdb", 900, status=2)["error"]


@pytest.mark.exhaustive
def test_other_ranks_outwait_their_timeout(tmp_path):
    record(tmp_path / "run", launched(2, "impatient.py"))
    flags = ["--step", 2, "--pdb", 0, "--debug-rank", 1]
    commands = "p 'rank', dist.get_rank()\nimport time; time.sleep(35)\ncontinue\n"
    result = steptrace("replay", tmp_path / "run", *flags, input=commands)
    assert "('rank', 1)" in result.stderr
    assert result.stdout.startswith("Step 2: exact")
    assert "did not end" not in result.stdout


@needs_gdb
def test_gdb_has_the_terminal_and_its_own_files(native, tmp_path):
    terminal = Terminal("replay", native, "--step", 3, "--under", "gdb -q -nx", "--event", 1)
    terminal.expect("(gdb) ", then="\x03")
    terminal.expect("Quit")
    terminal.expect("(gdb) ", then="set confirm off\nset pagination off\nrun\n")
    terminal.expect("SIGTRAP", then="run\n")
    terminal.expect("SIGTRAP", then=f"dump binary value {tmp_path}/kept 1\nshell touch {tmp_path}/lost\n")
    terminal.expect("(gdb) ", then="backtrace\ncontinue\n")
    terminal.expect("trainer.c")
    terminal.expect("exited normally", then="quit\n")
    terminal.expect("Step 3: exact")
    assert terminal.finish() == 0
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_dump_of_a_native_kernel(native, tmp_path):
    events = report("dump", native, "--step", 3, "--list", status=0)["list"]
    number = next(each["event"] for each in events if each["kind"] == "kernel")
    result = report("dump", native, "--step", 3, "--event", number, "-o", tmp_path / "out", status=0)
    assert result["replay"]["fidelity"] == "exact"
    assert {each["role"] for each in result["tensors"]} == {"read", "write"}
    assert len(result["tensors"]) == len(result["event"]["values"])


def test_reader_gives_steps_events_and_tensors(failed):
    trace, finding = failed
    opened = package.open(trace)
    steps = opened.steps()
    assert opened.ranks == [0]
    assert [(each.number, each.is_finished) for each in steps] == [
        (number, number < 6) for number in range(7)
    ]
    assert steps[5].loss > 0
    event = opened.events(6)[finding["event"]]
    assert (event.number, event.name, event.line) == (finding["event"], "aten.sqrt", ROOT_LINE)
    weights = [each for each in opened.values(6) if each.role == "weight"]
    assert opened.tensor(weights[0].name, 6).shape == (4, 3)
    batch = opened.tensor("loader.batch[1]", 6)
    tensors = opened.replay_event(event, 6)
    assert batch[1] == -1
    assert tensors["read/self"].equal(batch)
    assert tensors["wrote/result"].isnan().tolist() == [False, True, False, False]
    with pytest.raises(package.reader.Error, match="holds no events of step 2"):
        opened.events(2)


def test_importing_the_package_does_not_import_torch(failed):
    code = "import steptrace, sys; steptrace.open(sys.argv[1]).steps(); assert 'torch' not in sys.modules"
    assert run(sys.executable, "-c", code, failed[0]).returncode == 0


@pytest.mark.parametrize("packed", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_reproducer_shows_the_fault(failed, tmp_path, packed):
    source, finding = failed
    if packed:
        assert steptrace("pack", source, "-o", tmp_path / "pack").returncode == 0
        source, recorded = tmp_path / "pack", package.open(source).tensors("*", 6)
        opened = package.open(source)
        stored = opened.tensors("*", 6)
        assert any(name.endswith("weight") for name in stored)
        assert all(tensor.equal(recorded[name]) for name, tensor in stored.items())
        assert opened.replay_event(finding["event"], 6)["read/self"].equal(recorded["loader.batch[1]"])
    script = report("repro", source, "-o", tmp_path / "bug", status=0)["script"]
    result = run(sys.executable, "-I", script)
    assert result.returncode == 1
    assert "FAULT: it made 1 NaN from inputs that hold none" in result.stdout
    assert "steptrace" not in (tmp_path / "bug" / "repro.py").read_text()


@pytest.mark.exhaustive
def test_layouts_generators_and_text_survive(tmp_path):
    import torch
    from safetensors.torch import load_file

    trace = tmp_path / "run"
    record(trace, job("operators.py"), "--events", 1)
    events = package.open(trace).events(1)

    def place(marker):
        number = next(each.number for each in events if each.line == marked_line("operators.py", marker))
        return [trace, "--step", 1, "--event", number, "-o"]

    def reproducer(marker):
        return runpy.run_path(report("repro", *place(marker), tmp_path / marker, status=0)["script"])

    x = torch.arange(24.0).reshape(2, 3, 4) + 1
    expected = {"self": x.permute(2, 0, 1)[1:], "other": x[0, :, 1].expand(3, 2, 3)}
    report("dump", *place("strided"), tmp_path / "dump", status=0)
    dumped = load_file(tmp_path / "dump")
    with torch.enable_grad():  # the scripts may switch it off
        strided, random, text = map(reproducer, ("strided", "random", "text"))
    arguments = strided["make_arguments"]()
    for name, tensor in expected.items():
        assert dumped[f"read/{name}"].equal(tensor)
        assert arguments[name].equal(tensor)
        assert (arguments[name].stride(), arguments[name].data_ptr() % 64) == (tensor.stride(), 4)
    assert arguments["self"].data_ptr() == arguments["other"].data_ptr()
    assert list(strided["find_faults"]()) == list(random["find_faults"]()) == []
    assert text["make_arguments"]()["rounding_mode"].endswith("# é")
    assert list(text["find_faults"]()) == ["it raised RuntimeError"]

    def wrong_in_float32(**named):
        return torch.ops.aten.add.Tensor(**named) * (1.01 if named["self"].dtype == torch.float32 else 1)

    strided["find_faults"].__globals__["operator"] = wrong_in_float32
    assert "float64" in next(strided["find_faults"]())


@pytest.mark.exhaustive
def test_reproducer_blames_no_sound_operator(tmp_path):
    record(tmp_path / "run", job("operators.py"), "--events", 1)
    numbers = {each.name: each.number for each in package.open(tmp_path / "run").events(1)}

    def reproduce(name, status):
        place = ["--step", 1, "--event", numbers[name], "-o", tmp_path / name]
        return report("repro", tmp_path / "run", *place, status=status)

    assert "only allocates" in reproduce("aten.empty", 2)["error"]
    if "aten.mkldnn_rnn_layer" in numbers:
        assert "No fault." in run(sys.executable, reproduce("aten.mkldnn_rnn_layer", 0)["script"]).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dump", "--step", 6, "-o", "."], "exists, and is left as it is"),
        (["dump", "--step", 6, "-o", "missing/file"], "cannot write"),
        (["dump", "--step", 6, "--name", "nothing", "-o", "file"], "no stored tensor"),
        (["dump", "--step", 99], "never recorded"),
        (["dump", "--rank", 4], "no rank 4"),
        (["repro"], "needs -o"),
        (["repro", "--step", 2, "-o", "bug"], "no finding"),
        (["replay", "--step", 6, "--event", 1], "--event is for"),
        (["replay", "--step", 6, "--pdb", 1, "--debug-rank", 2], "no rank 2"),
    ],
)
def test_bad_options(failed, tmp_path, arguments, message):
    result = report(arguments[0], failed[0], *arguments[1:], status=2, cwd=tmp_path, stdin=subprocess.DEVNULL)
    assert message in result["error"]
    assert not list(tmp_path.iterdir())
