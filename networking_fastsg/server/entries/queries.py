"""The statements with which `sources` reads. They are built once: that costs more than a run."""

from typing import Any

import sqlalchemy as sa
from neutron_lib.constants import ACTIVE, DEVICE_OWNER_DHCP
from neutron_lib.db import standard_attr

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import groups, scopes

_rules = models.SecurityGroupRule.__table__
_bindings = models.SecurityGroupPortBinding.__table__
_fixed_ips = models.IPAllocation.__table__
_pairs = models.AllowedAddressPair.__table__
_addresses = models.AddressAssociation.__table__
_address_groups = models.AddressGroup.__table__
_groups = models.SecurityGroup.__table__
_remote_groups = _groups.alias("remote_groups")
_ports = models.Port.__table__
_hosts = models.PortBinding.__table__
_agents = models.Agent.__table__
_scheduled = models.NetworkDhcpAgentBinding.__table__
_settings = groups.GroupSettings.__table__
_attributes = standard_attr.StandardAttribute.__table__

_ID: sa.BindParameter[Any] = sa.bindparam("id")
_IDS: sa.BindParameter[Any] = sa.bindparam("ids", expanding=True)
_OF_GROUPS = _groups.c.id.in_(_IDS)


def owner_starts_with(text: str) -> Any:
    """Compares a port's device owner as Neutron does.

    The database would ignore case and accents.
    """
    start = sa.func.substr(_ports.c.device_owner, 1, len(text))
    return sa.func.hex(start) == text.encode().hex().upper()


_IS_DHCP_PORT = (_ports.c.device_owner == DEVICE_OWNER_DHCP) & owner_starts_with(DEVICE_OWNER_DHCP)
_BOUND_PORTS = _ports.join(_hosts, _hosts.c.port_id == _ports.c.id)
# Anybody may call a port a DHCP port. `sources` also compares its device id, which takes a hash.
_IS_DHCP_SERVER = sa.and_(
    _IS_DHCP_PORT,
    _hosts.c.status == ACTIVE,
    sa.exists().where(
        _scheduled.c.network_id == _ports.c.network_id,
        _scheduled.c.dhcp_agent_id == _agents.c.id,
        _agents.c.host == _hosts.c.host,
    ),
)

OWN_ID = sa.union_all(
    *(sa.select(it.c.id).where(it.c.id == _ID) for it in (_groups, _rules, _ports, _address_groups))
)

_OWNED_RULES = _rules.join(_groups, _groups.c.id == _rules.c.security_group_id)
_OWNED_BINDINGS = _bindings.join(_groups, _groups.c.id == _bindings.c.security_group_id)
_OWNED_ADDRESSES = _addresses.join(
    _address_groups, _address_groups.c.id == _addresses.c.address_group_id
)
_MEMBERSHIPS = _OWNED_BINDINGS.join(_ports, _ports.c.id == _bindings.c.port_id)


def _rules_with(*columns: Any) -> Any:
    return sa.select(
        _groups.c.id,
        *columns,
        # A rule that lost its remote would admit everyone.
        sa.func.coalesce(_remote_groups.c.id, _rules.c.remote_group_id),
        sa.func.coalesce(_address_groups.c.id, _rules.c.remote_address_group_id),
    ).select_from(
        _OWNED_RULES.outerjoin(
            _remote_groups, _remote_groups.c.id == _rules.c.remote_group_id
        ).outerjoin(_address_groups, _address_groups.c.id == _rules.c.remote_address_group_id)
    )


RULES = _rules_with(
    _rules.c.id,
    _rules.c.direction,
    _rules.c.ethertype,
    _rules.c.protocol,
    _rules.c.port_range_min,
    _rules.c.port_range_max,
    _rules.c.remote_ip_prefix,
)
RULES_OF_GROUPS = RULES.where(_OF_GROUPS)
RULES_BY_ID = RULES.where(_rules.c.id.in_(_IDS))
REMOTES = _rules_with().where(_OF_GROUPS).distinct()
PROVIDERS = (
    sa.select(_groups.c.id)
    .join(_settings, _settings.c.security_group_id == _groups.c.id)
    .where(_OF_GROUPS, _settings.c.provider_class == "provider")
)


