"""Draws a case from its name, writes its job, and says what the right verdict is."""

import random
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from forms import ANY, FORMS, Form

HERE = Path(__file__).resolve().parent
KINDS = list(dict.fromkeys(form.kind for form in FORMS if form.kind != "healthy"))
MODELS = ("transformer", "convolutional", "lstm", "experts")
TRAPS = ("masks", "scaler", "unwritten", "evaluation", "discarded_nans", "numpy")
BATCH, OVERFLOW_PERIOD = 4, 3


@dataclass
class Case:
    form: Form
    model: str
    place: int  # which of the layer's slots
    runs: int
    flags: tuple
    is_edit: bool  # the good run's script lacks the fault's code
    settings: dict


def draw_settings(form, chance):
    step = chance.choice(form.steps or range(8))
    ranks, layers = chance.choice(form.ranks), chance.randint(2, 3)
    micro_batches = chance.choice((1, 1, 2))
    micro_batch = chance.randrange(micro_batches)
    return {
        "SEED": chance.randrange(10**6),
        "STEPS": chance.randint(9, 12),
        "RANKS": ranks,
        "LAYERS": layers,
        "MICRO_BATCHES": micro_batches,
        "TRAPS": tuple(trap for trap in TRAPS if chance.random() < 0.5),
        "OPTIMIZER": chance.choice(("SGD", "Adam", "AdamW", "RMSprop")),
        "FOREACH": chance.random() < 0.5,
        "SCHEDULES": chance.random() < 0.5,
        "CLIPS": chance.random() < 0.5,
        "CHECKS_LOSS": chance.random() < 0.5,
        "CHECKPOINTS": chance.random() < 0.25,
        "SHOWS_EACH_UPDATE": form.kind in ("compute", "nondeterministic"),  # rounding may erase these
        "STEP": step,
        "LASTING": chance.random() < 0.3,
        "FAULTY_RANK": chance.randrange(ranks),
        "LAYER": chance.randrange(layers),
        "MICRO_BATCH": micro_batch,
        "SAMPLE": (step * micro_batches + micro_batch) * BATCH + chance.randrange(BATCH),
    } | form.fixed


def draw(name, seed=0, attempt=0):
    """A name is a kind and a number, as in `rng-7`. The numbers go through the kind's forms in turn."""
    kind, _, number = name.rpartition("-")
    chance = random.Random(f"{seed} {name} {attempt}")
    forms = [form for form in FORMS if form.kind == kind]
    form = forms[int(number) % len(forms)]
    model = chance.choice([each for each in MODELS if not (form.needs_tokens and each == "convolutional")])
    cadence = chance.choice(((), (), ("--snapshot-every", "1"), ("--snapshot-every", "4")))
    is_edit = not form.in_both and chance.random() < 0.5
    place, runs = chance.randrange(3), chance.choice(form.runs)
    settings = draw_settings(form, chance)
    if form.in_backward and "scaler" in settings["TRAPS"] and settings["STEP"] % OVERFLOW_PERIOD == 0:
        settings["STEP"] += 1  # or a lasting fault would first count in the step after its own
    return Case(form, model, place, runs, form.flags + cadence, is_edit, settings)


def fill(text, slots):
    def code(slot):
        return textwrap.indent(slots[slot[2]] + "\n", slot[1]) if slot[2] in slots else ""

    return re.sub(r"^( *)#: (.+)\n", code, text, flags=re.MULTILINE)


def script(case, is_bad):
    """The job's text without its marks, and the line of each mark."""
    is_faulty = is_bad or case.form.kind == "nondeterministic"  # there, two runs of one script differ
    slots = {} if case.is_edit and not is_faulty else dict(case.form.code)
    if "layer" in slots:
        slots[f"layer {case.place}"] = slots["layer"]
    settings = case.settings | {"FAULTY": is_faulty and case.form.kind != "healthy"}
    slots["settings"] = "\n".join(f"{name} = {value!r}" for name, value in settings.items())
    slots["model"] = fill((HERE / "templates" / f"{case.model}.py.in").read_text(), slots)
    lines = [
        line.partition("  #@ ")
        for line in fill((HERE / "templates/job.py.in").read_text(), slots).splitlines()
    ]
    marks = {mark: number for number, (_, _, mark) in enumerate(lines, 1) if mark}
    return "".join(code + "\n" for code, _, _ in lines), marks


def truth(case):
    form, settings = case.form, case.settings
    in_layer = form.module == "layer"
    fields = {
        "kind": form.kind,
        "step": 0 if form.is_at_start else settings["STEP"],
        "rank": ANY if form.on_every_rank else settings["FAULTY_RANK"],
        "op": form.op,
        "kernel": form.kernel or ANY,
        "line": script(case, True)[1][form.line] if form.line else ANY,
        "module": f"layers.{settings['LAYER']}" if in_layer else form.module,
        "micro_batch": settings["MICRO_BATCH"] if in_layer else ANY,
    }
    return {name: value for name, value in fields.items() if value != ANY}
