"""Keeps the ports of a quarantined server on the quarantine's list of ports.

A host knows such a port by its `device_id` alone. The list also reaches its subports and older
hosts, and keeps the port quarantined when it is detached.
"""

import dataclasses
from typing import Any

import sqlalchemy as sa
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from sqlalchemy import orm

from networking_fastsg.model.ranks import Action
from networking_fastsg.server.api import errors, guard_locks
from networking_fastsg.server.api.definitions.settings import Settings
from networking_fastsg.server.compat.models import Port, SubPort, Trunk
from networking_fastsg.server.db import coverage
from networking_fastsg.server.db.groups import (
    IS_QUARANTINE,
    GroupSettings,
    ScopedPort,
    ScopedServer,
)

_PORT_ID: sa.BindParameter[str] = sa.bindparam("port_id")
_IS_LISTED = (ScopedPort.security_group_id == ScopedServer.security_group_id) & (
    ScopedPort.port_id == _PORT_ID
)
# This finds the denies that list one of these servers and lack the port.
_LACKING = (
    sa.select(ScopedServer.security_group_id)
    .distinct()
    .join(GroupSettings)
    .outerjoin(ScopedPort, _IS_LISTED)
    .where(ScopedServer.server_id.in_(sa.bindparam("servers", expanding=True)))
    .where(IS_QUARANTINE, GroupSettings.provider_action == Action.DENY.value)
    .where(ScopedPort.port_id.is_(None))
)
_SUBPORTS = (
    sa.select(Port.id, Port.project_id, Port.device_id, Port.device_owner)
    .join(SubPort, SubPort.port_id == Port.id)
    .join(Trunk, Trunk.id == SubPort.trunk_id)
    .where(Trunk.port_id == _PORT_ID)
)


def register() -> None:
    for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_UPDATE):
        registry.subscribe(_list_port, resources.PORT, event)


def with_their_ports(session: orm.Session, stored: Settings, wanted: Settings) -> Settings:
    """Adds the servers' ports to the list, past its limit if need be."""
    if not (wanted.servers and wanted.rank.quarantine and wanted.rank.action == Action.DENY):
        return wanted
    # A locking read waits for the ports that are being attached.
    query = sa.select(Port.id, Port.device_id).where(Port.device_id.in_(wanted.servers))
    servers: dict[str, str] = dict(session.execute(query.with_for_update(read=True)).all())
    if released := (servers.keys() & stored.ports).difference(wanted.ports):
        raise errors.ServerStillQuarantined(port=min(released), server=servers[min(released)])
    return dataclasses.replace(wanted, ports=tuple(sorted({*wanted.ports, *servers})))


def _list_port(resource: str, event: str, trigger: object, payload: Any) -> None:
    """Lists a quarantined server's port when it is attached.

    This also runs when the port is bound or detached, in case the quarantine began as it came.
    """
    session, before = payload.context.session, payload.states[0]
    # A bulk create gives an object that has no binding, in place of the API's dictionary.
    after = before
    if event == events.PRECOMMIT_UPDATE:
        after = payload.desired_state
        if all(before.get(it) == after.get(it) for it in ("device_id", portbindings.HOST_ID)):
            return
    if not (servers := list({before["device_id"], after["device_id"]} - {"", None})):
        return
    lacking = session.scalars(_LACKING, {"servers": servers, "port_id": before["id"]}).all()
    if not lacking:
        return
    guard_locks.watch_trunks(session, [before["id"]])
    if after["device_id"] and after["device_id"] != before["device_id"]:
        _require_quarantined_subports(session, after)
    session.add_all(ScopedPort(security_group_id=it, port_id=before["id"]) for it in lacking)


def _require_quarantined_subports(session: orm.Session, port: coverage.Port) -> None:
    """A subport has no `device_id`, so its host could wire it before it has heard of the list."""
    subports: list[Any] = list(session.execute(_SUBPORTS, {"port_id": port["id"]}).mappings())
    if not subports:
        return
    joining, *others = coverage.of_ports(session, [port, *subports])
    for subport, covering in zip(subports, others, strict=True):
        if joining.quarantines and not covering.quarantines:
            raise errors.SubportNotQuarantined(
                port=port["id"], server=port["device_id"], subport=subport["id"]
            )
