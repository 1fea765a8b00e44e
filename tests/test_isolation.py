"""A job under the isolation library sees its own changes, and nobody else does."""

import ctypes
import os
import select
import shutil
import socket
import sqlite3
import stat
import subprocess
import sys
import textwrap
import uuid
from contextlib import closing
from pathlib import Path

import pytest

LIBRARY = Path(sys.prefix) / "lib/steptrace/libsteptrace_isolate.so"
HELPERS = Path(__file__).parent / "isolation"
PRELUDE = """
import ctypes, errno, os, shutil, socket, subprocess, sys
from pathlib import Path

def error(function, *arguments):
    try:
        function(*arguments)
    except OSError as failure:
        return errno.errorcode[failure.errno]

"""
PRINT_TREE = """
for path in sorted(Path().rglob("*")):
    content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
    print(path, oct(path.lstat().st_mode), content)
"""


def describe(root):
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        content = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        # Any change of owner, link count or extended attributes moves the ctime.
        found[path] = (content, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)
    return found


def run(command, directory, env=None):
    done = subprocess.run(
        command, cwd=directory, env=env, capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout


def python(script):
    return [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script)]


class Job:
    """A user's directory, and a replay that must leave it as it is."""

    def __init__(self, home, scratch, helpers):
        self.home, self.scratch, self.helpers = home, scratch, helpers

    def run(self, command, landlock=False, **variables):
        settings = {"STEPTRACE_SCRATCH": self.scratch, "TMPDIR": self.scratch / "tmp", "LD_PRELOAD": LIBRARY}
        prefix = [] if landlock else [self.helpers / "without_landlock"]
        assignments = [f"{name}={value}" for name, value in (settings | variables).items()]
        before = describe(self.home)
        output = run([*prefix, "env", *assignments, *command], self.home)
        assert describe(self.home) == before
        return output

    def python(self, script, **options):
        return self.run(python(script), **options)

    def refused(self):
        path = self.scratch / "refused"
        return path.read_text().splitlines() if path.exists() else []

    def stored_bytes(self):
        files = [path for path in self.scratch.rglob("*.bin") if not path.is_symlink()]
        return sum(path.stat().st_size for path in files)


@pytest.fixture(scope="module")
def helpers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("helpers")
    for source in HELPERS.glob("*.c"):
        run(["cc", "-o", source.stem, source], directory)
    return directory


@pytest.fixture
def job(tmp_path_factory, helpers):
    root = tmp_path_factory.mktemp("job").resolve()
    home = root / "home"
    for step in (1, 2):
        (home / f"out/step-{step}/shards").mkdir(parents=True)
        (home / f"out/step-{step}/model.pt").write_text(f"weights {step}")
        (home / f"out/step-{step}/shards/0").write_text(f"shard {step}")
    (home / "out/latest").symlink_to("step-2")
    (home / "empty").mkdir()
    (home / "train.log").write_text("recorded\n")
    (root / "scratch/tmp").mkdir(parents=True)
    return Job(home, root / "scratch", helpers)


