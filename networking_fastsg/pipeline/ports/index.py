"""Finds the ports that a change concerns, so that no change has to go through all of them."""

import collections
from collections.abc import Hashable, Iterable, Mapping, Set
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)


class PortIndex(Generic[_Key]):
    """Has each port under some keys."""

    def __init__(self) -> None:
        self._keys: dict[str, frozenset[_Key]] = {}
        self._ports: dict[_Key, set[str]] = collections.defaultdict(set)

    @property
    def by_key(self) -> Mapping[_Key, Set[str]]:
        return self._ports

    def put(self, port_id: str, keys: Iterable[_Key]) -> None:
        old, new = self._keys.pop(port_id, frozenset()), frozenset(keys)
        if new:
            self._keys[port_id] = new
        for key in new - old:
            self._ports[key].add(port_id)
        for key in old - new:
            self._ports[key].remove(port_id)
            if not self._ports[key]:
                del self._ports[key]

    def under(self, keys: Iterable[_Key]) -> set[str]:
        return set[str]().union(*(self._ports.get(key, ()) for key in keys))
