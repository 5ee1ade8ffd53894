"""Holds a group's provider attributes as one value, and applies a request to them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.server.api import errors
from networking_fastsg.server.api.definitions.provider_class import PROVIDER, PROVIDER_CLASS, TENANT
from networking_fastsg.server.api.definitions.provider_priority import (
    ACTION,
    ADD_PORTS,
    MODE,
    PORTS,
    PRIORITY,
    REMOVE_PORTS,
)
from networking_fastsg.server.api.definitions.provider_quarantine import (
    ADD_SERVERS,
    QUARANTINE,
    REMOVE_SERVERS,
    SERVERS,
)
from networking_fastsg.server.api.definitions.provider_scope import (
    CLOUD,
    EXEMPT_PROJECTS,
    LISTED,
    NONE,
    PROVIDER_SCOPE,
)
from networking_fastsg.server.db.groups import GroupSettings, scope_of

_PLAIN = Rank()


def _sorted(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(items))


def _marked(rank: Rank, scope: str, quarantine_action: str | None) -> Rank:
    """Sets the rank's quarantine mark by the same conditions as `IS_QUARANTINE`."""
    can_count = rank.priority is not None and scope in (LISTED, NONE)
    return rank._replace(quarantine=can_count and quarantine_action == rank.action)


@dataclasses.dataclass(frozen=True)
class Settings:
    provider_class: str = TENANT
    scope: str = NONE
    exempt: tuple[str, ...] = ()
    rank: Rank = _PLAIN
    ports: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    # The column of this name in `GroupSettings` says what the values mean.
    quarantine_action: str | None = None

    @classmethod
    def of(cls, row: GroupSettings | None) -> Self:
        if row is None:
            return cls()
        exempt = [item.project_id for item in row.exempt_projects]
        ports, servers = [it.port_id for it in row.ports], [it.server_id for it in row.servers]
        return cls.of_columns(row, exempt, ports, servers)

    @classmethod
    def of_columns(
        cls, row: Any, exempt: Iterable[str], ports: Iterable[str], servers: Iterable[str] = ()
    ) -> Self:
        scope = scope_of(row)
        rank = Rank(Action(row.provider_action), row.provider_priority, Mode(row.provider_mode))
        rank = _marked(rank, scope, row.quarantine_action)
        lists = _sorted(ports), _sorted(servers)
        return cls(row.provider_class, scope, _sorted(exempt), rank, *lists, row.quarantine_action)

    @property
    def attributes(self) -> dict[str, Any]:
        return {
            PROVIDER_CLASS: self.provider_class,
            PROVIDER_SCOPE: self.scope,
            EXEMPT_PROJECTS: list(self.exempt),
            ACTION: self.rank.action.value,
            PRIORITY: self.rank.priority,
            MODE: self.rank.mode.value,
            PORTS: list(self.ports),
            QUARANTINE: self.rank.quarantine,
            SERVERS: list(self.servers),
        }

    @property
    def is_plain_scope(self) -> bool:
        """True if the group has no rank and no list of ports."""
        return self.rank.is_plain and self.scope != LISTED

    @property
    def is_enforced(self) -> bool:
        return self.scope != NONE and self.rank.enforces

    def after(self, request: Mapping[str, Any], group_id: str) -> "Settings":
        asked = self.attributes | {name: request[name] for name in WRITABLE if name in request}
        if asked[PROVIDER_CLASS] != PROVIDER:
            defaults: dict[str, Any] = Settings().attributes | {ADD_PORTS: [], ADD_SERVERS: []}
            for name in sorted(defaults.keys() & request.keys() - {PROVIDER_CLASS}):
                if request[name] not in (defaults[name], None):
                    what = f"a {name}" if name == PROVIDER_SCOPE else name
                    raise errors.ScopeNeedsProviderGroup(attribute=what)
            if (scope := asked[PROVIDER_SCOPE]) != NONE:
                raise errors.ScopedGroupInUse(
                    id=group_id, scope=scope, change="made a tenant group"
                )
            return Settings()
        rank = Rank(Action(asked[ACTION]), asked[PRIORITY], Mode(asked[MODE]))
        if rank.action != Action.ALLOW and rank.priority is None:
            raise errors.ActionNeedsPriority(action=rank.action)
        scope, mark, is_asked = (
            asked[PROVIDER_SCOPE],
            self.quarantine_action,
            request.get(QUARANTINE),
        )
        # A client that sends back the value that it read must change nothing.
        if is_asked is not None and (is_asked or self.rank.quarantine or mark is None):
            mark = rank.action.value if is_asked else NONE
        rank = _marked(rank, scope, mark)
        if is_asked and (rank.action == Action.PASS or not rank.quarantine):
            raise errors.GroupCannotBeQuarantine()
        ports = _changed(self.ports, asked, PORTS, ADD_PORTS, REMOVE_PORTS)
        servers = _changed(self.servers, asked, SERVERS, ADD_SERVERS, REMOVE_SERVERS)
        if not (rank.quarantine or set(servers) <= set(self.servers)):
            raise errors.ServersNeedQuarantine()
        return Settings(PROVIDER, scope, tuple(asked[EXEMPT_PROJECTS]), rank, ports, servers, mark)

    def reaches_beyond(self, old: "Settings") -> bool:
        """True if the group may now apply to a port that it did not apply to."""
        if self.scope == LISTED:
            had = {*old.ports, *old.servers} if old.scope == LISTED else set()
            return not had.issuperset((*self.ports, *self.servers))
        lost_exemptions = set(map(folded, old.exempt)).difference(map(folded, self.exempt))
        return self.scope != NONE and (
            old.scope not in (self.scope, CLOUD) or bool(lost_exemptions)
        )


def _changed(
    held: tuple[str, ...], asked: Mapping[str, Any], name: str, add: str, remove: str
) -> tuple[str, ...]:
    """A quarantined server's ports may have taken a list past its limit. It can still shrink."""
    items = {*asked[name], *asked.get(add, ())}.difference(asked.get(remove, ()))
    if len(items) > len(held):
        things = name.removeprefix("provider_")
        errors.require_within(name, len(items), things, limits.MAX_PORTS_PER_SCOPE)
    return _sorted(items)


WRITABLE = frozenset({*Settings().attributes, ADD_PORTS, REMOVE_PORTS, ADD_SERVERS, REMOVE_SERVERS})
