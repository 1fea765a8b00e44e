"""`report`: the page in a real browser, the timeline for Perfetto, and the verdicts that bisect stores."""

import json
import math
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from support import BUILD, JOBS, ROOT, STEPTRACE, contents, environment, record, report, steptrace

TWIN = BUILD / "examples/native/trainer_cpu"
SHOWN = r'</script><img src=x onerror="alert(1)"><!--\x1b[31m\u202e'
TOKEN = "hf_" + "Zq7" * 11
expect.set_options(timeout=60_000)


def simulate(trace, script, *arguments, status=0, **variables):
    command = [sys.executable, ROOT / "bench" / script, *arguments]
    record(trace, command, status=status, env=environment(**variables))
    return trace


def write(*traces, to):
    assert report("report", *traces, "-o", to, status=0)["report"] == str(to)
    return to


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the report of some traces. It must log nothing, and ask for no other file."""
    noise, pages = [], []

    def open_report(*traces, **options):
        address = write(*traces, to=tmp_path / "report.html").as_uri()
        page = browser.new_page(**options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: noise.append(happened))
        page.on("request", lambda asked: asked.url.startswith((address, "data:")) or noise.append(asked.url))
        page.goto(address)
        pages.append(page)
        return page

    yield open_report
    for page in pages:
        page.close()
    assert noise == []


@pytest.fixture
def overflowed(tmp_path):
    record(tmp_path / "run", [TWIN, "overflow"], status=1)
    return tmp_path / "run"


def read_plot(page, name, *keys):
    for key in keys:
        page.locator(f"#{name} svg").press(key)
    return page.locator(f"#{name} output").inner_text()


def test_nan_with_markup_in_every_name(visit, tmp_path):
    script = shutil.copy(JOBS / "marked_up.py", tmp_path / "<b>é \x1b[2J.py")
    trace = tmp_path / "<i>run\x07"
    env = environment(HF_TOKEN=TOKEN, NCCL_SOCKET_IFNAME="swordfish")
    printed = record(trace, [sys.executable, script], status=1, cwd=tmp_path, env=env).stdout.split()
    report("bisect", trace, status=1, env=env)
    script.unlink()
    before = contents(trace)

    page = visit(trace, viewport={"width": 380, "height": 700}, color_scheme="dark")
    expect(page.locator("h1")).to_have_text("A number stopped being finite at step 3, rank 0")
    expect(page.locator("#verdict mark").first).to_contain_text("return x.exp()  # </pre><b>overflow</b>")
    expect(page.locator("#verdict pre").first).to_contain_text("def forward(self, x):")
    expect(page.locator("#verdict figcaption").first).to_contain_text(r"<b>é \x1b[2J.py")
    expect(page.locator("#verdict")).to_contain_text(f"RuntimeError: {SHOWN} with [hidden:HF_TOKEN]")
    expect(page.locator("header")).to_contain_text(r"<i>run\x07")
    chain = page.locator("#chain").text_content()
    assert re.search(f"aten.exp wrote inf.*reaches .*linear{re.escape(SHOWN)}.*Symptom", chain), chain
    expect(page.locator("#loss .mark text")).to_have_text(
        ["Cause and first anomaly: step 3", "Symptom: step 6"]
    )
    assert page.locator("img, i:not(.legend i), script").count() == 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

    # Step 0's is measured, and step 1's is the job's own, from before it clipped.
    for key, norm in zip(("Home", "ArrowRight"), printed, strict=False):
        assert float(read_plot(page, "norm", key).split()[-1]) == pytest.approx(float(norm), rel=1e-5)

    page.keyboard.press("/")
    page.keyboard.type("ONERROR grow step:3 forward not finite")
    expect(page.locator("#event-count")).to_have_text(re.compile(r"^1 of \d+ events"))
    expect(page.locator("#event-detail h3")).to_contain_text(
        f"aten.exp operator · forward · Sequential.grow{SHOWN}"
    )
    page.keyboard.type(" absent")
    expect(page.locator("#event-detail")).to_have_text("No event matches.")

    expect(visit(trace, java_script_enabled=False).locator("pre")).to_contain_text(f"RuntimeError: {SHOWN}")
    timeline = write(trace, to=tmp_path / "report.json")
    assert any(
        SHOWN in each["args"].get("module", "") for each in json.loads(timeline.read_text())["traceEvents"]
    )
    for path in (tmp_path / "report.html", timeline):
        assert not re.search(f"{TOKEN}|swordfish|horse|[\x1b\x07\u202e]", path.read_text())
    assert contents(trace) == before


def test_hang_shows_who_waits_for_whom(visit, tmp_path):
    page = visit(simulate(tmp_path / "run", "simulated_ranks.py", 8, "skip", 5, status=1))
    expect(page.locator("#verdict .command")).to_have_text(f"steptrace bisect {tmp_path / 'run'}")
    expect(page.locator(".waits li").nth(0)).to_contain_text("rank 5 waits for ranks 4, 6-7 in all_reduce")
    expect(page.locator(".waits li").nth(1)).to_contain_text("ranks 4, 6-7 wait for rank 5 in all_gather")
    expect(page.locator(".calls tr:last-child .cause b")).to_have_text(
        ["all_reduce of 64 float32", "all_gather of 32 float32"]
    )
    assert read_plot(page, "map", "End", "ArrowDown") == "rank 1, step 7: failed"


def test_long_runs_keep_their_spikes_and_differences(visit, tmp_path):
    good = simulate(tmp_path / "good", "simulated_run.py", 4800, 0, OMP_PLACES="swordfish")
    bad = simulate(tmp_path / "bad", "simulated_run.py", 4800, 3000, 0.5, OMP_PLACES="haddock")
    page = visit(good, bad)
    expect(page.locator("h1")).to_have_text("The runs part at step 2,400, rank 0")
    plot = page.locator("#loss svg")
    plot.press("Home")
    read = "(plot, n) => Array.from({length: n}, () => (plot.dispatchEvent(new KeyboardEvent('keydown', "
    read += "{key: 'ArrowRight'})), plot.parentNode.querySelector('output').value))"
    bins = plot.evaluate(read, 479)
    assert [each[:17] for each in bins if "to 5000" in each] == ["steps 1,600-1,609"]
    assert [each[:17] for each in bins if "not finite" in each] == ["steps 3,200-3,209", "steps 4,790-4,799"]
    page.get_by_text("Close up").click()
    assert read_plot(page, "gap", "Home") == "step 2,280: 0"
    assert float(read_plot(page, "gap", "End").split()[-1]) == pytest.approx(0.5)

    expect(page.locator("#environment tr")).to_have_text(["OMP_PLACES variablegood: value Abad: value B"])
    assert not re.search("swordfish|haddock", page.content())

    expect(page.locator("#event-count")).to_have_text("3,000 events")
    for key in ("Home", "End", "ArrowUp"):
        page.locator(".rows").press(key)
    expect(page.locator("[aria-selected=true]")).to_contain_text("2,998")
    expect(page.locator("[aria-selected=true]")).to_be_in_viewport()
    assert page.locator(".row").count() < 30


def test_verdict_of_two_runs_outlives_the_good_one(visit, overflowed, tmp_path):
    record(tmp_path / "good", [TWIN])
    record(tmp_path / "other", [TWIN])
    (finding, *_) = report("bisect", tmp_path / "good", overflowed, status=1)["findings"]
    assert not report("report", tmp_path / "other", overflowed, "-o", tmp_path / "x.html", status=0)[
        "bisected"
    ]
    shutil.rmtree(tmp_path / "good")
    page = visit(overflowed)
    expect(page.locator("#verdict mark").first).to_have_attribute("data-line", str(finding["source"]["line"]))
    assert re.fullmatch(r"step 9: 1 not finite; good run: [\d.]+", read_plot(page, "loss", "End"))


def test_stored_verdicts_do_not_pile_up_and_are_verified(overflowed, tmp_path):
    command = [STEPTRACE, "bisect", overflowed]
    searches = [subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) for _ in range(3)]
    assert not any(b"not saved" in each.communicate()[0] for each in searches)
    (stored,) = overflowed.glob("verdict-*")
    assert report("verify", overflowed, status=0)["files"] == len(list(overflowed.rglob("*.h5")))
    stored.write_bytes(stored.read_bytes()[:-1])
    assert stored.name in report("verify", overflowed, status=1)["problems"][0]
    assert "bisect again" in report("report", overflowed, "-o", tmp_path / "x.html", status=2)["error"]
    report("bisect", overflowed, status=1)
    assert report("report", overflowed, "-o", tmp_path / "x.html", status=0)["bisected"]


def test_trace_that_cannot_be_written_still_bisects(overflowed):
    overflowed.chmod(0o500)
    as_anyone = ["setpriv", "--bounding-set=-dac_override"] * (overflowed.stat().st_uid == 0)
    result = subprocess.run([*as_anyone, STEPTRACE, "bisect", "--json", overflowed], capture_output=True)
    verdict = json.loads(result.stdout)
    assert verdict["verdict"] == "found"
    assert "The verdict is not saved" in verdict["notes"][-1]


def test_timeline_has_steps_calls_events_and_the_finding(overflowed, tmp_path):
    def events(trace, *flags):
        steptrace("report", trace, "-o", tmp_path / "timeline", "--format", "perfetto", *flags)
        return json.loads((tmp_path / "timeline").read_text())["traceEvents"]

    report("bisect", overflowed, status=1)
    found = events(overflowed)
    (finding,) = (each for each in found if each["name"].startswith("cause: non_finite"))
    (cause,) = (each for each in found if each["args"].get("cause"))
    assert (cause["name"], cause["ts"], cause["tid"]) == ("exponentiate", finding["ts"], finding["tid"])
    assert all(math.isfinite(each["args"]["value"]) for each in found if each["ph"] == "C")

    hung = events(simulate(tmp_path / "hung", "simulated_ranks.py", 8, "skip", 5, status=1), "--steps", "6-7")
    assert [each["name"] for each in hung if each.get("cat") == "step"] == [
        "step 6",
        "step 7 (unfinished)",
    ] * 8
    began, ended = ({(each["pid"], each["id2"]["local"]) for each in hung if each["ph"] == ph} for ph in "be")
    assert ended < began
    assert len({pid for pid, _ in began - ended}) == len(began - ended) == 8


def test_notes_of_an_event_are_not_among_its_operands(tmp_path):
    script = (
        "from simulated_run import *; from steptrace import _native;"
        "_native.attach((ctypes.c_char_p * 2)(b'false'), b'/');"
        "log(site(Kind.OPERATOR, 'aten.mul', 1), (b'self', Role.READ, 1), (b'rounding', Role.NOTE, 2));"
        "log(site(Kind.UPDATE)); log(site(Kind.EXIT))"
    )
    record(tmp_path / "run", [sys.executable, "-c", script], cwd=ROOT / "bench")
    page = write(tmp_path / "run", to=tmp_path / "report.html").read_text()
    events = json.loads(re.search(r'id="event-data">(.*?)</script>', page, re.DOTALL)[1])
    (row,) = events["rows"]
    assert [events["about"]["strings"][each[1]] for each in row if isinstance(each, list)] == ["self"]


def test_only_an_earlier_report_is_replaced(overflowed, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    before = contents(tmp_path)
    for flags, message in [
        (("-o", tmp_path / "notes.html"), "was not overwritten"),
        (("-o", overflowed), "was not overwritten"),
        (("-o", tmp_path / "absent" / "x.html"), "cannot write"),
        (("-o", tmp_path / "x.html", "--format", "pdf"), "html or perfetto"),
        (("-o", tmp_path / "x.html", "--steps", 3), "for a Perfetto export"),
        ((), "needs -o FILE"),
    ]:
        assert re.search(f"{message}.*Next: ", report("report", overflowed, *flags, status=2)["error"])
    assert contents(tmp_path) == before
    for name in ("x.html", "x.json") * 2:
        write(overflowed, to=tmp_path / name)


COMPILED_CLIPPING = """import torch
model = torch.nn.Linear(4, 2)
optimizer = torch.optim.SGD(model.parameters())
graphs = []
clip = torch.compile(torch.nn.utils.clip_grad_norm_, backend=lambda graph, _: graphs.append(graph) or graph)
model(torch.ones(4)).sum().backward()
clip(list(model.parameters()), 0.1)
optimizer.step()
assert len(graphs) == 1
"""


@pytest.mark.exhaustive
def test_clipping_is_still_compiled_under_recording(tmp_path):
    (tmp_path / "job.py").write_text(COMPILED_CLIPPING)
    record(tmp_path / "run", [sys.executable, tmp_path / "job.py"])
    assert report("show", tmp_path / "run", status=0)["steps"] == 1
