"""An optimizer's values, whose trees are encoded again only when something that they show has changed."""

from collections.abc import Callable

from . import _core, _in_flight
from ._entry import Bunch, Value
from ._holder import Holder
from ._native import LONG_LIVED, STORE, Role


class Memo:
    """It holds texts, names and ids, and so keeps nothing of the job alive."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[bytes, list[str], list[int], Value]] = {}

    def encode(self, key: object, source: object, role: Role, holder: Callable[[], Holder]) -> list[Value]:
        """As _core.encode_whole, for a holder that is made from `source` alone."""
        outline, tensors = _core.outline(source)
        known = self._known.get(key)
        if known is not None and known[0] == outline and not _in_flight.pending:
            _, paths, places, tree = known
            if not paths:
                return [tree]
            return [
                Value("", role, Bunch(paths, [*map(tensors.__getitem__, places)]), STORE | LONG_LIVED),
                tree,
            ]
        is_whole = not _in_flight.pending
        values = _core.encode_whole(holder(), role)
        place_of = {id(each): place for place, each in enumerate(tensors)}
        places = [place_of.get(id(each.content), -1) for each in values[:-1]]
        if outline and is_whole and values and isinstance(values[-1].content, str) and -1 not in places:
            self._known[key] = outline, [each.name for each in values[:-1]], places, values[-1]
        return values
