"""Keeps tenants from changing what a provider group allows.

Neutron's events cannot do this alone: address groups and cascaded rules have none, and it turns a
callback's refusal for a group into a 409. So we look at what a session is about to write, which
covers every route, single or bulk, whatever the policy of the request itself says.

Those rows hold ids as the request spelled them, so only the database compares them here.
`guard_locks` keeps a guard's answer true until the commit.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import netaddr
import sqlalchemy as sa
from neutron_lib.api import validators
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from sqlalchemy import orm

from networking_fastsg.server.api import errors, guard_locks, policies
from networking_fastsg.server.api.definitions.provider_class import GROUPS, PROVIDER
from networking_fastsg.server.api.definitions.provider_scope import NONE
from networking_fastsg.server.api.groups import priority_checks
from networking_fastsg.server.api.ports import new_ports
from networking_fastsg.server.compat import rest, sessions
from networking_fastsg.server.compat.models import (
    AddressAssociation,
    AddressGroup,
    SecurityGroup,
    SecurityGroupRBAC,
    SecurityGroupRule,
)
from networking_fastsg.server.db.groups import SCOPE, GroupSettings

_CALLERS = "fastsg_callers"


def register() -> None:
    for event in ("after_begin", "before_attach"):
        db_api.sqla_listen(orm.Session, event, _note_caller)
    db_api.sqla_listen(orm.Session, "before_flush", _check_flush)
    for event in (events.PRECOMMIT_CREATE, events.PRECOMMIT_UPDATE):
        registry.subscribe(_check_port, resources.PORT, event)


def _note_caller(session: orm.Session, *event_arguments: object) -> None:
    """Remembers every context that uses a session, which lasts for one transaction.

    At a flush oslo.db may no longer say whose session it is (on commit), or may name a nested,
    elevated context while the tenant's changes go out with it.
    """
    if context := sessions.context_of(session):
        session.info.setdefault(_CALLERS, set()).add(context)


def _check_flush(session: orm.Session, flush_context: object, instances: object) -> None:
    _note_caller(session)
    guard = _Guard(session, tuple(session.info.get(_CALLERS, ())))
    deleted = session.deleted
    # Groups go first. A deleted group takes its rules with it, and its own refusal is the clearer
    # one.
    for row in deleted:
        if isinstance(row, SecurityGroup):
            guard.group(row.id, "delete this security group")
            guard.remote_group(row.id, "delete this security group")
            _require_no_scope(session, row.id)
        elif isinstance(row, AddressGroup):
            guard.address_group(row.id, "delete this address group")
    for row in (*session.new, *deleted, *session.dirty):
        if isinstance(row, SecurityGroupRule) and (row in deleted or sa.inspect(row).pending):
            action = "add or delete rules of this security group"
            if guard.group(row.security_group_id, action) and row not in deleted:
                guard_locks.watch_remote(session, row)
                priority_checks.of_new_rule(session, row)
        elif isinstance(row, AddressAssociation):
            guard.address_group(row.address_group_id, "change the addresses of this address group")
        elif isinstance(row, SecurityGroupRBAC):
            # Sharing decides who can join, and so whom a rule that names the group admits.
            guard.group(row.object_id, "change the sharing of this security group")
            guard.remote_group(row.object_id, "change the sharing of this security group")
        elif group_id := _updated_group(session, row):
            guard.group(group_id, "update this security group")


def _require_no_scope(session: orm.Session, group_id: str) -> None:
    """Refuses even an admin, because Neutron's "in use" check sees only ports that are members."""
    query = sa.select(SCOPE).where(GroupSettings.security_group_id == group_id)
    scope = session.scalar(query.with_for_update())
    if scope not in (None, NONE):
        raise errors.ScopedGroupInUse(id=group_id, scope=scope, change="deleted")


def _updated_group(session: orm.Session, row: Any) -> str | None:
    """Returns the id of the group whose own attributes change with this row. Tags do not count."""
    if isinstance(row, SecurityGroup) and _changes(row, "name", "stateful"):
        return str(row.id)
    if (
        isinstance(row, StandardAttribute)
        and row.resource_type == SecurityGroup.__tablename__
        and _changes(row, "description")
    ):
        return session.scalar(sa.select(SecurityGroup.id).filter_by(standard_attr_id=row.id))
    return None


