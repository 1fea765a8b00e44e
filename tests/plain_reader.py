"""Reads format 1 as docs/format.md describes it, with h5py and xxHash and nothing of steptrace."""

import ctypes
import itertools
import re
import struct
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np

TABLES = ("entries", "values", "blobs", "layouts", "strings", "bytes")
ENTRY_STRINGS = ("name", "module", "file", "code", "detail", "error")
SEAL_SIZE, HEADER_SIZE = 512, 72
KEPT = ("dropped", "digests", "records")
SEGMENT = rf"(?P<kept>{'|'.join(KEPT)})-(?P<first>\d+)(-(?P<last>\d+))?-step-\d+\.(h5|spool)"


def columns(*groups):
    return np.dtype([(name, "<" + kind) for kind, names in groups for name in names.split()])


ROWS = {
    "entries": columns(
        ("i8", "step time"),
        ("u8", "stream"),
        ("u4", "kind flags phase"),
        ("i4", "micro_batch ordinal parent"),
        ("u4", " ".join(ENTRY_STRINGS)),
        ("i4", "line"),
        ("u4", "first_value value_count reserved"),
    ),
    "values": columns(
        ("u8", "digest_high digest_low"),
        ("f8", "norm peak"),
        ("u8", "nans positive_infinities negative_infinities first_bad"),
        ("f8", "sample"),
        ("u8", "storage"),
        ("i8", "offset"),
        ("u4", "name dtype layout"),
        ("i4", "item"),
        ("u2", "role flags item_size dimensions"),
    ),
    "blobs": columns(("u8", "digest_high digest_low size offset"), ("u4", "file reserved")),
    "layouts": np.dtype("<i8"),
    "strings": np.dtype("u1"),
    "bytes": np.dtype("u1"),
}


class Hash128(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


XXHASH = ctypes.CDLL("libxxhash.so.0")
for function, result in (
    (XXHASH.XXH3_64bits_withSeed, ctypes.c_uint64),
    (XXHASH.XXH3_128bits_withSeed, Hash128),
):
    function.argtypes, function.restype = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64), result


def hash64(data, seed=0):
    return XXHASH.XXH3_64bits_withSeed(data, len(data), seed)


def digest(data):
    leaves = (data[at : at + 65536] for at in range(0, len(data), 65536))
    hashes = b"".join(struct.pack("<Q", hash64(leaf + bytes(-len(leaf) % 1024))) for leaf in leaves)
    root = XXHASH.XXH3_128bits_withSeed(hashes, len(hashes), len(data))
    return f"{root.high:016x}{root.low:016x}"


def digest_of(row):
    return f"{row['digest_high']:016x}{row['digest_low']:016x}"


def seal_of(data, offset, size):
    rest = digest(data[SEAL_SIZE:offset] + data[offset + size :])
    return f"steptrace seal: blobs at {offset} size {size} digest {rest}\n".encode().ljust(SEAL_SIZE, b"\0")


def place_of_bytes(file):
    dataset = file["bytes"]
    return (dataset.id.get_offset(), dataset.size) if dataset.size else (SEAL_SIZE, 0)


def header_of(tables):
    """Of a frame, from its six tables as bytes."""
    checksum = 0
    for table in tables[:5]:
        checksum = hash64(table, checksum)
    start = struct.pack("<8s7Q", b"stframe1", *map(len, tables), checksum)
    return start + struct.pack("<Q", hash64(start))


def frames(path):
    """The tables of each whole frame."""
    data, at = Path(path).read_bytes(), 0
    while at + HEADER_SIZE <= len(data):
        edges = list(itertools.accumulate(struct.unpack_from("<6Q", data, at + 8), initial=at + HEADER_SIZE))
        if edges[-1] > len(data):
            return
        tables = [data[start:end] for start, end in itertools.pairwise(edges)]
        assert data[at : at + HEADER_SIZE] == header_of(tables)
        yield {name: np.frombuffer(table, ROWS[name]) for name, table in zip(TABLES, tables, strict=True)}
        at = edges[-1]


def text_at(tables, offset):
    return tables["strings"][offset:].tobytes().partition(b"\0")[0].decode() if offset else ""


