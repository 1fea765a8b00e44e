"""Puts the replay's own secrets where the library hid those of the recording. See base/secrets.h."""

import json
import os
import re

_HIDDEN = "[hidden:"
_WHOLE = re.compile(r"\[hidden:([^]#]+)(?:#1)?]")


def is_hidden(value: object) -> bool:
    return isinstance(value, str) and _HIDDEN in value


def reveal(text: str) -> str:
    return _WHOLE.sub(lambda found: os.environ.get(found[1], found[0]), text) if _HIDDEN in text else text


def reveal_in_json(text: str) -> str:
    return _WHOLE.sub(lambda found: json.dumps(reveal(found[0]))[1:-1], text)
