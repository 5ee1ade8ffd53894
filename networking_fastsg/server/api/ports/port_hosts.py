"""Finds the hosts that must hear of a change to a port: those that may have it, or just had it."""

import contextlib
import contextvars
import json
from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, priority_group, registry, resources
from neutron_lib.db import api as db_api

from networking_fastsg.model.ids import folded
from networking_fastsg.server.compat import core_plugin, models

_ID: sa.BindParameter[str] = sa.bindparam("id")
_BINDINGS = sa.select(models.PortBinding.host, models.PortBinding.profile)
_NO_PROFILE = sa.literal("")
_HOSTS = sa.union_all(
    _BINDINGS.where(models.PortBinding.port_id == _ID),
    # A subport moves with its trunk's parent, and is bound only afterwards.
    _BINDINGS.join(models.Trunk, models.Trunk.port_id == models.PortBinding.port_id)
    .join(models.SubPort, models.SubPort.trunk_id == models.Trunk.id)
    .where(models.SubPort.port_id == _ID),
    sa.select(models.DistributedPortBinding.host, _NO_PROFILE).where(
        models.DistributedPortBinding.port_id == _ID
    ),
    # An HA router's ports are plugged on each of its hosts, and bound to the active one.
    sa.select(models.Agent.host, _NO_PROFILE)
    .join(models.RouterL3AgentBinding, models.RouterL3AgentBinding.l3_agent_id == models.Agent.id)
    .join(models.Port, models.Port.device_id == models.RouterL3AgentBinding.router_id)
    .where(models.Port.id == _ID),
)

# These are the ports that the present thread is changing, each with its hosts before the change.
_changing: contextvars.ContextVar[dict[str, set[str]]] = contextvars.ContextVar("fastsg_hosts")


def register() -> None:
    before_neutrons_push = priority_group.PRIORITY_DEFAULT - 1
    registry.subscribe(_note_update, resources.PORT, events.AFTER_UPDATE, before_neutrons_push)
    core_plugin.wrap("delete_port", _note_deletion)


def of_change(port_id: str) -> set[str]:
    """Call this once for each change, after its commit."""
    former = _former_hosts().pop(folded(port_id), set())
    with db_api.CONTEXT_WRITER.get_engine().connect() as db:
        return (_stored(db, port_id) | former) - {""}


def _former_hosts() -> dict[str, set[str]]:
    _changing.set(former := _changing.get({}))
    return former


def _stored(db: Any, port_id: str) -> set[str]:
    hosts = set()
    for host, profile in db.execute(_HOSTS, {"id": port_id}):
        hosts.add(host)
        with contextlib.suppress(ValueError):
            hosts.add(_destination(json.loads(profile or "{}")))
    return hosts


def _destination(profile: object) -> str:
    """Returns the host to which a port is migrating, or ""."""
    host = profile.get("migrating_to") if isinstance(profile, Mapping) else None
    return host if isinstance(host, str) else ""


def _note_update(resource: str, event: str, trigger: object, payload: Any) -> None:
    before = payload.states[0]
    hosts = {before.get(portbindings.HOST_ID) or "", _destination(before.get(portbindings.PROFILE))}
    _former_hosts().setdefault(folded(payload.resource_id), set()).update(hosts)


def _note_deletion(
    original: core_plugin.Method, context: Any, id: str, *args: Any, **kwargs: Any
) -> Any:
    with db_api.CONTEXT_READER.using(context) as session:
        _former_hosts()[folded(id)] = _stored(session, id)
    try:
        return original(context, id, *args, **kwargs)
    finally:
        _former_hosts().pop(folded(id), None)
