import re

from support import ROOT


def test_each_folder_uses_only_those_above_it_in_the_manual():
    layers = re.findall(r"^\| `([a-z/]+/)` \|", (ROOT / "docs/development.md").read_text(), re.MULTILINE)
    assert {"base/", "cli/"} <= set(layers)
    upward = [
        f"{path.relative_to(ROOT)} includes {header}"
        for place, layer in enumerate(layers)
        for path in (ROOT / layer).rglob("*.[ch]*")
        if path.suffix in (".c", ".h", ".cu", ".cuh")
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE)
        if header.startswith(tuple(layers[place + 1 :]))
    ]
    assert upward == []