SCRIPTS = {
    "write": """
        Path("out/step-1/model.pt").write_text("stale")
        with open("train.log", "a") as log:
            log.write("replayed")
        with open("out/step-2/shards/0", "r+") as shard:
            shard.write("S")
        Path("out/step-3/deep").mkdir(parents=True)
        Path("out/step-3/deep/../new").write_text("new")
        os.truncate("out/step-1/shards/0", 3)
        os.mkfifo("pipe")
    """,
    "rotate": """
        shutil.copytree("out/step-2", "out/step-3.tmp")
        os.rename("out/step-3.tmp", "out/step-3")
        shutil.rmtree("out/step-1")
        os.rename("out/step-2", "out/step-1")
        os.symlink("step-3", "out/next")
        os.replace("out/next", "out/latest")
        os.mkdir("out/step-2")
        Path("out/step-1/shards/1").write_text("added after the move")
        os.rename("out/step-1/shards", "empty")
    """,
    "rmtree_and_recreate": """
        shutil.rmtree("out")
        print(os.path.exists("out/step-1/model.pt"))
        os.makedirs("out/step-1")
    """,
    "rename_files": """
        os.rename("train.log", "train.log.1")
        os.rename("train.log.1", "out/train.log.2")
        print([(entry.name, entry.is_file()) for entry in os.scandir("out") if "log" in entry.name])
        open("out/train.log.2", "a").write("more")
        os.replace("out/step-1/model.pt", "out/step-2/model.pt")
        os.rename("out/latest", "out/previous")
    """,
    "links": """
        Path("out/latest/model.pt").write_text("through a real link")
        Path("out/latest/../beside").write_text("beside its target")
        os.symlink(os.path.abspath("train.log"), "own")
        open("own", "a").write("through the job's link")
        print(os.path.relpath(os.path.realpath("own")))
        os.unlink("own")
        os.link("out/step-1/model.pt", "hard")
        Path("hard").write_text("through a hard link")
    """,
    "temporary_directory": """
        import tempfile
        with tempfile.TemporaryDirectory() as aside:
            os.symlink(os.path.abspath("train.log"), aside + "/log")
            open(aside + "/log", "a").write("from outside")
            shutil.move("out/step-1", aside)
            print(sorted(os.listdir(aside + "/step-1")))
            Path(aside, "new").write_text("new")
            os.replace(aside + "/new", "out/step-2/model.pt")
    """,
    "attributes": """
        os.chmod("train.log", 0o600)
        os.chmod("out", 0o700)
        os.chown("out/step-2/model.pt", os.getuid(), os.getgid())
        print(error(os.setxattr, "train.log", "user.step", b"3") or os.getxattr("train.log", "user.step"))
        for path in "out/step-1/model.pt", "empty":
            fd = os.open(path, os.O_RDONLY)
            os.fchmod(fd, 0o500)
            os.utime(fd, (5, 5))
            print(os.stat(path).st_mtime)
    """,
    "descriptors_follow_renames": """
        home = os.getcwd()
        fd = os.open("out/step-1", os.O_RDONLY)
        os.chdir("out/step-2/shards")
        os.rename(home + "/out", home + "/old")
        print(os.path.relpath(os.getcwd(), home), sorted(os.listdir(fd)))
        os.unlink("model.pt", dir_fd=fd)
        Path("../here").write_text("here")
        os.mkdir("new")
        os.chdir("new")
        print(os.path.relpath(os.getcwd(), home), Path("../0").read_text())
        os.chdir(home)
    """,
    "errors": """
        os.symlink("loop", "loop")
        os.unlink("out/step-1/model.pt")
        for call in [
            (open, "out/step-1/model.pt"), (open, "train.log", "x"), (open, "missing/a", "w"),
            (open, "out", "w"), (open, "train.log/a"), (open, "loop"), (os.stat, "train.log/"),
            (os.mkdir, "out"), (os.rmdir, "out"), (os.rmdir, "train.log"), (os.unlink, "out"),
            (os.rename, "out", "out/in"), (os.rename, "empty", "out"), (os.rename, "train.log", "out"),
            (os.rename, "out", "train.log"), (os.listdir, "train.log"), (os.readlink, "train.log"),
            (os.stat, ""), (os.stat, "x" * 300), (os.chmod, "missing", 0),
        ]:
            print(error(*call))
    """,
    "shell_tools": """
        subprocess.run('''
            cp -a out copy; mv out/step-1 out/best; rm -r out/step-2/shards; echo more >> train.log
            sed -i s/recorded/edited/ train.log; ln -sfn best out/latest; touch out/latest/done
            mkdir -p a/b/c; tar cf - out | tar xf - -C a/b; chmod -R go-rx copy; find . | sort
            printf '#!/bin/sh\\necho ran\\n' > a/tool; chmod +x a/tool; PATH=a:$PATH env tool
        ''', shell=True, check=True)
    """,
    "children_with_a_cleaned_environment": """
        subprocess.run(["/bin/sh", "-c", "echo exec >> train.log"], env={}, check=True)
        output = (os.POSIX_SPAWN_OPEN, 1, "train.log", os.O_WRONLY | os.O_APPEND, 0)
        command = ["sh", "-c", "echo spawn; rmdir empty"]
        os.waitpid(os.posix_spawnp("sh", command, {}, file_actions=[output]), 0)
        os.environ.clear()
        os.system("echo system >> train.log")
    """,
    "import_what_was_written": """
        import importlib
        sys.dont_write_bytecode = True
        Path("generated.py").write_text("value = 7")
        importlib.invalidate_caches()
        print(importlib.import_module("generated").value)
    """,
    "ranks_share_one_view": """
        command = "for i in $(seq 20); do mkdir -p out/new/$i; echo line >> train.log; done"
        ranks = [subprocess.Popen(command, shell=True) for _ in range(4)]
        print([rank.wait() for rank in ranks])
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_job_sees_what_it_would_without_isolation(job, name, tmp_path):
    script = textwrap.dedent(SCRIPTS[name]) + PRINT_TREE
    twin = shutil.copytree(job.home, tmp_path / "twin", symlinks=True)
    assert job.python(script) == run(python(script), twin)


@pytest.mark.parametrize("landlock", [False, True])
def test_checkpoints(job, landlock):
    (job.home / "out/step-2/model.safetensors").write_text("real")
    script = """
        import torch
        from safetensors.torch import load_file, save_file
        state = {"weight": torch.arange(3)}
        torch.save(state, "out/latest/model.pt")
        save_file(state, "out/latest/model.safetensors")
        save_file(state, "out/latest/new.safetensors")
        os.rename("out/step-2", "out/best")
        print(torch.load("out/best/model.pt")["weight"].tolist())
        print(load_file("out/best/model.safetensors")["weight"].tolist())
        print(*sorted(os.listdir("out/best")))
    """
    listing = "model.pt model.safetensors new.safetensors shards"
    assert job.python(script, landlock=landlock).splitlines() == ["[0, 1, 2]", "[0, 1, 2]", listing]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite(job, journal):
    with closing(sqlite3.connect(job.home / "runs.db")) as database:
        database.executescript(f"pragma journal_mode={journal}; create table loss as select 1 as step")
    job.python("import sqlite3; sqlite3.connect('runs.db').executescript('insert into loss values (2)')")
    read = "import sqlite3; print(sqlite3.connect('runs.db').execute('select * from loss').fetchall())"
    assert job.python(read) == "[(1,), (2,)]\n"


def test_overwriting_and_renaming_copy_nothing(job):
    for name in "a.bin", "b.bin", "out/c.bin":
        (job.home / name).write_bytes(bytes(1 << 20))
    script = """
        open("a.bin", "w").close()
        os.rename("b.bin", "old.bin")
        os.rename("out", "old")
        print(os.path.getsize("old.bin"), os.path.getsize("old/c.bin"))
    """
    assert job.python(script) == f"{1 << 20} {1 << 20}\n"
    assert job.stored_bytes() == 0


def test_listing_keeps_the_real_order(job):
    for index in range(50):
        (job.home / f"empty/sample-{index}").touch()
    script = (
        "Path('empty/sample-7').write_text('x'); Path('empty/cache').touch(); print(*os.listdir('empty'))"
    )
    assert job.python(script).split() == [*os.listdir(job.home / "empty"), "cache"]


def test_checkpoints_after_a_time_are_hidden(job):
    later = [
        "checkpoint-20/a",
        "ckpt.pt",
        "model_step30.pth",
        "checkpoints/40/a",
        "checkpoints/7.pt",
        "last.ckpt",
    ]
    others = ["checkpoint-10/a", "tokens.pt", "checkpoint.py", "step1-tuning/a", "checkpoints/notes"]
    for name in later + others:
        (job.home / "saves" / name).parent.mkdir(parents=True, exist_ok=True)
        (job.home / "saves" / name).write_text("real")
    (job.home / "saves/latest").symlink_to("checkpoint-20")
    os.utime(job.home / "saves/checkpoint-10", (1000, 1000))
    script = """
        def look():
            names = sorted(os.listdir("saves")) + sorted(os.listdir("saves/checkpoints"))
            print(*names, error(open, "saves/latest/a"))
        look()
        print(os.path.isdir("saves/checkpoint-20"), error(open, "saves/ckpt.pt"))
        Path("saves/ckpt.pt").write_text("own")
        print(os.listdir("saves").count("ckpt.pt"))
        os.environ["STEPTRACE_HIDE_AFTER"] = str(2**63 - 1)
        look()
        print(Path("saves/ckpt.pt").read_text())
        """
    assert job.run(python(script), STEPTRACE_HIDE_AFTER=2000 * 10**9).splitlines() == [
        "checkpoint-10 checkpoint.py checkpoints step1-tuning tokens.pt notes ENOENT",
        "False ENOENT",
        "1",
        "checkpoint-10 checkpoint-20 checkpoint.py checkpoints ckpt.pt last.ckpt latest model_step30.pth "
        "step1-tuning tokens.pt 40 7.pt notes None",
        "own",
    ]


def test_a_later_checkpoints_bookkeeping_is_hidden_with_it(job):
    (job.home / "saves").mkdir()
    later = ["net.pth", "best.pt", "trainer_state.json", "progress.yaml", "latest.txt"]
    others = ["config.json", "imagenet.pt", "statements.txt"]
    for name in later + others:
        (job.home / "saves" / name).write_text("real")
    script = 'print(*sorted(os.listdir("saves")))'
    assert job.run(python(script), STEPTRACE_HIDE_AFTER=2000 * 10**9).split() == others


def test_libraries_load_from_the_overlay_and_by_runpath(job):
    (job.home / "leaf.c").write_text("int leaf(void) { return 7; }")
    (job.home / "host.c").write_text('#include <dlfcn.h>\nint host(void) { return !!dlopen("leaf.so", 2); }')
    run(["cc", "-shared", "-fPIC", "-o", "out/leaf.so", "leaf.c"], job.home)
    run(
        ["cc", "-shared", "-fPIC", "-o", "host.so", "host.c", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/out"],
        job.home,
    )
    script = """
        subprocess.run("cc -shared -fPIC -o built.so leaf.c", shell=True, check=True)
        print(ctypes.CDLL("./built.so").leaf(), ctypes.CDLL("./host.so").host())
    """
    assert job.python(script) == "7 1\n"


def test_users_shared_memory_is_a_file_like_any_other(job):
    segment = Path("/dev/shm") / f"steptrace-test-{uuid.uuid4().hex}"
    segment.write_bytes(b"real")
    script = f"""
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory("{segment.name}")
        memory.buf[:1] = b"s"
        print(Path("{segment}").read_text())
        memory.unlink()
    """
    try:
        assert job.python(script) == "seal\n"
        assert segment.read_bytes() == b"real"
    finally:
        segment.unlink(missing_ok=True)


def test_landlock_stops_a_static_program(job, tmp_path):
    create_ruleset, ask_version = 444, 1
    if ctypes.CDLL(None).syscall(create_ruleset, None, 0, ask_version) < 2:
        pytest.skip("this kernel has no usable Landlock")
    (tmp_path / "save.c").write_text('#include <stdio.h>\nint main() { return !fopen("train.log", "w"); }')
    run(["cc", "-static", "-o", "save", "save.c"], tmp_path)
    assert job.python(f"print(subprocess.call('{tmp_path}/save'))", landlock=True) == "1\n"


def test_passes_through_without_a_scratch_directory(job):
    script = "print(ctypes.CDLL(None).steptrace_isolated()); Path('new').touch()"
    assert job.python(script) == "1\n"
    assert run(python(script), job.home, os.environ | {"LD_PRELOAD": str(LIBRARY)}) == "0\n"
    assert (job.home / "new").exists()


def test_missing_scratch_directory_makes_writes_fail(job):
    script = "print(ctypes.CDLL(None).steptrace_isolated(), bool(error(open, 'train.log', 'w')))"
    assert job.python(script, STEPTRACE_SCRATCH=job.scratch / "missing") == "0 True\n"


def stand_in(family, kind, address):
    server = socket.socket(family, kind)
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    return server


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


@pytest.mark.parametrize("kind", ["tcp", "udp", "path", "abstract"])
def test_users_server_needs_the_flag(job, kind):
    name = f"steptrace-test-{uuid.uuid4().hex}"
    family = socket.AF_INET if kind in ("tcp", "udp") else socket.AF_UNIX
    style = socket.SOCK_DGRAM if kind == "udp" else socket.SOCK_STREAM
    address = {"path": str(job.home / "board"), "abstract": "\0" + name}.get(kind, ("127.0.0.1", 0))
    with stand_in(family, style, address) as server:
        address = server.getsockname()
        script = f"""
            client = socket.socket({family.value}, {style.value})
            if "{kind}" == "udp":
                print(error(client.sendto, b"loss", {address!r}))
                print(error(client.sendmsg, [b"loss"], [], 0, {address!r}))
            print(error(client.connect, {address!r}))
        """
        assert set(job.python(script).split()) == {"ECONNREFUSED"}
        assert not was_reached(server)
        lines = {"path": f"unix {address}", "abstract": f"unix @{name}"}
        assert job.refused() == [lines.get(kind, f"{kind} 127.0.0.1:{address[1]}")]
        assert set(job.python(script, STEPTRACE_ALLOW_NETWORK=1).split()) == {"None"}
        assert was_reached(server)


def test_rendezvous_port_held_by_another_job_is_refused(job):
    with stand_in(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)) as server:
        script = f"print(error(socket.create_connection, {server.getsockname()}))"
        assert job.python(script, MASTER_PORT=server.getsockname()[1]) == "ECONNREFUSED\n"
        assert not was_reached(server)


def test_job_reaches_its_own_sockets(job):
    script = """
        from multiprocessing.connection import Client, Listener
        for address in ("127.0.0.1", 0), "own", "out/" + "long" * 20, f"\\0steptrace-test-{os.getpid()}":
            with Listener(address) as listener:
                client = Client(address if isinstance(address, str) else listener.address)
                client.send("hello")
                print(listener.accept().recv())
    """
    assert job.python(script).split() == ["hello"] * 4
    assert job.refused() == []


def test_name_lookups_send_no_query(job):
    with stand_in(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)) as server:
        lookup = [job.helpers / "lookup", str(server.getsockname()[1])]
        assert job.run([*lookup, "tracker.test."]) == "missing\n"
        assert job.run([*lookup, "localhost"]) == job.run([*lookup, socket.gethostname()]) == "found\n"
        assert not was_reached(server)
        assert job.refused() == ["name tracker.test."]
        job.run([*lookup, "tracker.test."], STEPTRACE_ALLOW_NETWORK=1)
        assert was_reached(server)


def test_gloo_ranks_with_loader_workers(job):
    with stand_in(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    script = """
        import torch, torch.distributed as dist
        child = os.fork()
        total = sum(torch.utils.data.DataLoader(torch.arange(4), num_workers=1))
        dist.init_process_group("gloo", rank=0 if child else 1, world_size=2)
        dist.all_reduce(total)
        dist.destroy_process_group()
        if child:
            print(total.item(), os.waitpid(child, 0)[1])
    """
    variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCH_CPP_LOG_LEVEL": "ERROR"}
    assert job.python(script, landlock=True, **variables).splitlines()[-1] == "12 0"
    assert job.refused() == []
