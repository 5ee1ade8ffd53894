"""An API client that spells ids in the other ways that the database takes as equal."""

import collections
import dataclasses
import random
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from networking_fastsg.sandbox.api import Api
from networking_fastsg.sandbox.errors import ApiError

SPELLINGS: dict[str, Callable[[str], str]] = {
    "upper case": str.upper,
    "trailing blank": lambda id: f"{id} ",
    "accents": lambda id: id.translate(str.maketrans("ace", "áçé")),
}

_ID_IN_URL = re.compile(r"(?<=/)[0-9a-f-]{36}")
_FIELDS = ("security_group_id", "remote_group_id", "remote_address_group_id", "security_groups")


@dataclasses.dataclass(frozen=True)
class MisspellingApi(Api):
    """Misspells one id of most requests. What Neutron refuses is sent again as it was meant."""

    rng: random.Random = dataclasses.field(default_factory=random.Random)
    # Both counters go by place and spelling.
    tried: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    accepted: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def request(self, method: str, path: str, body: object = None) -> Any:
        name, spell = self.rng.choice(list(SPELLINGS.items()))
        variants = _variants(method, path, body, spell)
        if variants and self.rng.random() < 0.8:
            place = self.rng.choice(list(variants))
            self.tried[f"{place}, {name}"] += 1
            try:
                reply = super().request(method, *variants[place])
            except ApiError:
                pass
            else:
                self.accepted[f"{place}, {name}"] += 1
                return reply
        return super().request(method, path, body)


def _variants(
    method: str, path: str, body: object, spell: Callable[[str], str]
) -> dict[str, tuple[str, object]]:
    """Yields the path and body once for each id in the request, with that one misspelled."""
    found: dict[str, tuple[str, object]] = {}
    if method != "GET" and _ID_IN_URL.search(path):
        odd_path = _ID_IN_URL.sub(lambda id: quote(spell(id[0])), path)
        found[f"{method} {_ID_IN_URL.sub('ID', path)}"] = odd_path, body
    for kind, fields in body.items() if isinstance(body, dict) else ():
        for field in _FIELDS:
            if isinstance(fields, dict) and (ids := fields.get(field)):
                odd = spell(ids) if isinstance(ids, str) else list(map(spell, ids))
                found[f"{kind}.{field}"] = path, {kind: fields | {field: odd}}
    return found