def _changes(row: Any, *columns: str) -> bool:
    state = sa.inspect(row)
    return state.persistent and any(state.attrs[name].history.has_changes() for name in columns)


def _check_port(resource: str, event: str, trigger: object, payload: Any) -> None:
    """A member's address pairs are members too, so one port could let a whole range in.

    A single address is no more than the tenant could add by attaching another port.
    """
    if event == events.PRECOMMIT_CREATE:
        added = _ranges(new_ports.described(payload))
    else:
        added = _ranges(payload.desired_state) - _ranges(payload.states[0])
    guard = _Guard(payload.context.session, [payload.context], for_port=True)
    for group_id, cidr in sorted(added):
        guard.remote_group(
            group_id, f"give the address range {cidr} to a member of security group {group_id}"
        )


def _ranges(port: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Pairs each of a port's groups with each address pair that is wider than one address."""
    groups, pairs = port.get(GROUPS), port.get(new_ports.PAIRS)
    if not (validators.is_attr_set(groups) and validators.is_attr_set(pairs)):
        return set()
    networks = (netaddr.IPNetwork(pair["ip_address"]) for pair in pairs or ())
    return {(group, str(net.cidr)) for net in networks if net.size > 1 for group in groups or ()}


class _Guard:
    """Refuses an action on something that a provider group depends on, unless policy allows it."""

    def __init__(
        self, session: orm.Session, callers: Sequence[Any], for_port: bool = False
    ) -> None:
        self._session = session
        self._callers = callers
        self._for_port = for_port
        # These let one query serve all the rules of a group, or all the addresses of an address
        # group.
        self._is_provider: dict[str, bool] = {}
        self._passed_remotes: set[tuple[str, str]] = set()

    def group(self, group_id: str, action: str) -> bool:
        """Returns True for a provider group. It raises unless the callers may change that group."""
        if group_id in self._is_provider:
            return self._is_provider[group_id]
        guard_locks.lock_group(self._session, group_id)
        # A locking read sees past this transaction's snapshot.
        provider_class = self._session.scalar(
            sa.select(GroupSettings.provider_class)
            .filter_by(security_group_id=group_id)
            .with_for_update(read=True)
        )
        if provider_class == PROVIDER:
            owners = self._session.scalars(
                sa.select(SecurityGroup.project_id).filter_by(id=group_id)
            )
            authorise(self._callers, owners, action, f"{group_id} is a provider group")
        return self._is_provider.setdefault(group_id, provider_class == PROVIDER)

    def remote_group(self, group_id: str, action: str) -> None:
        self._remote(SecurityGroupRule.remote_group_id, group_id, action)

    def address_group(self, address_group_id: str, action: str) -> None:
        self._remote(SecurityGroupRule.remote_address_group_id, address_group_id, action)

    def _remote(self, column: Any, remote_id: str, action: str) -> None:
        if (column.key, remote_id) in self._passed_remotes:
            return
        query = (
            sa.select(SecurityGroup.project_id)
            .distinct()
            .join(GroupSettings, GroupSettings.security_group_id == SecurityGroup.id)
            .join(SecurityGroupRule, SecurityGroupRule.security_group_id == SecurityGroup.id)
            .where(GroupSettings.provider_class == PROVIDER, column == remote_id)
        )
        if guard_locks.claim(self._session, remote_id, self._for_port):
            query = query.with_for_update(read=True)
        owners = self._session.scalars(query)
        # The provider group is not named: the tenant may have no right to know of it.
        authorise(
            self._callers, owners, action, f"a rule of a provider group refers to {remote_id}"
        )
        self._passed_remotes.add((column.key, remote_id))


def authorise(callers: Sequence[Any], owners: Iterable[str], action: str, reason: str) -> None:
    """`owners` are the projects of the provider groups concerned."""
    for project_id in list(owners):
        target = {"project_id": project_id, "tenant_id": project_id}
        for context in callers:
            if not rest.policy.check(context, policies.MANAGE_PROVIDER_GROUP, target):
                needed = f"the policy rule {policies.MANAGE_PROVIDER_GROUP}"
                raise errors.ProviderGroupProtected(action=action, reason=reason, needed=needed)
