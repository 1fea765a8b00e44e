"""Brings the steptrace adapter into a job, once the job imports torch.

`steptrace record` and `steptrace replay` put this directory first on PYTHONPATH. It holds nothing
else, and every Python that the job starts runs this file, so it uses only what start-up has loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


def _start_adapter() -> None:
    try:
        if sys.version_info < (3, 11):  # noqa: UP036 - the job chooses the interpreter
            raise RuntimeError("it needs Python 3.11 or later")
        if "t" in sys.abiflags:
            raise RuntimeError("it needs a Python that is not free-threaded")
        from steptrace import _start

        _start.start()
    except Exception as error:
        sys.stderr.write("steptrace: cannot follow this process: " + repr(error) + "\n")
        if "STEPTRACE_PLAN" in os.environ:
            os._exit(125)  # a replay that nothing stops would train to the end


class _AdapterFinder:
    """The job's Python may have another steptrace, or none. Only this one matches the command's library."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "steptrace":
            return None
        from importlib.machinery import PathFinder

        return PathFinder.find_spec(name, [os.path.dirname(_HERE)])


class _TorchFinder:
    """Leaves finding torch to the other finders, and starts the adapter after it has loaded."""

    searching = False

    def find_spec(
        self, name: str, path: "list[str] | None" = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "torch" or self.searching:
            return None
        self.searching = True  # other finders may delegate as this one does
        try:
            others = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        loader, load = spec.loader, spec.loader.exec_module

        def load_and_start(module: "ModuleType") -> None:
            vars(loader).pop("exec_module", None)  # another installation of this file may have too
            load(module)
            sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _TorchFinder)]
            _start_adapter()

        loader.exec_module = load_and_start  # type: ignore[method-assign]
        return spec


def _directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # it has been removed
        return "/"


def _main() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.normpath(entry) != _HERE]
    sys.meta_path.insert(0, _TorchFinder())  # type: ignore[arg-type]
    if not hasattr(sys, "_steptrace_directory"):  # else another installation is ahead on PYTHONPATH
        sys.meta_path.insert(0, _AdapterFinder())
    sys._steptrace_directory = _directory()  # type: ignore[attr-defined]
    this = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize  # noqa: F401 - the one that this file hides
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


_main()
