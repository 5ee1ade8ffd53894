"""A tenant's change, and the admin's change after which a guard must refuse it."""

from collections.abc import Callable
from typing import NamedTuple

GROUP = "security_group"


class Race(NamedTuple):
    tenants: Callable[[], object]
    # The tenant's first write after its guard has let it through.
    write: str
    admins: Callable[[], object]


def _promotion(admin, group):
    return lambda: admin.update(GROUP, group["id"], provider_class="provider")


def _provider_rule(admin, **remote):
    provider = admin.create_group(provider_class="provider")
    return lambda: admin.create_rule(provider, **remote)


def _widening(tenant):
    addresses = tenant.create("address_group", addresses=["192.0.2.1/32"])
    return addresses["id"], lambda: tenant.change_addresses("add", addresses, "0.0.0.0/0")


def joining_with_a_range(tenant, group, **fields):
    network, pairs = tenant.create_network(), [{"ip_address": "0.0.0.0/0"}]
    return lambda: tenant.create_port(network, [group], allowed_address_pairs=pairs, **fields)


def rule_and_promotion(admin, tenant):
    group = tenant.create_group()
    return Race(
        lambda: tenant.create_rule(group, "tcp", 22),
        "INSERT ON securitygrouprules",
        _promotion(admin, group),
    )


def sharing_and_promotion(admin, tenant):
    group = tenant.create_group()
    entry = {"object_type": GROUP, "action": "access_as_shared", "target_tenant": "0" * 32}
    return Race(
        lambda: tenant.create("rbac_policy", object_id=group["id"], **entry),
        "INSERT ON securitygrouprbacs",
        _promotion(admin, group),
    )


def address_and_provider_rule(admin, tenant):
    address_group_id, widen = _widening(tenant)
    rule = _provider_rule(admin, remote_address_group_id=address_group_id.upper())
    return Race(widen, "INSERT ON address_associations", rule)


def address_and_promotion(admin, tenant):
    (address_group_id, widen), group = _widening(tenant), tenant.create_group()
    tenant.create_rule(group, remote_address_group_id=address_group_id)
    return Race(widen, "INSERT ON address_associations", _promotion(admin, group))


def range_and_provider_rule(admin, tenant):
    remote = tenant.create_group()
    rule = _provider_rule(admin, remote_group_id=remote["id"])
    return Race(joining_with_a_range(tenant, remote), "INSERT ON fastsg_markers", rule)


def range_and_promotion(admin, tenant):
    group, remote = tenant.create_group(), tenant.create_group()
    tenant.create_rule(group, remote_group_id=remote["id"])
    join = joining_with_a_range(tenant, remote)
    return Race(join, "INSERT ON fastsg_markers", _promotion(admin, group))


RACES = [
    rule_and_promotion,
    sharing_and_promotion,
    address_and_provider_rule,
    address_and_promotion,
    range_and_provider_rule,
    range_and_promotion,
]


def by(caller, write):
    """The condition that tells this caller's write from the other's."""
    return f"NEW.project_id = '{caller.project}'" if "fastsg_markers" in write else "TRUE"
