"""`simulated_run.py STEPS EVENTS [SHIFT]`, under `steptrace record`, logs a run that ends with NaN losses.

Nothing is computed. The loss spikes for one step after a third of the run, and is infinite for one after two
thirds. The last step has EVENTS events. SHIFT is added to the losses of the second half.
"""

import ctypes
import math
import struct
import sys

from simulated_ranks import site
from steptrace import _native
from steptrace._native import Kind, Role

SPIKE, BAD_STEPS, OPERATORS = 5000.0, 3, ("aten.addmm", "aten.gelu", "aten.mul", "aten.sum")
add = _native._bind("add", None, ctypes.c_void_p, *[ctypes.c_char_p] * 4)


def log(place: _native.SiteStruct, *values: tuple[bytes, Role, float]) -> None:
    entry = _native.begin(place)
    for name, role, number in values:
        cell = ctypes.create_string_buffer(struct.pack("f", number))
        view = _native.VIEW.pack(_native.VIEW.size, role, 0, 4, 0, -1, ctypes.addressof(cell), 0, 0)
        add(entry, name, b"float32", view, None)
    _native.commit(entry, 0, None)


def loss_of(step: int, steps: int, shift: float) -> float:
    usual = 2 + 6 * math.exp(-5 * step / steps) + 0.1 * math.sin(step * step) + shift * (step >= steps // 2)
    odd = {steps // 3: SPIKE, 2 * steps // 3: math.inf}
    return math.nan if step >= steps - BAD_STEPS else odd.get(step, usual)


def log_events(count: int) -> None:
    for event in range(count):
        place = site(Kind.OPERATOR, OPERATORS[event % len(OPERATORS)], event % 500 + 1)
        place.module = f"model.layers.{event // 100}".encode()
        log(place, (b"self", Role.READ, event), (b"other", Role.READ, 2), (b"result", Role.WRITE, event + 1))


def main() -> None:
    steps, events, shift = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) if sys.argv[3:] else 0
    _native.attach((ctypes.c_char_p * 2)(b"false"), b"/")
    backward, gradients, update = site(Kind.BACKWARD), site(Kind.GRADIENTS), site(Kind.UPDATE)
    for step in range(steps):
        loss = loss_of(step, steps, shift)
        log_events(events if step == steps - 1 else 0)
        log(backward, (b"loss", Role.LOSS, loss))
        log(gradients, (b"gradient", Role.GRADIENT, loss / 4))
        log(update)
    log(site(Kind.EXIT))


if __name__ == "__main__":
    main()
