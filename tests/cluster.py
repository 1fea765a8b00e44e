"""Two nodes as network namespaces, joined by a veth pair and to nothing else."""

import shlex
import shutil
import subprocess
import uuid
from contextlib import ExitStack, contextmanager

import pytest
from support import STEPTRACE, environment, run

ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def together(commands, **options):
    """Runs the commands at once, and returns each one's exit status and output."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words = ([str(word) for word in command] for command in commands)
    processes = [subprocess.Popen(each, env=environment(), **pipes, **options) for each in words]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.terminate()
    return [(process.returncode, output) for process, output in zip(processes, outputs, strict=True)]


def assert_statuses(results, *statuses):
    assert [status for status, _ in results] == list(statuses), "".join(output for _, output in results)


def recording(trace, command, *flags, **variables):
    settings = (f"{name}={value}" for name, value in variables.items())
    return ["env", *settings, STEPTRACE, "record", "-o", trace, "--snapshot-every", 1, *flags, "--", *command]


def merge(directory, *parts):
    directory.mkdir()
    assert run("cp", "-r", *(f"{part}/." for part in parts), directory).returncode == 0
    return directory


def launcher(*prefixes):
    """Shell words that run a command once behind each prefix, and wait for all."""
    starts = "".join(f'{shlex.join(map(str, prefix))} "$@" & ' for prefix in prefixes)
    return shlex.join(["sh", "-c", starts + "wait", "launcher"])


class Cluster:
    def __init__(self):
        name = uuid.uuid4().hex[:8]
        self.names = [f"st{name}-{node}" for node in range(2)]  # of each namespace, and of its interface

    def on(self, node, *mounts):
        """A prefix for commands. Each mount is a directory, and the path at which this node has it."""
        script = "".join(f"mount --bind {shlex.join(map(str, pair))} && " for pair in mounts) + 'exec "$@"'
        return ["ip", "netns", "exec", self.names[node], "sh", "-c", script, "node"]


@contextmanager
def two_nodes():
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    cluster = Cluster()
    first, second = cluster.names

    def ip(*words):
        result = run("ip", *words)
        if result.returncode:
            pytest.skip(f"network namespaces do not work here: {result.stderr.strip()}")

    with ExitStack() as stack:
        for name in cluster.names:
            ip("netns", "add", name)
            stack.callback(run, "ip", "netns", "delete", name)
        ip("link", "add", first, "netns", first, "type", "veth", "peer", "name", second, "netns", second)
        for name, address in zip(cluster.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", name)
            ip("-n", name, "link", "set", name, "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield cluster
