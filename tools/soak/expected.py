"""What Neutron's tables call for, worked out afresh.

It shares with the product only how one entry or one flow is spelled. The queries, and which flows
a host needs, are its own, and it reads nothing that the publisher or an agent keeps.
"""

import collections
import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from neutron_lib import constants

from networking_fastsg.model import previous_release, scopes
from networking_fastsg.model.addresses import Member, link_local_entry, member_entry, parse_mac
from networking_fastsg.model.ids import folded
from networking_fastsg.model.packet import PortAddresses
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import Direction, Rule, provider_entry, rule_entry
from networking_fastsg.model.sets import SetKind, id_of
from networking_fastsg.pipeline.flows import connections, group_lookup, priorities
from networking_fastsg.pipeline.flows.tables import By
from networking_fastsg.pipeline.gate.forwarding import flooding
from networking_fastsg.pipeline.gate.placement import Placement
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ports.port import Port
from networking_fastsg.sandbox.backends.database import Row
from tools.soak.observed import Attachment


def _rows(cursor: Any, table: str, **owners: str) -> list[Row]:
    """`owners` has the table that a column refers to. The column may hold any spelling that the
    database takes as equal, so it is read as the id that the owner's own row has.
    """
    ids = "".join(
        f", (SELECT id FROM {owner} WHERE id = t.{column}) AS own_{column}"
        for column, owner in owners.items()
    )
    cursor.execute(f"SELECT t.*{ids} FROM {table} t")
    return [row | {column: row[f"own_{column}"] for column in owners} for row in cursor.fetchall()]


def lines_by(cursor: Any, key: str, line: str, source: str) -> dict[str, list[str]]:
    """Fetches one row for each key, exactly as it is spelled. PyMySQL is slow at many rows."""
    cursor.execute("SET SESSION group_concat_max_len = 1 << 30")
    cursor.execute(
        f"SELECT MIN({key}) AS name, GROUP_CONCAT({line} SEPARATOR '\n') AS text"
        f" FROM {source} GROUP BY BINARY {key}"
    )
    return {row["name"]: row["text"].split("\n") for row in cursor.fetchall()}


