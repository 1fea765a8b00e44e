"""Which code is the user's own, and where in it something happened."""

import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from functools import cache
from types import FrameType
from typing import NamedTuple

from . import _core

START_DIRECTORY: str = getattr(sys, "_steptrace_directory", ".")
_ADAPTER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_NOT_THE_USERS = (sysconfig.get_path("stdlib") + os.sep, _ADAPTER, "<")  # "<": generated code
_INSTALLED = ("/site-packages/", "/dist-packages/", "/torchinductor")


class Site(NamedTuple):
    file: str
    line: int
    code: str
    module: str = ""


NOWHERE = Site("", 0, "")


@cache
def is_user_file(path: str) -> bool:
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if generated and path.startswith(os.path.join(generated, "")):
        return False
    return not path.startswith(_NOT_THE_USERS) and not any(part in path for part in _INSTALLED)


@cache
def is_plumbing(path: str) -> bool:
    return "/torch/" in path or path.startswith(_ADAPTER)


def is_user_module(name: object) -> bool:
    path = getattr(sys.modules.get(name), "__file__", None) if isinstance(name, str) else None
    return name == "__main__" or (isinstance(path, str) and is_user_file(path))


def user_modules() -> dict[str, dict[str, object]]:
    """The globals of the user's own modules. Lazy modules import things when asked for an attribute."""
    found = {}
    for name, module in list(sys.modules.items()):
        members = vars(module) if type(module) is type(sys) else {}
        path = members.get("__file__")
        if isinstance(path, str) and path.endswith(".py") and is_user_file(path) and name != "__mp_main__":
            found[name] = members
    return found


def shorten(path: str) -> str:
    return os.path.normpath(path).removeprefix(START_DIRECTORY.rstrip(os.sep) + os.sep)


@cache
def site_at(path: str, line: int) -> Site:
    return Site(shorten(path), line, linecache.getline(path, line).strip()[:200])


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From the innermost frame outwards."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def _innermost(places: Iterable[tuple[str, int]]) -> Site:
    """A job that lives in an installed package has no user frame, and gets the nearest outside torch."""
    fallback = NOWHERE
    for path, line in places:
        if is_user_file(path):
            return site_at(path, line)
        if fallback is NOWHERE and not is_plumbing(path):
            fallback = site_at(path, line)
    return fallback


def site_of(frame: FrameType | None) -> Site:
    return _core.user_site(frame) or _innermost(
        (each.f_code.co_filename, each.f_lineno or 0) for each in stack(frame)
    )


def site_of_error(error: BaseException) -> Site:
    places = [(frame.f_code.co_filename, line or 0) for frame, line in traceback.walk_tb(error.__traceback__)]
    return _innermost(reversed(places))


_core.lend(FrameType=FrameType, is_user_file=is_user_file, is_user_module=is_user_module, site_at=site_at)
