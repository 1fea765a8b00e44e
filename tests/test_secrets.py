"""Secrets in the environment reach nothing that steptrace writes."""

import pytest
from support import BUILD, contents, environment, job, record, report, steptrace

MARK = "Plant3d"
INHERITED = {
    "HF_TOKEN": f"hf_{MARK}aaaaaaaaaaaaaaaaaaaaaaaaaaa",
    "POPPED_TOKEN": f"popped-{MARK}",
    "DB_PASSWORD": f'pä ss/"{MARK}"',
    "DATABASE_URL": f"postgres://me:word-{MARK}@db.invalid/runs",
    "SIGNED": f"https://store.invalid/data?signature={MARK}0123456789",
    "SSH_PRIVATE_KEY": f"-----BEGIN KEY-----\n{MARK}0123456789abc\n-----END KEY-----",
    "NCCL_PLUGIN_OPTIONS": f"retries=3;password={MARK}-nccl",
    "PYTHONPATH": f"/nowhere/hf_{MARK}aaaaaaaaaaaaaaaaaaaaaaaaaaa",
    "TORCH_HUB_MIRROR": f"https://me:{MARK}-hub@mirror.invalid",
}
# Only the job sees these, and a replay's caller does not have them.
WRAPPER = f"""
export OUTPUT="runs/$HF_TOKEN" wandb_api_key=lower-{MARK} X=9f{MARK}0c41d27be886aa01
export SERVICE='{{"client_secret": "json-{MARK}"}}' HEADER="Bearer {MARK}-header"
exec "$@" "--token=$HF_TOKEN"
"""


def assert_clean(folder, *printed):
    files = {name: data for name, (data, _) in contents(folder).items()}
    assert files
    for name, data in (*files.items(), *enumerate(text.encode() for text in printed)):
        at = data.find(MARK.encode())
        assert at < 0, (name, data[max(0, at - 100) : at + 100])


def ask(*arguments, status, **options):
    result = steptrace(*arguments, env=environment(**INHERITED), **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    """A folder with the trace of a careless job, and that job's command."""
    wrapper = tmp_path_factory.mktemp("wrapper") / "launch.sh"
    wrapper.write_text(WRAPPER)
    folder = tmp_path_factory.mktemp("leaky")
    command = ["env", f"INLINE_TOKEN=inline-{MARK}", "sh", wrapper, *job("leaky.py")]
    recorded = record(folder / "run", command, "--snapshot-every", 1, status=1, env=environment(**INHERITED))
    assert recorded.stderr.count(MARK) > len(INHERITED)  # the job's own traceback
    return folder, command


def test_trace_and_reports(leaky):
    folder, _ = leaky
    verdict = ask("bisect", "run", "--json", "--junit", "j.xml", "--markdown", "m.md", status=1, cwd=folder)
    assert '"fidelity": "exact"' in verdict and "[hidden:POPPED_TOKEN]" in verdict
    printed = [
        ask("report", "run", "-o", name, status=0, cwd=folder) for name in ("page.html", "timeline.json")
    ]
    assert_clean(folder, verdict, ask("show", "run", status=0, cwd=folder), *printed)


@pytest.mark.exhaustive
def test_pack_reproducer_dump_and_baseline(leaky):
    folder, command = leaky
    printed = [
        ask("pack", "run", "-o", "pack.h5", status=0, cwd=folder),
        ask("repro", "pack.h5", "-o", "bug", status=0, cwd=folder),
        ask("dump", "run", "--step", 3, "-o", "state.safetensors", status=0, cwd=folder),
    ]
    steptrace(
        "baseline", "-o", "base", "--steps", 3, "--", *command, env=environment(**INHERITED), cwd=folder
    )
    assert report("show", folder / "base", status=0)["steps"] == 3
    assert_clean(folder, *printed)


def test_command_line_of_a_native_job(tmp_path):
    secret = INHERITED["HF_TOKEN"]
    program = tmp_path / "programs" / secret
    program.parent.mkdir()
    program.symlink_to(BUILD / "examples/native/trainer_cpu")
    folder = tmp_path / "written"
    printed = [ask("record", "-o", folder / "run", "--", program, status=0)]
    printed.append(ask("replay", folder / "run", "--step", 5, status=0))
    printed.append(ask("replay", folder / "run", "--step", 5, "--", program, status=0))
    printed.append(ask("baseline", "-o", folder / "base", "--", program, status=0))
    summary = ("--junit", folder / "j.xml", "--markdown", folder / "m.md", "--json")
    printed.append(ask("check", folder / "base", *summary, "--", program, "overflow", status=1))
    assert_clean(folder, *printed)
    unset = {name: value for name, value in environment().items() if name != "HF_TOKEN"}
    result = steptrace("replay", folder / "run", "--step", 5, env=unset)
    assert "the secret in HF_TOKEN, which is not set here" in result.stderr
