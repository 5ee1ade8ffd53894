"""Writes a policy as a file that has names in place of ids, always in the same order."""

import collections
import ipaddress
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import yaml

from networking_fastsg.client import api
from networking_fastsg.client.block_lists import FEED_MARK
from networking_fastsg.client.policy.model import (
    NO_SCOPE,
    PROTOCOL_NAMES,
    AddressList,
    Group,
    Policy,
    Rule,
    is_temporary,
)
from networking_fastsg.model.rules import ICMP, ICMPV6


class _OneLine(dict[str, Any]):
    pass


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indents a list under its key, as people do."""
        super().increase_indent(flow, False)


_Dumper.add_representer(
    _OneLine, lambda dumper, it: dumper.represent_mapping("tag:yaml.org,2002:map", it, True)
)


def dumped(value: object) -> str:
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": math.inf}
    return str(yaml.dump(value, Dumper=_Dumper, **options))


def sorted_addresses(addresses: Iterable[str]) -> list[str]:
    networks = map(ipaddress.ip_network, addresses)
    return list(map(str, sorted(networks, key=ipaddress.get_mixed_type_key)))


def project_ids(policy: Policy) -> set[str]:
    groups = policy.groups.values()
    owners = {it.project for it in groups} | {it.project for it in policy.others.values()}
    return owners.union(*(it.exempt for it in groups)) - {""}


class Writer:
    def __init__(self, policy: Policy, project_names: Mapping[str, str]) -> None:
        self._policy, self._project_names = policy, project_names
        self._namesakes = collections.Counter(it.name for it in policy.groups.values())

    def export(self) -> str:
        policy = self._policy
        self._require_names()
        lists = {it.name: self.address_list(it) for it in policy.lists.values()}
        groups = [
            self.settings(group) | {"rules": self.rules(group, group.rules)}
            for group in self.in_order(policy.groups.values())
        ]
        return dumped({"address_groups": dict(sorted(lists.items())), "groups": groups})

    def in_order(self, groups: Iterable[Group]) -> list[Group]:
        return sorted(groups, key=lambda it: (it.rank.place, it.name, self.project(it.project)))

    def project(self, project_id: str) -> str:
        return self._project_names.get(project_id, project_id)

    def address_list(self, it: AddressList) -> dict[str, Any]:
        description = (
            it.description.removesuffix(FEED_MARK).rstrip() if it.is_feed else it.description
        )
        fields: dict[str, Any] = {"description": description} if description else {}
        if it.is_feed:
            return fields | {"feed": True}
        return fields | {"addresses": sorted_addresses(it.addresses or ())}

    def settings(self, group: Group) -> dict[str, Any]:
        """The owner is named only where it matters, so that the file suits other clouds."""
        is_for_owner = group.scope == "project" or (group.scope == NO_SCOPE and group.rank.is_plain)
        has_owner = is_for_owner or self._namesakes[group.name] > 1
        fields = {
            "name": group.name,
            "description": group.description or None,
            "project": (has_owner and self.project(group.project)) or None,
            "priority": group.rank.priority,
            "action": group.rank.action.value,
            "mode": group.rank.mode.value,
            "scope": group.scope,
            "exempt_projects": sorted(map(self.project, group.exempt)) or None,
            "stateful": None if group.stateful else False,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def rules(self, group: Group, rules: Collection[Rule]) -> list[dict[str, Any]]:
        """Two rules that differ only in their IP version take one line."""
        lines = []
        for rule in rules:
            description, twin = group.rules[rule].description, _twin(rule)
            is_pair = twin in rules and twin and group.rules[twin].description == description
            if not (is_pair and rule.version == 6):
                place = rule.direction, rule.protocol or 0, rule.low or 0, rule.high or 0
                lines.append((place, self._rule(rule, bool(is_pair), description)))
        return [line for _, line in sorted(lines, key=lambda it: (it[0], str(it[1])))]

    def _rule(self, rule: Rule, for_both: bool, description: str) -> dict[str, Any]:
        fields: dict[str, Any] = {"direction": rule.direction}
        if not (for_both or rule.cidr or (rule.version, rule.protocol) == (6, ICMPV6)):
            fields["ip_version"] = rule.version
        if rule.protocol is not None:
            fields["protocol"] = PROTOCOL_NAMES.get(rule.protocol, rule.protocol)
        if rule.is_icmp:
            fields |= {"icmp_type": rule.low, "icmp_code": rule.high}
        else:
            fields["port"] = rule.low if rule.low == rule.high else f"{rule.low}-{rule.high}"
        fields["cidr"] = rule.cidr or None
        if rule.address_group:
            fields["address_group"] = self._policy.lists[rule.address_group].name
        if rule.group:
            named = self._policy.groups.get(rule.group) or self._policy.others[rule.group]
            is_clear = rule.group in self._policy.groups and self._namesakes[named.name] == 1
            fields["group"] = named.name
            fields["group_project"] = None if is_clear else self.project(named.project)
        fields["description"] = description or None
        return _OneLine((key, value) for key, value in fields.items() if value is not None)

    def _require_names(self) -> None:
        policy = self._policy
        if any(map(is_temporary, policy.groups.values())):
            raise api.Error("An apply is under way, or was cut short. Let it end, or run it again.")
        seen: dict[tuple[str, ...], str] = {}
        named = [(ref, ("address group", it.name, "")) for ref, it in policy.lists.items()]
        for ref, it in (policy.groups | policy.others).items():
            named.append((ref, ("security group", it.name, it.project)))
        for ref, key in named:
            if not key[1]:
                raise api.Error(f"The {key[0]} {ref} has no name, which a file needs. Give it one.")
            if (other := seen.setdefault(key, ref)) != ref:
                raise api.Error(f"The {key[0]}s {other} and {ref} are both {key[1]!r}. Rename one.")


def _twin(rule: Rule) -> Rule | None:
    """Returns the same rule for the other IP version, if there can be one."""
    if rule.cidr or (rule.is_icmp and rule.low is not None):
        return None
    protocol = ICMP if rule.is_icmp else rule.protocol
    return rule._replace(version=10 - rule.version, protocol=protocol).normalised()
