"""A group's provider attributes as one value, and what a request makes of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from networking_fastsg.model import limits
from networking_fastsg.model.ids import folded
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.server.api import errors
from networking_fastsg.server.api.definition import PROVIDER, PROVIDER_CLASS, TENANT
from networking_fastsg.server.api.priority_definition import (
    ACTION,
    ADD_PORTS,
    MODE,
    PORTS,
    PRIORITY,
    REMOVE_PORTS,
)
from networking_fastsg.server.api.scope_definition import (
    CLOUD,
    EXEMPT_PROJECTS,
    LISTED,
    NONE,
    PROVIDER_SCOPE,
)
from networking_fastsg.server.db.groups import GroupSettings

_PLAIN = Rank()


@dataclasses.dataclass(frozen=True)
class Settings:
    provider_class: str = TENANT
    scope: str = NONE
    exempt: tuple[str, ...] = ()
    rank: Rank = _PLAIN
    ports: tuple[str, ...] = ()

    @classmethod
    def of(cls, row: GroupSettings | None) -> Self:
        if row is None:
            return cls()
        exempt = [item.project_id for item in row.exempt_projects]
        return cls.of_columns(row, exempt, [item.port_id for item in row.ports])

    @classmethod
    def of_columns(cls, row: Any, exempt: list[str], ports: list[str]) -> Self:
        scope = row.provider_scope if row.ranked_scope == NONE else row.ranked_scope
        rank = Rank(Action(row.provider_action), row.provider_priority, Mode(row.provider_mode))
        return cls(row.provider_class, scope, tuple(sorted(exempt)), rank, tuple(sorted(ports)))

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
        }

    @property
    def is_for_all_agents(self) -> bool:
        """Otherwise those of RPC 1.0, and their servers, must not see its scope."""
        return self.rank.is_plain and self.scope != LISTED

    @property
    def is_enforced(self) -> bool:
        return self.scope != NONE and self.rank.enforces

    def after(self, request: Mapping[str, Any], group_id: str) -> "Settings":
        asked = self.attributes | {name: request[name] for name in WRITABLE if name in request}
        if asked[PROVIDER_CLASS] != PROVIDER:
            defaults: dict[str, Any] = Settings().attributes | {ADD_PORTS: []}
            for name in sorted(defaults.keys() & request.keys() - {PROVIDER_CLASS}):
                if request[name] != defaults[name]:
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
        ports = {*asked[PORTS], *asked.get(ADD_PORTS, ())}.difference(asked.get(REMOVE_PORTS, ()))
        errors.require_within(PORTS, len(ports), "ports", limits.MAX_PORTS_PER_SCOPE)
        exempt = tuple(asked[EXEMPT_PROJECTS])
        return Settings(PROVIDER, asked[PROVIDER_SCOPE], exempt, rank, tuple(sorted(ports)))

    def reaches_beyond(self, old: "Settings") -> bool:
        """It may apply to a port that it did not apply to."""
        if self.scope == LISTED:
            return bool(self.ports) and (old.scope != LISTED or not set(self.ports) <= {*old.ports})
        lost_exemptions = set(map(folded, old.exempt)).difference(map(folded, self.exempt))
        return self.scope != NONE and (
            old.scope not in (self.scope, CLOUD) or bool(lost_exemptions)
        )


WRITABLE = frozenset({*Settings().attributes, ADD_PORTS, REMOVE_PORTS})
