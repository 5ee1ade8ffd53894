"""Turns a policy file into a `Policy`. Its projects are still as the file spells them."""

import dataclasses
import ipaddress
import itertools
from collections.abc import Iterator, Mapping

from networking_fastsg.client import api, block_lists
from networking_fastsg.client.policy import nodes
from networking_fastsg.client.policy.model import (
    PROTOCOLS,
    TEMPORARY,
    AddressList,
    FileError,
    Group,
    OtherGroup,
    Policy,
    Rule,
    RuleDetails,
)
from networking_fastsg.client.policy.nodes import Node
from networking_fastsg.model import limits
from networking_fastsg.model.ranks import LOWEST_PRIORITY, Action, Mode, Rank
from networking_fastsg.model.rules import ICMP, ICMPV6, SCTP, TCP, UDP, Direction

FILE_KEYS = ("address_groups", "groups")
LIST_KEYS = ("description", "feed", "addresses")
GROUP_KEYS = (
    *("name", "description", "project", "priority", "action", "mode", "scope"),
    *("exempt_projects", "stateful", "rules"),
)
RULE_KEYS = (
    *("direction", "ip_version", "protocol", "port", "icmp_type", "icmp_code"),
    *("cidr", "address_group", "group", "group_project", "description"),
)
_WITH_PORTS = (TCP, UDP, SCTP, PROTOCOLS["dccp"], PROTOCOLS["udplite"])

_Fields = Mapping[str, Node]


def parse(content: bytes) -> Policy:
    top, policy = nodes.root(content).fields(FILE_KEYS, required=["groups"]), Policy()
    for name, node in top["address_groups"].pairs().items() if "address_groups" in top else ():
        policy.lists[_list_ref(name)] = _list(name, node)
    written = [
        (node, node.fields(GROUP_KEYS, ["name", "scope"]))
        for node in top["groups"].items("a group")
    ]
    groups = [_group(f"group {at}", *it) for at, it in enumerate(written)]
    _require_order(groups)
    policy.groups = {group.ref: group for group in groups}
    for group, (_, fields) in zip(groups, written, strict=True):
        if "rules" in fields:
            rules = _rules(fields["rules"], policy)
            policy.groups[group.ref] = dataclasses.replace(group, rules=rules)
    return policy


def _list_ref(name: str) -> str:
    return f"list {name}"


def _name(name: str, node: Node) -> str:
    if name.startswith(TEMPORARY) or name.lower() == "default":
        raise node.error(f"the name {name!r} is reserved")
    return name


def _description(fields: _Fields) -> str:
    return fields["description"].text(may_be_empty=True) if "description" in fields else ""


def _list(name: str, node: Node) -> AddressList:
    fields = node.fields(LIST_KEYS)
    is_feed, description = "feed" in fields and fields["feed"].flag(), _description(fields)
    if is_feed == ("addresses" in fields):
        raise node.error(f"the address group {name!r} needs either addresses or 'feed: true'")
    made = AddressList(_list_ref(name), _name(name, node), description, line=node.line)
    if is_feed:
        return dataclasses.replace(made, description=block_lists.marked_as_feed(description))
    if made.is_feed:
        raise node.error(f"only a feed's description may end in {block_lists.FEED_MARK}")
    addresses = frozenset(str(_cidr(it)) for it in fields["addresses"].items("an address"))
    if len(addresses) > limits.MAX_MEMBERS:
        raise node.error(f"an address group can have {limits.MAX_MEMBERS} addresses")
    return dataclasses.replace(made, addresses=addresses)


def _cidr(node: Node) -> block_lists.Network:
    text = node.text()
    try:
        network = ipaddress.ip_network(text.replace("%", " "), strict=False)
    except ValueError:
        raise node.error(f"{text!r} is not an address or a CIDR") from None
    if (address := ipaddress.ip_interface(text).ip) != network.network_address:
        raise node.error(f"{text} has host bits. Write {network}, or {address} alone")
    return network


def _group(ref: str, node: Node, fields: _Fields) -> Group:
    rank = Rank(
        Action(fields["action"].choice(api.ACTIONS)) if "action" in fields else Action.ALLOW,
        fields["priority"].number(0, LOWEST_PRIORITY) if "priority" in fields else None,
        Mode(fields["mode"].choice(api.MODES)) if "mode" in fields else Mode.ENFORCE,
    )
    if rank.action != Action.ALLOW and rank.priority is None:
        raise fields["action"].error(f"a {rank.action} needs a priority")
    scope = fields["scope"].choice(api.SCOPES)
    if scope == "project" and "project" not in fields:
        raise fields["scope"].error("the scope 'project' needs the key project")
    exempt = fields["exempt_projects"].items("a project") if "exempt_projects" in fields else []
    if len(exempt) > api.MOST_EXEMPTIONS:
        raise node.error(f"a group can exempt {api.MOST_EXEMPTIONS} projects")
    return Group(
        ref,
        _name(fields["name"].text(), fields["name"]),
        scope,
        rank,
        frozenset(it.text() for it in exempt),
        "stateful" not in fields or fields["stateful"].flag(),
        _description(fields),
        project=fields["project"].text() if "project" in fields else "",
        line=node.line,
    )


