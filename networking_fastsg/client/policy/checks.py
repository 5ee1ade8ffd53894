"""Finds beforehand what the API would refuse half way through an apply."""

from networking_fastsg.client import api
from networking_fastsg.client.policy.model import PROTOCOLS, FileError, Group, Policy, Rule
from networking_fastsg.model import limits, rules
from networking_fastsg.model.ranks import Action

_ONLY_IPV6 = {number for name, number in PROTOCOLS.items() if name.startswith("ipv6-")}


def refusal_of(rule: Rule) -> str:
    """Says why such a rule cannot be made, if it cannot. An earlier release may have stored one."""
    if rule.version == 4 and rule.protocol in _ONLY_IPV6:
        return "this protocol needs 'ip_version: 6'"
    try:
        service = rule.protocol, rule.low, rule.high
        rules.Rule.parse(rules.rule_entry("new", rule.direction, f"ipv{rule.version}", *service))
    except rules.ExtensionHeader as error:
        return f"{error}. For IPv4 alone, add 'ip_version: 4'"
    except ValueError as error:
        return str(error)
    return ""


def require_possible(old: Policy, new: Policy) -> None:
    for ref, group in old.groups.items():
        if group.is_attached and ref not in new.groups:
            raise api.Error(f"The group {group.name!r} cannot be pruned: ports are attached to it.")
    for ref, group in new.groups.items():
        before = old.groups.get(ref, Group(ref, group.name))
        if group.is_attached and (group.rank, group.stateful) != (before.rank, before.stateful):
            cause = "ports are attached to it, so its priority, mode and stateful cannot change"
            raise FileError(group.line, f"{group.name!r}: {cause}")
        _require_room(group.line, len({*group.rules, *before.rules}), limits.MAX_RULES_PER_GROUP)
        _require_rules(before, group, old, new)
    for ref, it in new.lists.items():
        if it.addresses is not None and ref in old.lists:
            both = it.addresses.union(old.lists[ref].addresses or ())
            _require_room(it.line, len(both), limits.MAX_MEMBERS)


def _require_room(line: int, count: int, limit: int) -> None:
    if count > limit:
        cause = f"the old and the new entries are {count} together, and the limit is {limit}"
        raise FileError(line, f"{cause}. Change it in two steps")


def _require_rules(before: Group, group: Group, old: Policy, new: Policy) -> None:
    is_checked_again = group.rank != before.rank and group.rank.action != Action.ALLOW
    for rule, details in group.rules.items():
        if (rule not in before.rules or is_checked_again) and (cause := refusal_of(rule)):
            raise FileError(details.line, cause)
        if rule.group and rule.group not in new.groups:
            if rule.group in old.groups:
                raise FileError(details.line, "the rule names a group that --prune would delete")
            if group.rank.priority is not None and group.line:
                cause = "a rule with a priority can name only a provider group"
                raise FileError(details.line, cause)
    sets = {(it.group, it.address_group) for it in group.rules} - {("", "")}
    if len(sets) > limits.MAX_REMOTE_SETS_PER_GROUP:
        limit = f"{limits.MAX_REMOTE_SETS_PER_GROUP} groups and address groups"
        raise FileError(group.line, f"the rules of one group can name {limit}")
