"""Reads the policy that a cloud has."""

import ipaddress
from collections.abc import Mapping
from typing import Any

from networking_fastsg.client import api
from networking_fastsg.client.policy.model import (
    PROTOCOLS,
    AddressList,
    Group,
    OtherGroup,
    Policy,
    Rule,
    RuleDetails,
)
from networking_fastsg.model.ids import folded

LIST_FIELDS = ("id", "name", "description")


def read(network: Any) -> Policy:
    """Leaves out quarantines, and the contents of address groups."""
    found = api.groups(network, provider_class="provider", provider_quarantine=False)
    policy = Policy({it["id"]: _group(it) for it in found})
    rules = [rule for group in policy.groups.values() for rule in group.rules]
    named = sorted({it.address_group for it in rules} - {""})
    for it in api.with_ids(network, "address_groups", named, fields=LIST_FIELDS):
        policy.lists[it["id"]] = address_list(it)
    others = sorted({it.group for it in rules} - {"", *policy.groups})
    for it in api.with_ids(network, "security_groups", others, fields=["id", "name", "project_id"]):
        policy.others[it["id"]] = OtherGroup(it["name"], it["project_id"])
    return policy


def address_list(found: Mapping[str, Any]) -> AddressList:
    return AddressList(found["id"], found["name"], found["description"] or "")


def addresses(network: Any, list_id: str) -> frozenset[str]:
    found = api.get(network, f"/address-groups/{list_id}")["address_group"]["addresses"]
    return frozenset(map(_cidr, found))


def _protocol(text: str) -> int | None:
    """Neutron keeps a number as it was typed, and takes "ip" for 0."""
    try:
        return int(text)
    except ValueError:
        return 0 if text == "ip" else PROTOCOLS.get(text)


def _cidr(text: str | None) -> str:
    return str(ipaddress.ip_network(text, strict=False)) if text else ""


def _group(found: Mapping[str, Any]) -> Group:
    if not found.keys() >= {"provider_exempt_projects", "provider_ports"}:
        raise api.Error("Neutron's policy does not let you see a group's exemptions and ports.")
    rules: dict[Rule, RuleDetails] = {}
    for it in sorted(found["security_group_rules"], key=lambda it: it["id"]):
        ids = rules.get(rule := rule_of(it), RuleDetails()).ids
        rules[rule] = RuleDetails(it.get("description") or "", ids=(*ids, it["id"]))
    return Group(
        found["id"],
        found["name"] or "",
        found["provider_scope"],
        api.rank_of(found),
        frozenset(found["provider_exempt_projects"]),
        found.get("stateful", True),
        found["description"] or "",
        rules,
        found["project_id"],
        tuple(found["provider_ports"]),
    )


def rule_of(found: Mapping[str, Any]) -> Rule:
    return Rule(
        found["direction"],
        int(found["ethertype"][-1]),
        _protocol(str(found["protocol"]).lower()),
        found["port_range_min"],
        found["port_range_max"],
        _cidr(found["remote_ip_prefix"]),
        folded(found.get("remote_address_group_id") or ""),
        folded(found["remote_group_id"] or ""),
    ).normalised()
