"""The process that `steptrace replay FILE` starts."""

import sys

# The adapter follows jobs, and this is none.
sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__name__ != "_TorchFinder"]

from steptrace import _tape_run  # noqa: E402

_tape_run.main()
