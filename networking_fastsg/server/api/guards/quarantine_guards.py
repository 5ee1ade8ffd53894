"""Keeps the owner of a quarantined port from getting rid of it, or of what identifies it.

Nova binds and detaches ports with its own credentials, and may go on doing so: the port stays
quarantined wherever it goes. It deletes them with the owner's, and is refused.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.api.definitions import portbindings
from neutron_lib.api.definitions.port_security import PORTSECURITY
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from oslo_context import context as oslo_context

from networking_fastsg.server.api import errors
from networking_fastsg.server.api.guards import group_guards
from networking_fastsg.server.api.ports import port_changes
from networking_fastsg.server.compat import core_plugin
from networking_fastsg.server.compat.models import IPAllocation, Port, SecurityGroup
from networking_fastsg.server.db import coverage

_KEPT = ("device_id", "device_owner", portbindings.HOST_ID, portbindings.VNIC_TYPE, PORTSECURITY)
_PORTS = sa.select(Port.id, Port.project_id, Port.device_id, Port.device_owner)
_REASON = "a port is quarantined"
_CLOUDS = "an admin or a service"

# For each kind of object, this finds the ports that its deletion would remove or leave no address.
_DELETIONS: dict[str, Callable[[str], Any]] = {
    "port": lambda it: Port.id == it,
    "network": lambda it: Port.network_id == it,
    "subnet": lambda it: Port.id.in_(sa.select(IPAllocation.port_id).filter_by(subnet_id=it)),
}


def register() -> None:
    # The check runs before Neutron's own steps, some of which it does not undo when a callback
    # refuses.
    for kind in _DELETIONS:
        core_plugin.wrap(f"delete_{kind}", functools.partial(_delete, kind))
    registry.subscribe(_check_update, resources.PORT, events.PRECOMMIT_UPDATE)
    for resource in (resources.TRUNK, resources.SUBPORTS):
        for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_DELETE):
            registry.subscribe(_check_trunk, resource, event)


def _caller(context: Any) -> Any:
    """Neutron does parts of a tenant's request with an elevated copy of its context."""
    current = oslo_context.get_current()
    return current if current and current.request_id == context.request_id else context


def _is_the_clouds(caller: Any) -> bool:
    return bool(caller.is_admin or caller.is_service_role)


def _quarantines(session: Any, ports: Sequence[coverage.Port]) -> set[str]:
    found = coverage.of_ports(session, ports) if ports else []
    return {group_id for covering in found for group_id in covering.quarantines}


def _quarantines_where(session: Any, condition: Any) -> set[str]:
    return _quarantines(session, session.execute(_PORTS.where(condition)).mappings().all())


def _delete(
    kind: str, original: core_plugin.Method, context: Any, id: str, *args: Any, **kwargs: Any
) -> Any:
    with db_api.CONTEXT_READER.using(context) as session:
        if groups := _quarantines_where(session, _DELETIONS[kind](id)):
            action, caller = f"delete this {kind}", _caller(context)
            # Neutron's agents are admins without a project, and a tenant can make them delete.
            if not caller.project_id:
                raise errors.ProviderGroupProtected(
                    action=action, reason=_REASON, needed="a token that has a project"
                )
            owners = sa.select(SecurityGroup.project_id).where(SecurityGroup.id.in_(groups))
            group_guards.authorise([caller], session.scalars(owners), action, _REASON)
    return original(context, id, *args, **kwargs)


def _check_update(resource: str, event: str, trigger: object, payload: Any) -> None:
    if _is_the_clouds(_caller(payload.context)):
        return
    before, after = payload.states[0], payload.desired_state
    changed = [name for name in _KEPT if before.get(name) != after.get(name)]
    if port_changes.addresses(before) != port_changes.addresses(after):
        changed.append("addresses")
    if changed and _quarantines(payload.context.session, [before]):
        raise errors.ProviderGroupProtected(
            action=f"change this port's {' or '.join(changed)}",
            reason="it is quarantined",
            needed=_CLOUDS,
        )


def _check_trunk(resource: str, event: str, trigger: object, payload: Any) -> None:
    """A subport that leaves would be free, and one that joins could be wired too early."""
    if _is_the_clouds(_caller(payload.context)):
        return
    trunk = payload.latest_state
    subports = payload.metadata["subports"] if resource == resources.SUBPORTS else trunk.sub_ports
    port_ids = [trunk.port_id, *(it.port_id for it in subports)]
    if _quarantines_where(payload.context.session, Port.id.in_(port_ids)):
        raise errors.ProviderGroupProtected(
            action="change this trunk's ports", reason=_REASON, needed=_CLOUDS
        )
