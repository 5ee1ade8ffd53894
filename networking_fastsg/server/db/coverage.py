"""Finds the provider groups that apply by their scope to ports, as Neutron describes those."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from neutron_lib.api.definitions.port_security import PORTSECURITY
from neutron_lib.utils import net

from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.scopes import Target
from networking_fastsg.server.db import scopes

Port = Mapping[str, Any]

# This is what `of_ports` reads of a port.
NEEDED_FIELDS = ("id", "project_id", "device_id", "device_owner", PORTSECURITY)


class Coverage(NamedTuple):
    # These count like the port's own groups.
    plain: list[str]
    # These are in the order of evaluation.
    ranked: dict[str, Rank]

    @property
    def enforcing(self) -> list[str]:
        return [group_id for group_id, rank in self.ranked.items() if rank.enforces]

    @property
    def quarantines(self) -> list[str]:
        return [group_id for group_id, rank in self.ranked.items() if rank.isolates]


def is_filtered(port: Port) -> bool:
    """True if the port's own groups apply to it. Ranked groups apply to any other port too."""
    return bool(port.get(PORTSECURITY, True)) and not net.is_port_trusted(port)


def of_ports(db: scopes.Database, ports: Sequence[Port], statement: Any = None) -> list[Coverage]:
    """Returns each port's coverage, in one query."""
    targets = [
        Target(it["project_id"] or "", it["id"], net.is_port_trusted(it), it.get("device_id") or "")
        for it in ports
    ]
    found = scopes.for_ports(db, targets, statement)
    return [
        Coverage(
            sorted(found.plain_for(target)) if is_filtered(port) else [],
            {it: found.ranks[it] for it in found.ranked_for(target)},
        )
        for port, target in zip(ports, targets, strict=True)
    ]
