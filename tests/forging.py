"""Changes a trace's files and makes their checksums right again, as no accident would."""

import contextlib

import h5py
import numpy as np
from plain_reader import SEAL_SIZE, TABLES, header_of, place_of_bytes, seal_of, text_at


def reseal(path, place=None):
    if not place:
        with h5py.File(path) as file:
            place = place_of_bytes(file)
    data = path.read_bytes()
    path.write_bytes(seal_of(data, *place) + data[SEAL_SIZE:])


@contextlib.contextmanager
def edited(path, **new_attributes):
    """An HDF5 file's tables, as arrays to change or replace."""
    with h5py.File(path) as file:
        tables, attributes = {name: file[name][:] for name in TABLES}, dict(file.attrs)
    yield tables
    with h5py.File(path, "w", userblock_size=SEAL_SIZE, libver="v110") as file:
        file.attrs.update(attributes | new_attributes)
        for name, rows in tables.items():
            file[name] = rows
    reseal(path)


def frame(tables):
    parts = [tables[name].tobytes() for name in TABLES]
    return header_of(parts) + b"".join(parts)


def lose_end(node):
    """As if `record` had been killed before it could write the end."""
    (node / "end.h5").unlink()
    (node / "has-end").rmdir()


def unwrite(trace, path):
    """As if that file had never been written."""
    path.unlink()
    with edited(trace / "end.h5") as tables:
        for value in tables["values"]:
            if trace / text_at(tables, value["name"]) == path:
                value["role"] = 0


def split(trace, *steps):
    """Cuts rank 0's last segment where these steps begin, as a longer run's size would."""
    whole = trace / "attempt-0/rank-0/records-000001-step-1.h5"
    names = [f"attempt-0/rank-0/records-{n:06}-step-{step}.h5" for n, step in enumerate((1, *steps), 1)]
    for name, first, end in reversed(list(zip(names, (1, *steps), (*steps, np.inf), strict=True))):
        (trace / name).write_bytes(whole.read_bytes())
        with edited(trace / name, name=np.bytes_(name)) as tables:
            rows = tables["entries"]
            tables["entries"] = rows[(first <= rows["step"]) & (rows["step"] < end)]
    with edited(trace / "end.h5") as tables:
        for name in names[1:]:
            tables["values"] = np.append(tables["values"], tables["values"][-1:])
            tables["values"][-1]["name"] = add_string(tables, name.encode())
            tables["entries"][0]["value_count"] += 1


def add_string(tables, text):
    start = tables["strings"].tobytes() or b"\0"
    tables["strings"] = np.frombuffer(start + text + b"\0", np.uint8).copy()
    return len(start)
