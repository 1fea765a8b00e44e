"""Starts the adapter, in a process that has just imported torch."""

import atexit
import os
import sys

import torch

import steptrace

from . import _collectives, _compiled, _deepspeed_hooks, _hooks, _native, _observers, _rendezvous, _settings
from ._exchanges import Instructions
from ._guard import guarded
from ._rank import Rank

_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed"}


def _is_launcher() -> bool:
    program = next((each for each in sys.orig_argv[1:] if not each.startswith("-")), "")
    return os.path.basename(program) in _LAUNCHERS or program.startswith(("deepspeed.", "accelerate."))


def _follow_instructions(rank: Rank, traffic: _collectives.Traffic) -> None:
    """Those of a replay that gathers payloads, or that runs alone."""
    instructions = Instructions.read()
    if instructions is None:
        return
    from . import _alone, _gathering, _lone_world  # they need a PyTorch that has torch.distributed

    _deepspeed_hooks.avoid_shared_memory()
    if instructions.mode == "gathering":
        traffic.exchanges = _gathering.Gathering(rank, instructions)
    else:
        traffic.exchanges = _alone.Alone(rank, instructions)
        _lone_world.install()


def start() -> None:
    mode = _native.mode()
    if mode == _native.OFF or steptrace._current is not None or _is_launcher():
        return
    _observers.prepare()
    if os.environ.get("STEPTRACE_DETERMINISTIC") == "1":
        _settings.make_deterministic()
    rank = steptrace._current = Rank(mode, _hooks.wrap_module_call(torch.nn.Module.__call__).__code__)
    _hooks.install(rank)
    _deepspeed_hooks.install()
    atexit.register(rank.at_exit)
    traffic = _collectives.install(rank)
    os.register_at_fork(after_in_child=rank.after_fork)
    if mode == _native.REPLAY:
        _rendezvous.redirect()
    if mode == _native.REPLAY and "STEPTRACE_UNHURRIED" in os.environ:
        from . import _debugger

        _debugger.install()
    if mode == _native.REPLAY or "STEPTRACE_EVENTS" in os.environ:
        _compiled.install(lambda: rank.events)
        guarded(rank.attach)()  # step 0 starts here
    if mode == _native.REPLAY and traffic is not None:
        _follow_instructions(rank, traffic)
