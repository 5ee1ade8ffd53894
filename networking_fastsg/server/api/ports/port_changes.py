"""Keeps a group from showing as applied until a port's hosts have confirmed a change to it.

Ports reach hosts by Neutron's own messages, so the published sets know nothing of this.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.utils import net

from networking_fastsg.server.api.definitions.provider_class import GROUPS
from networking_fastsg.server.api.ports import new_ports
from networking_fastsg.server.compat.models import PortBinding
from networking_fastsg.server.db import coverage
from networking_fastsg.server.entries.addresses import canonical_mac, canonical_prefix
from networking_fastsg.server.hosts import acks

Port = Mapping[str, Any]


def register() -> None:
    for event in (events.PRECOMMIT_UPDATE, events.PRECOMMIT_DELETE):
        registry.subscribe(_note_change, resources.PORT, event)


def _note_change(resource: str, event: str, trigger: object, payload: Any) -> None:
    before = payload.states[0]
    if not before.get(portbindings.HOST_ID):
        return
    session, after = payload.context.session, payload.desired_state or {}
    had, has = _own_groups(before), _own_groups(after)
    if after and _what_groups_apply_to(before) == _what_groups_apply_to(after):
        concerned = had ^ has
    else:
        concerned = had | has
        for covering in coverage.of_ports(session, [port for port in (before, after) if port]):
            concerned.update(covering.plain, covering.ranked)
    if concerned:
        # A migrating port has two bindings.
        bound = session.scalars(sa.select(PortBinding.host).filter_by(port_id=before["id"]))
        hosts = {before[portbindings.HOST_ID], *bound} - {""}
        acks.await_port(session, before["id"], hosts, concerned)


def _own_groups(port: Port) -> set[str]:
    return set(port.get(GROUPS) or ())


def _what_groups_apply_to(port: Port) -> object:
    filtering = coverage.is_filtered(port), net.is_port_trusted(port), port["device_id"]
    return port.get(portbindings.HOST_ID), filtering, addresses(port)


def addresses(port: Port) -> object:
    """Returns a port's addresses by value, so that another spelling of them is no change."""
    pairs = port.get(new_ports.PAIRS) or ()
    return (
        canonical_mac(port["mac_address"]),
        {canonical_prefix(fixed["ip_address"]) for fixed in port["fixed_ips"]},
        {(canonical_prefix(it["ip_address"]), canonical_mac(it["mac_address"])) for it in pairs},
    )
