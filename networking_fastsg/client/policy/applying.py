"""Carries out a plan, one request at a time, and waits for the hosts between its stages."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from openstack import exceptions as sdk_exceptions

from networking_fastsg.client import api, statuses
from networking_fastsg.client.policy import matching, planning, stored
from networking_fastsg.client.policy.matching import Request
from networking_fastsg.client.policy.model import (
    NO_SCOPE,
    PROTOCOL_NAMES,
    TEMPORARY,
    AddressList,
    Group,
    Policy,
    Rule,
)
from networking_fastsg.client.policy.planning import Deletion, Stage

# An apply makes an empty group of this name, and stops once a later one has deleted it.
_TURN = f"{TEMPORARY}under way"
_RULES_PER_REQUEST = 1_000
_UNFINISHED = "Each packet gets its old verdict or its new one. To finish, run the apply again."


def apply(
    network: Any, request: Request, timeout: float, announce: Callable[[Policy, Policy], object]
) -> list[str]:
    """`announce` gets the old and the new policy first. Returns the ids of the file's groups."""
    old, new = matching.old_and_new(network, request)
    if not planning.plan(old, new):
        announce(old, new)
        return _named(new)
    with _turn(network) as turn:
        old, new = matching.old_and_new(network, request)
        old.groups.pop(turn, None)
        stages = planning.plan(old, new)
        announce(old, new)
        try:
            _Applier(network, old, turn, timeout).run(stages)
        except (api.Error, sdk_exceptions.SDKException) as error:
            raise api.Error(f"The apply has stopped: {error}\n{_UNFINISHED}") from None
    old, new = matching.old_and_new(network, request)
    if planning.plan(old, new):
        raise api.Error("Somebody else has changed the policy meanwhile: it differs from the file.")
    return _named(new)


def _named(policy: Policy) -> list[str]:
    return [ref for ref, group in policy.groups.items() if group.line]


@contextlib.contextmanager
def _turn(network: Any) -> Iterator[str]:
    """The latest apply goes on. One that waited for a lock could not finish a killed one's work."""
    marker = {"name": _TURN, "provider_class": "provider"}
    own = api.create_group(network, **marker)["id"]
    try:
        for other in list(api.groups(network, fields="id", **marker)):
            if other["id"] != own:
                network.delete_security_group(other["id"])
        yield own
    finally:
        network.delete_security_group(own)


class _Applier:
    def __init__(self, network: Any, old: Policy, turn: str, timeout: float) -> None:
        self._network, self._turn, self._timeout = network, turn, timeout
        self._groups, self._lists = dict(old.groups), dict(old.lists)
        # These are the ids of what has been created, by its placeholder.
        self._ids: dict[str, str] = {}
        self._rule_ids = {
            (ref, rule): it.ids
            for ref, group in old.groups.items()
            for rule, it in group.rules.items()
        }

    def run(self, stages: Iterable[Stage]) -> None:
        # An apply that was killed may have left a change on its way.
        self._wait_for_hosts(set(self._groups))
        for stage in stages:
            for step in stage:
                if not list(api.groups(self._network, id=self._turn, fields="id")):
                    raise api.Error("another apply has begun.")
                if isinstance(step, Group):
                    self._put_group(step)
                elif isinstance(step, AddressList):
                    self._put_list(step)
                else:
                    self._delete(step)
            self._wait_for_hosts({step.ref for step in stage})

    def _id(self, ref: str) -> str:
        return self._ids.get(ref, ref)

    def _put_group(self, group: Group) -> None:
        if group.ref not in self._groups:
            fixed = {"project_id": group.project, "provider_ports": group.ports}
            kind = {"provider_class": "provider", "provider_quarantine": False}
            made = api.create_group(self._network, **group.settings, **fixed, **kind)
            self._ids[group.ref], self._groups[group.ref] = made["id"], group
            return
        had, self._groups[group.ref] = self._groups[group.ref], group
        if changed := {key: it for key, it in group.settings.items() if had.settings[key] != it}:
            api.update_group(self._network, self._id(group.ref), **changed)
        added = [rule for rule in group.rules if rule not in had.rules]
        for start in range(0, len(added), _RULES_PER_REQUEST):
            bodies = [self._body(group, it) for it in added[start : start + _RULES_PER_REQUEST]]
            reply = api.create(self._network, "/security-group-rules", security_group_rules=bodies)
            made_ids = {stored.rule_of(it): it["id"] for it in reply["security_group_rules"]}
            for rule in added[start : start + _RULES_PER_REQUEST]:
                self._rule_ids[group.ref, rule] = (made_ids[self._with_ids(rule)],)
        for rule in had.rules.keys() - group.rules.keys():
            for rule_id in self._rule_ids.pop((group.ref, rule)):
                self._network.delete_security_group_rule(rule_id)

    def _with_ids(self, rule: Rule) -> Rule:
        return rule._replace(address_group=self._id(rule.address_group), group=self._id(rule.group))

    def _body(self, group: Group, rule: Rule) -> dict[str, Any]:
        protocol = rule.protocol
        return {
            "security_group_id": self._id(group.ref),
            "project_id": group.project,
            "description": group.rules[rule].description,
            "direction": rule.direction,
            "ethertype": f"IPv{rule.version}",
            "protocol": None if protocol is None else PROTOCOL_NAMES.get(protocol, str(protocol)),
            "port_range_min": rule.low,
            "port_range_max": rule.high,
            "remote_ip_prefix": rule.cidr or None,
            "remote_address_group_id": self._id(rule.address_group) or None,
            "remote_group_id": self._id(rule.group) or None,
        }

    def _put_list(self, it: AddressList) -> None:
        had, self._lists[it.ref] = self._lists.get(it.ref), it
        addresses = it.addresses or frozenset()
        if had is None:
            body = {"name": it.name, "description": it.description, "addresses": sorted(addresses)}
            reply = api.create(self._network, "/address-groups", address_group=body)
            self._ids[it.ref] = reply["address_group"]["id"]
            return
        if had.description != it.description:
            api.describe_addresses(self._network, self._id(it.ref), it.description)
        before = had.addresses or frozenset()
        for how, some in (("add", addresses - before), ("remove", before - addresses)):
            if some:
                api.edit_addresses(self._network, self._id(it.ref), how, sorted(some))

    def _delete(self, step: Deletion) -> None:
        if self._groups.pop(step.ref, None):
            self._network.delete_security_group(self._id(step.ref))
        else:
            self._network.delete_address_group(self._id(step.ref))

    def _wait_for_hosts(self, changed: set[str]) -> None:
        """A host that is dead, or that cannot enforce a group, would not catch up by waiting."""

        def is_settled(status: dict[str, Any]) -> bool:
            return not (status["unpublished"] or status["counts"]["pending"])

        deadline = time.monotonic() + self._timeout
        for ref, group in self._groups.items():
            names_one = group.scope != NO_SCOPE or group.is_attached
            names_one &= not changed.isdisjoint(rule.address_group for rule in group.rules)
            if ref in changed or names_one:
                left = deadline - time.monotonic()
                status = statuses.poll(self._network, self._id(ref), left, is_settled)
                if not is_settled(status):
                    raise api.Error(f"hosts lag on {group.name!r}: {statuses.shortfall(status)}.")
