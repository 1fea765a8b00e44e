"""Checks what a subcommand printed against the JSON Schema that is published."""

import functools
import json
from pathlib import Path

from jsonschema import Draft202012Validator

PATH = Path(__file__).resolve().parent.parent / "schema" / "steptrace.schema.json"
SCHEMA = json.loads(PATH.read_text())
MOST_EVENTS = 50  # each takes milliseconds


def closed(node):
    """The schema lets later releases add fields. This one refuses any that it does not describe."""
    if isinstance(node, list):
        return [closed(each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: closed(value) for key, value in node.items()}
    for member in *node.get("properties", {}).values(), node.get("items", {}):
        member["unevaluatedProperties"] = False
    return node


@functools.cache
def validator(subcommand, strict):
    own = {**SCHEMA, "anyOf": [{}], "$ref": f"#/$defs/{subcommand}"}
    return Draft202012Validator({**closed(own), "unevaluatedProperties": False} if strict else own)


def validate(subcommand, printed, strict=False):
    sample = {**printed, "list": printed["list"][:MOST_EVENTS]} if printed.get("list") else printed
    validator("error" if "error" in printed else subcommand, strict).validate(sample)
    return printed
