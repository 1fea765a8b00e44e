"""`python -m steptrace`, and a wheel's `steptrace`: the process becomes the C command."""

import os
import signal
import sys

from ._installed import command


def main() -> None:
    # A job must not inherit what Python's start-up does: it ignores two signals, and may set LC_CTYPE.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:
        variables = (each.partition(b"=") for each in file.read().split(b"\0"))
    environment = {name: value for name, _, value in variables if name}
    try:
        os.execve(command(), [command(), *sys.argv[1:]], environment)
    except OSError as error:
        print(f"steptrace: {command()}: {error.strerror}. Next: install steptrace again", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