class NeutronTables:
    """One snapshot of a cloud with VXLAN networks, filtered ports and stateful groups, of which
    only ranked ones have a scope. It has no DHCP agent, so no port is a DHCP server, whatever it is
    called, and the set of a network is empty.
    """

    def __init__(self, cursor: Any) -> None:
        def by_port(table: str, **owners: str) -> dict[str, list[Row]]:
            grouped = collections.defaultdict(list)
            for row in _rows(cursor, table, port_id="ports", **owners):
                grouped[row["port_id"]].append(row)
            return grouped

        self.ports = {port["id"]: port for port in _rows(cursor, "ports", network_id="networks")}
        segments = _rows(cursor, "networksegments", network_id="networks")
        self._segments = {segment["network_id"]: segment for segment in segments}
        self._fixed_ips = by_port("ipallocations")
        self._pairs = by_port("allowedaddresspairs")
        self._hosts = by_port("ml2_port_bindings")
        self._groups = by_port("securitygroupportbindings", security_group_id="securitygroups")
        self.sets: dict[str, set[str]] = collections.defaultdict(set)
        for rule in _rows(
            cursor,
            "securitygrouprules",
            security_group_id="securitygroups",
            remote_group_id="securitygroups",
            remote_address_group_id="address_groups",
        ):
            self.sets[SetKind.RULES.of(rule["security_group_id"])].add(_rule_entry(rule))
        addresses = "address_groups g JOIN address_associations a ON a.address_group_id = g.id"
        for owner, cidrs in lines_by(cursor, "g.id", "a.address", addresses).items():
            self.sets[SetKind.ADDRESSES.of(owner)] = {member_entry(owner, cidr) for cidr in cidrs}
        for port_id in self.ports:
            for group_id in self.groups_of(port_id):
                self.sets[SetKind.MEMBERS.of(group_id)].update(
                    member_entry(port_id, row["ip_address"], row.get("mac_address"))
                    for row in self._fixed_ips[port_id] + self._pairs[port_id]
                )
        self._read_ranks(cursor)
        for port_id, port in self.ports.items():
            macs = [parse_mac(row["mac_address"]) for row in (port, *self._pairs[port_id])]
            for group_id in self.groups_of(port_id):
                if provider_entry(group_id) in self.sets.get(SetKind.RULES.of(group_id), ()):
                    entries = (link_local_entry(port_id, mac) for mac in macs)
                    self.sets[SetKind.MEMBERS.of(group_id)].update(entries)

    def _read_ranks(self, cursor: Any) -> None:
        owners = {row["id"]: row["project_id"] for row in _rows(cursor, "securitygroups")}
        listed = _rows(cursor, "fastsg_scoped_ports")
        self.ranks: dict[str, Rank] = {}
        self._ranked: dict[str, set[str]] = collections.defaultdict(set)
        for row in _rows(cursor, "fastsg_security_groups"):
            group_id, scope = row["security_group_id"], row["ranked_scope"]
            if row["provider_class"] == "provider":
                self.sets[SetKind.RULES.of(group_id)].add(provider_entry(group_id))
            if row["provider_priority"] is None:
                continue
            action, mode = Action(row["provider_action"]), Mode(row["provider_mode"])
            self.ranks[group_id] = Rank(action, row["provider_priority"], mode)
            entries, ports = [scopes.rank_entry(group_id, self.ranks[group_id])], []
            if scope == "cloud":
                entries.append(scopes.cloud_entry(group_id))
                ports = list(self.ports)
            elif scope == "project":
                owner = owners[group_id]
                entries.append(scopes.project_entry(group_id, owner))
                ports = [id for id, it in self.ports.items() if folded(it["project_id"]) == owner]
            elif scope == "ports":
                ports = [it["port_id"] for it in listed if it["security_group_id"] == group_id]
                entries += [scopes.port_entry(group_id, port_id) for port_id in ports]
            self.sets[previous_release.RANKS].update(entries)
            for port_id in ports:
                self._ranked[port_id].add(group_id)

    def ranked_of(self, port_id: str) -> list[str]:
        return sorted(self._ranked[port_id], key=lambda it: (self.ranks[it].place, it))

    def groups_of(self, port_id: str) -> list[str]:
        return sorted(row["security_group_id"] for row in self._groups[port_id])

    def ports_on(self, host: str) -> set[str]:
        """Neutron fails a binding while it takes the host's agent for dead."""
        return {
            id
            for id, rows in self._hosts.items()
            if any(r["host"] == host and r["vif_type"] != "binding_failed" for r in rows)
        }

    def port_flows(self, attachment: Attachment, uplinks: Mapping[str, int]) -> Iterator[Flow]:
        """`uplinks` has the ofport of the patch port for each type of network."""
        port_id, ofport, vlan = attachment
        port = self.ports[port_id]
        uplink = uplinks[self._segments[port["network_id"]]["network_type"]]
        addresses = PortAddresses.of(
            {
                "mac_address": port["mac_address"],
                "fixed_ips": [row["ip_address"] for row in self._fixed_ips[port_id]],
                "allowed_address_pairs": self._pairs[port_id],
            }
        )
        groups, place = self.groups_of(port_id), Placement(ofport, vlan, uplink)
        wired = Port(port_id, "", place, addresses, frozenset(groups), False, port["network_id"])
        ranked = [(it, self.ranks[it]) for it in self.ranked_of(port_id)]
        yield from _base_flows(wired, bool(ranked))
        yield from flooding.copy_flows(ofport, is_filtered=True)
        for direction in Direction:
            yield from connections.dispatch(direction, ofport, groups)
            if ranked:
                yield priorities.port_flow(direction, ofport, ranked)

    def group_flows(self, group_ids: Collection[str]) -> Iterator[Flow]:
        for group_id in group_ids:
            rules = list(self._enforceable_rules(group_id))
            if group_id in self.ranks:
                yield priorities.count_flow(group_id, self.ranks[group_id])
            for rule in rules:
                yield from group_lookup.rule_flows(group_id, rule)
            for direction in Direction:
                remotes = {r.remote for r in rules if r.remote and r.direction is direction}
                for by in By:
                    yield group_lookup.group_flow(
                        direction, group_id, sorted(remotes, key=id_of), by
                    )
                for name in remotes:
                    yield from _member_flows(direction, name, frozenset(self.sets[name]))

    def _enforceable_rules(self, group_id: str) -> Iterator[Rule]:
        for entry in self.sets[SetKind.RULES.of(group_id)]:
            with contextlib.suppress(ValueError):
                yield Rule.parse(entry)


@functools.lru_cache(maxsize=64)
def _member_flows(direction: Direction, name: str, entries: frozenset[str]) -> list[Flow]:
    """The result is cached for the sake of huge sets, which every comparison needs."""
    return [group_lookup.member_flow(direction, name, Member.parse(entry)) for entry in entries]


@functools.lru_cache(maxsize=4096)
def _base_flows(port: Port, is_ranked: bool) -> tuple[Flow, ...]:
    """A comparison is repeated until all is right, and would take a core from those it judges."""
    return *(port.ranked_flows if is_ranked else port.flows), port.owner_flow


def _rule_entry(rule: Row) -> str:
    remote = None
    if rule["remote_group_id"]:
        remote = SetKind.MEMBERS.of(rule["remote_group_id"])
    elif rule["remote_address_group_id"]:
        remote = SetKind.ADDRESSES.of(rule["remote_address_group_id"])
    return rule_entry(
        rule["id"],
        rule["direction"],
        rule["ethertype"],
        constants.IP_PROTOCOL_MAP.get(rule["protocol"], rule["protocol"]),
        rule["port_range_min"],
        rule["port_range_max"],
        rule["remote_ip_prefix"],
        remote,
    )