def _require_order(groups: list[Group]) -> None:
    """A reader takes the first group that matches for the one that decides."""
    for earlier, later in itertools.pairwise(groups):
        if later.rank.place[:2] < earlier.rank.place[:2]:
            raise FileError(
                later.line,
                f"{later.name!r} is evaluated before {earlier.name!r}, so it must stand above it. "
                "The order is by priority, then deny, pass and allow, and groups without one last",
            )
    seen: dict[str, list[Group]] = {}
    for group in groups:
        for other in seen.setdefault(group.name, []):
            if group.project == other.project or not (group.project and other.project):
                cause = f"the group {group.name!r} is already on line {other.line}"
                raise FileError(group.line, cause)
        seen[group.name].append(group)


def _rules(listing: Node, policy: Policy) -> dict[Rule, RuleDetails]:
    rules: dict[Rule, RuleDetails] = {}
    for node in listing.items("a rule"):
        fields = node.fields(RULE_KEYS, ["direction"])
        for rule in _matches(node, fields, policy):
            if rule in rules:
                raise node.error(f"this rule is already on line {rules[rule].line}")
            rules[rule] = RuleDetails(_description(fields), node.line)
    if len(rules) > limits.MAX_RULES_PER_GROUP:
        limit = f"{limits.MAX_RULES_PER_GROUP} rules, and one for both IP versions counts twice"
        raise listing.error(f"a group can have {limit}")
    return rules


def _matches(node: Node, fields: _Fields, policy: Policy) -> Iterator[Rule]:
    """Yields a rule for each IP version."""
    if len(fields.keys() & {"cidr", "address_group", "group"}) > 1:
        raise node.error("a rule takes only one of cidr, address_group and group")
    protocol, versions = _protocol(fields), {4, 6}
    cidr = _cidr(fields["cidr"]) if "cidr" in fields else None
    versions &= {cidr.version} if cidr else versions
    versions &= {6} if protocol == ICMPV6 else versions
    if "ip_version" in fields:
        versions &= {int(fields["ip_version"].choice(("4", "6")))}
    if not versions:
        raise node.error("the rule's ip_version, protocol and cidr are not of one IP version")
    if "icmp_type" in fields and len(versions) > 1:
        raise node.error("icmp_type needs an ip_version, since the numbers differ between the two")
    direction, ends = fields["direction"].choice(list(Direction)), _ends(fields, protocol)
    peer = str(cidr or ""), _named_list(fields, policy), _named_group(fields, policy)
    for version in sorted(versions):
        yield Rule(direction, version, protocol, *ends, *peer).normalised()


def _protocol(fields: _Fields) -> int | None:
    if "protocol" not in fields:
        return None
    node = fields["protocol"]
    if node.text().isdecimal():
        return node.number(0, 255)
    return PROTOCOLS.get(node.choice(["any", *PROTOCOLS]))


def _ends(fields: _Fields, protocol: int | None) -> tuple[int | None, int | None]:
    if icmp := [fields[it] for it in ("icmp_type", "icmp_code") if it in fields]:
        if protocol not in (ICMP, ICMPV6) or "port" in fields or "icmp_type" not in fields:
            raise icmp[0].error("icmp_type needs the protocol icmp, and icmp_code needs icmp_type")
        return icmp[0].number(0, 255), icmp[1].number(0, 255) if icmp[1:] else None
    if "port" not in fields:
        return None, None
    node = fields["port"]
    if protocol not in _WITH_PORTS:
        raise node.error("port needs the protocol tcp, udp or sctp")
    parts = [it.strip() for it in node.text().split("-")]
    if len(parts) > 2 or not all(it.isdecimal() for it in parts):
        raise node.error(f"port is {node.text()!r}. Write one like 25, or a range like 8000-8100")
    low, high = (node.number(1, 65535, it) for it in (parts[0], parts[-1]))
    if low > high:
        raise node.error(f"the range {node.text()} runs backwards")
    return low, high


def _named_list(fields: _Fields, policy: Policy) -> str:
    if "address_group" not in fields:
        return ""
    node = fields["address_group"]
    if (ref := _list_ref(node.text())) not in policy.lists:
        raise node.error(f"{node.text()!r} is not among the file's address_groups")
    return ref


def _named_group(fields: _Fields, policy: Policy) -> str:
    if "group" not in fields:
        if "group_project" in fields:
            raise fields["group_project"].error("group_project needs the key group")
        return ""
    node = fields["group"]
    name, project = node.text(), fields["group_project"].text() if "group_project" in fields else ""
    found = [it for it in policy.groups.values() if it.name == name and project in ("", it.project)]
    if len(found) > 1:
        raise node.error(f"several groups have the name {name!r}. Add group_project")
    if found:
        return found[0].ref
    ref = f"other {(name, project)}"
    policy.others.setdefault(ref, OtherGroup(name, project, node.line))
    return ref
