"""An optimizer's values, whose trees are encoded again only when something that they show has changed."""

import marshal
import operator
from collections.abc import Callable
from itertools import chain
from typing import Any

from . import _in_flight
from ._entry import Value, values_of
from ._holder import Holder
from ._native import LONG_LIVED, STORE, Role

_traits_of = operator.attrgetter("__class__", "device", "layout", "grad_fn")


class Memo:
    """It holds texts, names and ids, and so keeps nothing of the job alive."""

    def __init__(self) -> None:
        self._groups: dict[str, tuple[object, list[Value]]] = {}
        self._moments: dict[str, tuple[object, list[str], list[int], Value]] = {}

    def hyperparameters(self, holder: Holder) -> list[Value]:
        try:  # unlike ==, this tells 1 from True and 0.0 from -0.0
            key = marshal.dumps(holder.members), list(map(type, holder.members.values()))
        except ValueError:  # it holds a tensor or an object
            return holder.observe_whole(Role.HYPERPARAMETER)
        known, values = self._groups.get(holder.name, (None, []))
        if key != known:
            values = holder.observe_whole(Role.HYPERPARAMETER)
            if all(isinstance(each.content, str) for each in values):
                self._groups[holder.name] = key, values
        return values

    def moments(self, name: str, owners: object, state: Any, holder: Callable[[], Holder]) -> list[Value]:
        """`owners` stands for the names and ids of the parameters by which `state` is keyed."""
        try:
            tables = list(state.values())
            tensors = list(chain.from_iterable(map(dict.values, tables)))
            ids = list(map(id, tensors))
            layout = list(map(id, state)), list(map(len, tables)), list(chain.from_iterable(tables))
            key = owners, layout, ids, list(map(_traits_of, tensors))
        except (AttributeError, TypeError):  # it holds more than tensors
            return holder().observe_whole(Role.MOMENT)
        known = self._moments.get(name)
        if known is not None and known[0] == key and _in_flight.is_empty():
            _, paths, places, tree = known
            return [
                *values_of(paths, Role.MOMENT, list(map(tensors.__getitem__, places)), STORE | LONG_LIVED),
                tree,
            ]
        is_whole = _in_flight.is_empty()
        values = holder().observe_whole(Role.MOMENT)
        place_of = dict(zip(ids, range(len(ids)), strict=True))
        places = [place_of.get(id(each.content), -1) for each in values[:-1]]
        if is_whole and values and isinstance(values[-1].content, str) and -1 not in places:
            self._moments[name] = key, [each.name for each in values[:-1]], places, values[-1]
        return values
