"""Keeps a tenant's port from slipping out from under a group with a priority, or into one."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.api import validators
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.constants import DEVICE_OWNER_NETWORK_PREFIX
from neutron_lib.utils import net

from networking_fastsg.model.ids import folded
from networking_fastsg.server.api import errors, guard_locks
from networking_fastsg.server.api.definitions.provider_class import GROUPS, PROVIDER
from networking_fastsg.server.api.groups.priority_checks import PRIORITISED_RULES
from networking_fastsg.server.api.guards import group_guards
from networking_fastsg.server.api.ports import new_ports, port_changes
from networking_fastsg.server.compat import validation
from networking_fastsg.server.compat.models import SecurityGroup, SecurityGroupRule
from networking_fastsg.server.db import coverage
from networking_fastsg.server.db.groups import IS_RANKED, GroupSettings

Port = Mapping[str, Any]

# These requests ask for a `network:` owner themselves. A router's port gets its own from Neutron.
_claiming: weakref.WeakSet[Any] = weakref.WeakSet()


def register() -> None:
    validation.precede(_note_request, updates_too=True)
    for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_UPDATE):
        registry.subscribe(_check_port, resources.PORT, event)


def _note_request(context: Any, resource: str, items: Sequence[Port]) -> None:
    owners = (str(item.get("device_owner")) for item in items)
    if resource == resources.PORT and any(
        it.startswith(DEVICE_OWNER_NETWORK_PREFIX) for it in owners
    ):
        _claiming.add(context)


def _check_port(resource: str, event: str, trigger: object, payload: Any) -> None:
    context, before = payload.context, payload.states[0]
    if event == events.PRECOMMIT_CREATE:
        if net.is_port_trusted(before) and context in _claiming:
            _check_owner(context, before)
        joined = touched = _groups(new_ports.described(payload))
    else:
        after = payload.desired_state
        # Neutron would also make a running VM's port a router's, if the tenant asked it to.
        is_own_doing = context in _claiming or before.get(portbindings.HOST_ID)
        is_new_owner = after["device_owner"] != before["device_owner"]
        was_free = net.is_port_trusted(before) and context not in _claiming
        if is_new_owner and net.is_port_trusted(after) and is_own_doing and not was_free:
            _check_owner(context, before)
        had, has = _groups(before), _groups(after)
        is_readdressed = port_changes.addresses(before) != port_changes.addresses(after)
        joined, touched = has - had, had | has if is_readdressed else had ^ has
    if touched:
        _check_groups(context, touched, joined)


def _groups(port: Port) -> set[str]:
    groups = port.get(GROUPS)
    return set(map(folded, groups or ())) if validators.is_attr_set(groups) else set()


def _check_owner(context: Any, port: Port) -> None:
    [covering] = coverage.of_ports(context.session, [{**port, "device_owner": ""}])
    if covering.enforcing:
        owners = sa.select(SecurityGroup.project_id).where(SecurityGroup.id.in_(covering.enforcing))
        group_guards.authorise(
            [context],
            context.session.scalars(owners),
            f"give this port a {DEVICE_OWNER_NETWORK_PREFIX} device owner",
            "a provider group with a priority applies to it",
        )


def _check_groups(context: Any, touched: Collection[str], joined: Collection[str]) -> None:
    session, group_id = context.session, GroupSettings.security_group_id
    providers = sa.select(group_id).where(GroupSettings.provider_class == PROVIDER)
    found = session.scalars(providers.where(group_id.in_(touched)).order_by(group_id)).all()
    for each in found:
        ranked = providers.where(group_id == each, IS_RANKED)
        naming = (
            PRIORITISED_RULES.with_only_columns(SecurityGroup.project_id)
            .distinct()
            .join(SecurityGroup, SecurityGroup.id == group_id)
            .where(SecurityGroupRule.remote_group_id == each)
        )
        if guard_locks.claim(session, each, for_port=True):
            ranked, naming = ranked.with_for_update(read=True), naming.with_for_update(read=True)
        if each in joined and session.scalar(ranked):
            raise errors.RankedGroupCannotBeAttached(id=each)
        group_guards.authorise(
            [context],
            session.scalars(naming),
            f"attach or detach a port of security group {each}, or change its addresses",
            "a rule of a provider group with a priority refers to that group",
        )