def _members_where(of_groups: Any, of_networks: Any) -> sa.Executable:
    """Only a network's member, which is to say a DHCP server, has a host and a device id."""

    def select(table: sa.Table, mac: sa.ColumnElement[Any]) -> Any:
        return (
            sa.select(_groups.c.id, _ports.c.id, table.c.ip_address, mac, sa.null(), sa.null())
            .select_from(_MEMBERSHIPS.join(table, table.c.port_id == _ports.c.id))
            .where(of_groups)
        )

    server = _ports.c.network_id, _ports.c.id, _fixed_ips.c.ip_address, _ports.c.mac_address
    servers = (
        sa.select(*server, _hosts.c.host, _ports.c.device_id)
        .select_from(_BOUND_PORTS.join(_fixed_ips, _fixed_ips.c.port_id == _ports.c.id))
        .where(of_networks, _IS_DHCP_SERVER)
    )
    return sa.union_all(
        select(_fixed_ips, sa.null()), select(_pairs, _pairs.c.mac_address), servers
    )


MEMBERS_OF_GROUPS = _members_where(_OF_GROUPS, _ports.c.network_id.in_(_IDS))
MEMBERS_FROM_PORTS = _members_where(_ports.c.id.in_(_IDS), _ports.c.id.in_(_IDS))

ADDRESSES = (
    sa.select(_address_groups.c.id, _addresses.c.address)
    .select_from(_OWNED_ADDRESSES)
    .where(_address_groups.c.id.in_(_IDS))
)
SOME_ADDRESSES = ADDRESSES.where(
    _addresses.c.address.in_(sa.bindparam("addresses", expanding=True))
)

SOURCES: dict[SetKind, sa.Executable] = {
    kind: sa.select(key)
    .where(condition, key > sa.bindparam("after"))
    .order_by(key)
    .limit(sa.bindparam("most"))
    for kind, key, condition in (
        (SetKind.RULES, _rules.c.id, _rules.c.security_group_id == _ID),
        (SetKind.MEMBERS, _bindings.c.port_id, _bindings.c.security_group_id == _ID),
        (SetKind.ADDRESSES, _addresses.c.address, _addresses.c.address_group_id == _ID),
        (SetKind.SCOPES, _settings.c.security_group_id, scopes.HAS_ENTRIES),
    )
}
DHCP_PORTS = sa.select(_ports.c.id).where(_ports.c.network_id == _ID, _IS_DHCP_PORT)
DHCP_PORTS_OF_HOST = (
    sa.select(_ports.c.id).select_from(_BOUND_PORTS).where(_hosts.c.host == _ID, _IS_DHCP_PORT)
)
GROUPS_OF_SOURCES: dict[SetKind, sa.Executable] = {
    SetKind.RULES: sa.union_all(
        sa.select(_rules.c.id, _groups.c.id).select_from(_OWNED_RULES).where(_rules.c.id.in_(_IDS)),
        sa.select(_groups.c.id, _groups.c.id).where(_OF_GROUPS),
    ),
    SetKind.MEMBERS: sa.select(_ports.c.id, _groups.c.id)
    .select_from(_MEMBERSHIPS)
    .where(_ports.c.id.in_(_IDS)),
}
# An entry has an id, a blank and a value.
SIZES = {
    kind: sa.select(owner, sa.func.count(), sa.func.sum(sa.func.length(owner) + 1 + shortest_value))
    .select_from(rows)
    .where(owner.in_(_IDS))
    .group_by(owner)
    for kind, owner, rows, shortest_value in (
        (SetKind.RULES, _groups.c.id, _OWNED_RULES, len("egress ipv4 - - - - -")),
        (SetKind.MEMBERS, _groups.c.id, _OWNED_BINDINGS, len("10.0.0.1")),
        (
            SetKind.ADDRESSES,
            _address_groups.c.id,
            _OWNED_ADDRESSES,
            sa.func.length(_addresses.c.address),
        ),
    )
}
PORT_REVISIONS = (
    sa.select(_ports.c.id, _attributes.c.revision_number)
    .join_from(_ports, _attributes, _ports.c.standard_attr_id == _attributes.c.id)
    .where(_ports.c.id.in_(_IDS))
)
