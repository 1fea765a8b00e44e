"""Git repositories that hold a job, for the tests of nightly checks."""

import shlex
import shutil
import sys
from pathlib import Path

from support import JOBS, contents, environment, report, run

LIBRARY = Path(sys.prefix) / "lib" / "steptrace"
COMPILE = shlex.join(
    [
        "cc",
        "-o",
        "job",
        "nightly.c",
        f"-I{sys.prefix}/include",
        f"-L{LIBRARY}",
        f"-Wl,-rpath,{LIBRARY}",
        "-lsteptrace",
    ]
)


class Repository:
    """The job is in a folder of its own, with an untracked data file, and commands run there."""

    def __init__(self, tmp_path, *sources):
        self.root, self.scratch = tmp_path / "my repö", tmp_path / "scratch"
        self.directory = self.root / "training"
        (self.directory / "data").mkdir(parents=True)
        self.scratch.mkdir()
        (self.directory / "data/offset.txt").write_text("0.25")
        (self.root / ".gitignore").write_text("data/\njob\n__pycache__\n")
        for source in sources:
            shutil.copy(JOBS / source, self.directory)
        self.git("init", "--initial-branch=main")
        self.first = self.commit("Begin")

    def git(self, *words, status=0):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        result = run("git", *identity, *words, cwd=self.root)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout.strip()

    def edit(self, name, old, new):
        text = (self.directory / name).read_text()
        assert old in text
        (self.directory / name).write_text(text.replace(old, new))

    def commit(self, subject, *edit):
        if edit:
            self.edit(*edit)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def build(self):
        result = run("sh", "-c", COMPILE, cwd=self.directory)
        assert result.returncode == 0, result.stderr

    def environment(self, **extra):
        return environment(TMPDIR=str(self.scratch), **extra)

    def report(self, *arguments, status, **variables):
        result = report(*arguments, status=status, cwd=self.directory, env=self.environment(**variables))
        assert not list(self.scratch.glob("steptrace-*"))
        return result

    def search(self, *arguments, status, **variables):
        """Runs `commits`, which must leave every file as it was, those of git too."""
        before = contents(self.root)
        result = self.report("commits", *arguments, status=status, **variables)
        assert contents(self.root) == before
        return result


def blamed(verdict):
    finding = verdict["findings"][0]
    source = finding["source"]
    return (
        finding["step"],
        finding["rank"],
        finding["kernel"] or finding["op"],
        source["file"],
        source["line"],
    )
