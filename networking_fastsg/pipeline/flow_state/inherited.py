"""Keeps what an earlier run of the agent, or the stock driver, left in the switch.

Our old flows are claimed on behalf of their port, group or set, and so stay untouched until that
owner's present state replaces them.
"""

import collections
from collections.abc import Collection, Iterable, Mapping, Set

from networking_fastsg.model.ids import as_128_bits
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flow_state import read_back
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.flood_lists import FloodLists
from networking_fastsg.pipeline.flow_state.read_back import Remote, group_register, matched_ofport
from networking_fastsg.pipeline.flows import connections, group_lookup, tables, unfiltered_ports
from networking_fastsg.pipeline.flows.registers import NETWORK_REG
from networking_fastsg.pipeline.flows.tables import OWNER_TABLE, TABLES
from networking_fastsg.pipeline.gate import entry
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ordering.holds import Reach
from networking_fastsg.pipeline.ordering.lookups import Lookups

# An owner is an ofport, a group, or nobody in particular.
_Owner = int | str | None


class InheritedFlows:
    def __init__(self, desired: DesiredFlows, flood_lists: FloodLists) -> None:
        self._desired = desired
        self._flood_lists = flood_lists
        self._flows: dict[_Owner, list[Flow]] = {}
        # These are the rule and member flows, by `group_lookup.grant_owner`. Flow sets take them
        # over.
        self._grants: dict[bytes, dict[bytes, bytes]] = {}
        self._owner_flows: dict[int, bytes] = {}
        self.filtered_ofports: set[int] = set()
        self.stock_keys: Collection[bytes] = ()

    @property
    def has_ports(self) -> bool:
        return bool(self._owner_flows)

    @property
    def is_used_up(self) -> bool:
        return not (self._flows or self._grants)

    def take(self, found: Mapping[bytes, bytes]) -> None:
        new = {
            key: instructions
            for key, instructions in found.items()
            if key not in self._desired.flows and _is_worth_keeping(key)
        }
        self._desired.claim(map(Flow._make, new.items()))
        flows = self._sort_out_grants(new)
        self._owner_flows = {
            ofport: key
            for key, _ in flows
            if of.table_of(key) == OWNER_TABLE and (ofport := matched_ofport(key))
        }
        by_owner = collections.defaultdict(list)
        for flow in flows:
            owner = read_back.owner_of(flow)
            unknown_port = isinstance(owner, int) and owner not in self._owner_flows
            by_owner[None if unknown_port else owner].append(flow)
        self._flows = dict(by_owner)
        for ofport, key in self._owner_flows.items():
            vlan = int.from_bytes(of.exact_values(key)[NETWORK_REG.header])
            is_filtered = _is_filtered(ofport, found)
            self._flood_lists.add(ofport, vlan, is_filtered)
            if is_filtered:
                self.filtered_ofports.add(ofport)

    def take_grants(self, owners: Iterable[bytes] | None = None) -> dict[bytes, bytes]:
        """Hands over these owners' rule or member flows, or all that are left, with the claim on
        them.
        """
        handed: dict[bytes, bytes] = {}
        for owner in list(self._grants) if owners is None else owners:
            handed |= self._grants.pop(owner, {})
        return handed

    def had_port(self, owner: Flow) -> bool:
        """True if an earlier run wired this port, on the same ofport and VLAN."""
        return self._owner_flows.get(matched_ofport(owner.key)) == owner.key

    def had_port_unchanged(self, owner: Flow) -> bool:
        return owner in self._flows.get(matched_ofport(owner.key), ())

    @property
    def ofports(self) -> Set[int]:
        return self._owner_flows.keys()

    def lookups(self, ofport: int) -> Lookups:
        """Returns what a port's old flows look up."""
        out, back = (read_back.port(self._desired.flows.get, ofport, way) for way in Direction)
        if ofport not in self._owner_flows or out.is_closed:
            return Lookups()
        steps = max(out.lookups.steps, back.lookups.steps, key=len)
        return Lookups(steps, out.lookups.plain | back.lookups.plain)

    def reaches(self) -> dict[str | Remote, Reach]:
        """Returns the reach of the groups and sets that old flows use.

        Their projects are unknown.
        """
        found = read_back.reaches(self._desired.flows.get, self._owner_flows)
        return {it: reach._replace(users=frozenset()) for it, reach in found.items()}

    def is_filtered_by_stock(self, keys: Iterable[bytes]) -> bool:
        return all(key in self.stock_keys for key in keys)

    def ofports_of(self, port_id: str) -> list[int]:
        value = as_128_bits(port_id)
        return [ofport for ofport, key in self._owner_flows.items() if group_register(key) == value]

    def keep_ports(self, port_ids_by_ofport: Mapping[int, str]) -> None:
        """Drops the flows of every port that has left, or whose ofport has a new owner."""
        for ofport, key in list(self._owner_flows.items()):
            port_id = port_ids_by_ofport.get(ofport)
            if port_id is None or group_register(key) != as_128_bits(port_id):
                self.release_port(ofport)

    def release_port(self, ofport: int) -> None:
        if self._owner_flows.pop(ofport, None):
            self._flood_lists.remove(ofport)
            self.filtered_ofports.discard(ofport)
        self._release(ofport)

    def ranked_flows(self, port_id: str) -> list[Flow]:
        """Returns the old flows that name the port's ranked groups."""
        ranked = {it.ranked for it in TABLES.values()}
        flows = (it for ofport in self.ofports_of(port_id) for it in self._flows.get(ofport, ()))
        return [flow for flow in flows if of.table_of(flow.key) in ranked]

    def is_stateless(self, group_id: str) -> bool:
        flows = self.flows_of(group_id)
        return bool(flows) and group_lookup.stateless_mark(group_id) in flows

    def flows_of(self, group_id: str) -> list[Flow]:
        """Returns the old flows that switch a group on."""
        return self._flows.get(group_id, [])

    def keep_group(self, group_id: str, flows: list[Flow]) -> None:
        """Takes over the claim on the flows that switch a group on."""
        self._flows[group_id] = flows

    def release_group(self, group_id: str) -> None:
        """Releases only the flows that switch the group on."""
        self._release(group_id)

    def release_ports_and_groups(self) -> None:
        for owner in list(self._flows):
            self._release(owner)

    def _release(self, owner: _Owner) -> None:
        self._desired.release(self._flows.pop(owner, ()))

    def _sort_out_grants(self, found: Mapping[bytes, bytes]) -> list[Flow]:
        """Keeps the rule and member flows apart, and returns the others."""
        grants: dict[bytes, dict[bytes, bytes]] = collections.defaultdict(dict)
        others = []
        for key, instructions in found.items():
            if owner := group_lookup.grant_owner(key):
                grants[owner][key] = instructions
            else:
                others.append(Flow(key, instructions))
        self._grants = dict(grants)
        return others


def _is_filtered(ofport: int, found: Mapping[bytes, bytes]) -> bool:
    """Goes by flows that the previous release writes too."""
    is_tracked = next(connections.port_flows("", ofport)).key in found
    return is_tracked and unfiltered_ports.admitted_flow(ofport).key not in found


def _is_worth_keeping(key: bytes) -> bool:
    """The lists of ports are made afresh, and the flow that held the switch closed is done."""
    return of.table_of(key) not in (tables.FLOOD, tables.BUCKET) and key != entry.HOLD_FLOW.key
