"""This folder is an installation prefix. Importing it gives the one adapter, which is further in."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_home = os.path.join(os.path.dirname(__file__), "lib", "steptrace", "python")
_spec = PathFinder.find_spec(__name__, [_home])
if _spec is None or _spec.loader is None:
    raise ImportError(f"{_home} lacks the adapter. Next: install steptrace again")
sys.modules[__name__] = _adapter = module_from_spec(_spec)
_spec.loader.exec_module(_adapter)
