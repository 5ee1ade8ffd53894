"""Defines sets, the one shape in which the server publishes what a host needs.

A set has a name, ``<kind>:<id>``, and entries. An entry is one line of text, ``<source> <value>``,
where the source is the id of the Neutron object that the entry comes from.
"""

import enum
import hashlib
from collections.abc import Iterable

_DIGEST_BYTES = 16
_DIGEST_MODULUS = 1 << (8 * _DIGEST_BYTES)


class SetKind(enum.StrEnum):
    RULES = "rules"
    MEMBERS = "members"
    ADDRESSES = "addresses"
    SCOPES = "scopes"

    def of(self, object_id: str) -> str:
        """Returns the name of this kind of set for a security group or address group."""
        return f"{self.value}:{object_id}"


def kind_of(name: str) -> SetKind:
    return SetKind(name.partition(":")[0])


def id_of(name: str) -> str:
    return name.partition(":")[2]


def source_of(entry: str) -> str:
    return entry.partition(" ")[0]


def digest(added: Iterable[str], removed: Iterable[str] = (), base: int = 0) -> int:
    """Returns the digest of a set after a change. It is a sum, so its cost follows the change."""
    return (base + sum(map(_hash, added)) - sum(map(_hash, removed))) % _DIGEST_MODULUS


def _hash(entry: str) -> int:
    return int.from_bytes(hashlib.blake2b(entry.encode(), digest_size=_DIGEST_BYTES).digest())
