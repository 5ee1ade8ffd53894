"""A port as the agent describes it, and what the host has made of it."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator

from networking_fastsg.model.packet import PortAddresses
from networking_fastsg.model.scopes import Target
from networking_fastsg.pipeline.flows import connections, group_lookup, unfiltered_ports
from networking_fastsg.pipeline.gate import egress, entry, extensions, ingress
from networking_fastsg.pipeline.gate.forwarding import shared_macs, unicast
from networking_fastsg.pipeline.gate.placement import BridgeSettings, Placement
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ordering.lookups import Lookups
from networking_fastsg.pipeline.ports import states
from networking_fastsg.pipeline.ports.states import State


@dataclasses.dataclass(frozen=True)
class Port:
    id: str
    project_id: str
    place: Placement
    addresses: PortAddresses
    # This is None for a port that is not filtered.
    groups: frozenset[str] | None
    migrating_in: bool = False
    network_id: str = ""
    # True if the port has a `network:` device owner.
    trusted: bool = False
    settings: BridgeSettings = dataclasses.field(default_factory=BridgeSettings)
    device_id: str = ""

    @property
    def target(self) -> Target:
        return Target(self.project_id, self.id, self.trusted, self.device_id)

    @property
    def ofport(self) -> int:
        return self.place.ofport

    @property
    def vlan(self) -> int:
        return self.place.vlan

    @property
    def is_filtered(self) -> bool:
        return self.groups is not None

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        """Returns the port's base flows, which depend on no group."""
        return tuple(self._base_flows(is_ranked=False))

    @functools.cached_property
    def ranked_flows(self) -> tuple[Flow, ...]:
        """Returns the port's base flows for the time when ranked groups apply to it."""
        return tuple(self._base_flows(is_ranked=True))

    @property
    def stock_keys(self) -> list[bytes]:
        """The stock driver has flows with these keys for such a port."""
        macs = self.addresses.macs if self.is_filtered else ()
        to_port = (unicast.mac_flow(self.place, mac).key for mac in macs)
        return [entry.port_flow(self.place, None).key, *to_port]

    @functools.cached_property
    def owner_flow(self) -> Flow:
        content = repr((sorted(self.flows), self.groups and sorted(self.groups))).encode()
        fingerprint = int.from_bytes(hashlib.blake2b(content, digest_size=4).digest())
        return group_lookup.owner_flow(self.id, self.ofport, self.vlan, fingerprint)

    def _base_flows(self, is_ranked: bool) -> Iterator[Flow]:
        place, settings, own_mac = self.place, self.settings, self.addresses.mac
        ranked_network = self.network_id if is_ranked else None
        yield entry.port_flow(place, ranked_network)
        yield ingress.port_flow(place, self.is_filtered, ranked_network)
        yield from entry.uplink_flows(place, settings, learns=not self.is_filtered)
        yield from extensions.port_flows(place, own_mac, settings, ranked_network)
        if self.is_filtered:
            yield from egress.filtered_flows(place, self.addresses)
            yield from unicast.sender_flows(place, own_mac, settings)
            yield from (shared_macs.holder_flow(place, mac) for mac in self.addresses.macs[1:])
        else:
            yield from self._unfiltered_base_flows(is_ranked)
        if self.is_filtered or is_ranked:
            yield from connections.port_flows(self.id, self.ofport)
            for mac in self.addresses.macs:
                yield unicast.mac_flow(place, mac, may_be_shared=mac != own_mac)
                yield from entry.takeover_mac_flows(place, mac, settings)

    def _unfiltered_base_flows(self, is_ranked: bool) -> Iterator[Flow]:
        place, own_mac = self.place, self.addresses.mac
        learn = unicast.learn_at_port(place)
        yield egress.unfiltered_flow(place, is_ranked, learn)
        yield from unicast.unfiltered_flows(place, own_mac)
        # Only a frame that has passed the ranked groups may draw a MAC's traffic to the port.
        yield from unicast.sender_flows(place, own_mac, self.settings, learn if is_ranked else b"")
        if is_ranked:
            yield unfiltered_ports.admitted_flow(self.ofport)


@dataclasses.dataclass
class Wiring:
    port: Port
    state: State
    # This is when the port entered that state.
    since: float
    # `wanted` has the groups that apply to the port, and `in_force` those that its flows look up.
    wanted: Lookups = dataclasses.field(default_factory=Lookups)
    in_force: Lookups = dataclasses.field(default_factory=Lookups)
    # The port has left these groups, and keeps them during a handover.
    old_groups: frozenset[str] = frozenset()
    is_misordered: bool = False
    # This is False while the host's view lacks the port. It then keeps the scopes that it had.
    knows_scopes: bool = False
    # These are the plain groups that apply to the port by their scope.
    scoped: frozenset[str] = frozenset()
    # The port becomes this one, which has no port security, once its denies are complete.
    unfiltered: Port | None = None
    # True if the port passes nothing, because it is new and may have a deny that the switch lacks.
    closed: bool = False
    # The port has claimed these among the desired flows.
    base_flows: tuple[Flow, ...] = ()
    dispatch: tuple[Flow, ...] = ()

    @property
    def groups(self) -> frozenset[str]:
        """Returns the port's own groups, and the plain ones that apply to it by their scope."""
        return self.wanted.plain

    @property
    def ranked(self) -> tuple[str, ...]:
        return tuple(group_id for group_id, _ in self.wanted.steps)

    @property
    def has_steps(self) -> bool:
        """True if the port's packets go by way of the tables of the ranked groups."""
        return bool(self.wanted.steps or self.in_force.steps or self.closed)

    @property
    def owner_flow(self) -> Flow:
        """In a handover this flow has no fingerprint, so the next run takes the port as changed."""
        if self.old_groups:
            return group_lookup.owner_flow(self.port.id, self.port.ofport, self.port.vlan)
        return self.port.owner_flow

    @property
    def admitted(self) -> bool:
        return self.state in states.ADMITTED
