"""The user's line for a call of NCCL that bypasses torch.distributed, in steps without events."""

import atexit
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from . import _native, _sites
from ._guard import guarded

_encode = cache(_native.encode)  # the library uses the strings after the call


def make_locator(phase: Callable[[], _native.Phase]) -> object:
    @guarded
    def locate(wanted: Any) -> None:
        site, found = wanted.contents, _sites.site_of(sys._getframe())
        site.file, site.line, site.code = _encode(found.file), found.line, _encode(found.code)
        site.phase = phase()

    atexit.register(_native.use_locator, None)  # destructors may call NCCL once Python is gone
    return _native.Locator(locate)
