"""Where the rest of this installation is. A wheel and `cmake --install` lay it out alike."""

import os

PREFIX = os.path.realpath(os.path.join(os.path.dirname(os.path.realpath(__file__)), "../../../.."))


def command() -> str:
    """The `steptrace` program that belongs to this package, whatever PATH holds."""
    return os.path.join(PREFIX, "bin", "steptrace")