def add_blobs(blobs, tables, path):
    for row in tables["blobs"]:
        held = tables["bytes"]
        if row["file"]:
            with h5py.File(path.with_name(text_at(tables, row["file"]))) as holder:
                held = holder["bytes"][:]
        data = held[row["offset"] :][: row["size"]].tobytes()
        assert digest(data) == digest_of(row)
        blobs[digest_of(row)] = data


def as_object(row, tables, strings):
    fields = dict(zip(row.dtype.names, row.item(), strict=True))
    return SimpleNamespace(**fields | {name: text_at(tables, row[name]) for name in strings})


def entries_of(tables, blobs):
    for row in tables["entries"]:
        entry = as_object(row, tables, ENTRY_STRINGS)
        entry.values = []
        for value_row in tables["values"][entry.first_value :][: entry.value_count]:
            value = as_object(value_row, tables, ("name", "dtype"))
            layout = tables["layouts"][value.layout :][: 2 * value.dimensions].tolist()
            value.shape, value.strides = layout[: value.dimensions], layout[value.dimensions :]
            value.digest = digest_of(value_row)
            value.data = blobs.get(value.digest)
            entry.values.append(value)
        yield entry


def read_file(path, name=None, run=None):
    """The entries of an HDF5 file, which must be whole, and have been written under that name in that run."""
    data, blobs = path.read_bytes(), {}
    with h5py.File(path) as file:
        assert data[:SEAL_SIZE] == seal_of(data, *place_of_bytes(file))
        assert file.attrs["oldest_reader"] <= 1 <= file.attrs["format_version"]
        assert name is None or file.attrs["name"].decode() == name
        assert run is None or file.attrs["run"].decode() == run
        assert all(file[table].dtype == ROWS[table] and file[table].chunks is None for table in TABLES)
        tables = {table: file[table][:] for table in TABLES}
    add_blobs(blobs, tables, path)
    return list(entries_of(tables, blobs))


def read_spool(path, label):
    entries, blobs = [], {}
    for number, tables in enumerate(frames(path)):
        assert number or (text_at(tables, 1), len(tables["entries"])) == (label, 0)
        add_blobs(blobs, tables, path)
        entries += entries_of(tables, blobs)
    return entries


class Trace:
    """Of one machine and one attempt."""

    def __init__(self, root):
        self.root = Path(root)
        with h5py.File(self.root / "run.h5") as file:
            self.run = file.attrs["run"].decode()
        self.ranks = sorted(
            int(path.name.removeprefix("rank-")) for path in self.root.glob("attempt-0/rank-*")
        )

    def read(self, path):
        name = str(path.relative_to(self.root))
        return (
            read_file(path, name, self.run)
            if path.suffix == ".h5"
            else read_spool(path, f"{self.run}/{name}")
        )

    def segments(self, rank):
        """Where files overlap, the wider counts, then the one that keeps less, and then HDF5."""
        found = []
        for path in self.root.glob(f"attempt-0/rank-{rank}/*"):
            if match := re.fullmatch(SEGMENT, path.name):
                first, last = int(match["first"]), int(match["last"] or match["first"])
                found.append((first, -last, KEPT.index(match["kept"]), path.suffix, path))
        covered = -1
        for first, minus_last, *_, path in sorted(found):
            if first > covered:
                covered = -minus_last
                yield path

    def records(self, rank):
        return [entry for path in self.segments(rank) for entry in self.read(path)]

    def snapshots(self, rank):
        paths = sorted(self.root.glob(f"attempt-0/rank-{rank}/snapshot-*.h5"))
        return {int(path.stem.removeprefix("snapshot-")): self.read(path)[0] for path in paths}


def in_rows(value):
    """A value's bytes, from their order in memory to row-major order."""
    order = np.argsort([-abs(stride) if stride else -np.inf for stride in value.strides], kind="stable")
    stored = np.frombuffer(value.data, f"V{value.item_size}").reshape([value.shape[axis] for axis in order])
    return stored.transpose(np.argsort(order)).tobytes()


def named(entry, role):
    """An entry's settings or notes: text, or else a number."""
    values = (value for value in entry.values if value.role == role)
    return {each.name: each.data.decode() if each.dtype == "text" else each.sample for each in values}
