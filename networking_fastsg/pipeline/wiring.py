"""A port as the agent describes it, and what the host has made of it."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable

from networking_fastsg.pipeline import connections, layout, open_ports, screen, shared_macs, states
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.states import State


@dataclasses.dataclass(frozen=True)
class Port:
    id: str
    project_id: str
    ofport: int
    vlan: int
    plumbing: tuple[Flow, ...]
    # None for a port that is not filtered.
    groups: frozenset[str] | None
    migrating_in: bool = False
    # Those of its address pairs that are not its own.
    pair_macs: frozenset[bytes] = frozenset()
    network_id: str = ""
    # It has a `network:` device owner.
    trusted: bool = False
    # For a port that is not filtered, the plumbing that it would have if it were.
    as_filtered: tuple[Flow, ...] = ()

    @functools.cached_property
    def flows(self) -> tuple[Flow, ...]:
        """Neutron's plumbing, joined to our tables."""
        return self.plumbing if self.groups is None else self._joined(self.plumbing)

    @functools.cached_property
    def ranked_flows(self) -> tuple[Flow, ...]:
        """The same while ranked groups apply to it."""
        flows = self.flows
        if self.groups is None:
            flows = self._joined(open_ports.plumbing(self.ofport, self.as_filtered))
        return (*flows, *screen.port_flows(self.ofport, self.network_id, flows))

    def _joined(self, plumbing: Iterable[Flow]) -> tuple[Flow, ...]:
        flows = connections.port_flows(self.id, self.ofport, plumbing)
        for mac in sorted(self.pair_macs):
            flows = shared_macs.following(mac, self.ofport, self.vlan, flows)
        return tuple(flows)

    @functools.cached_property
    def owner_flow(self) -> Flow:
        content = repr((self.plumbing, self.groups and sorted(self.groups))).encode()
        fingerprint = int.from_bytes(hashlib.blake2b(content, digest_size=4).digest())
        return layout.owner_flow(self.id, self.ofport, self.vlan, fingerprint)


@dataclasses.dataclass
class Wiring:
    port: Port
    state: State
    # When it entered that state.
    since: float
    # Its own groups and those that apply to it by their scope; and those kept in a handover.
    groups: frozenset[str] = frozenset()
    old_groups: frozenset[str] = frozenset()
    # The ranked groups that apply to it, in order; and those of them that its flows name.
    ranked: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    # It passes nothing, since it is new and may have a deny that is not in the switch.
    closed: bool = False
    # What it has claimed in the ledger.
    plumbing: tuple[Flow, ...] = ()
    dispatch: tuple[Flow, ...] = ()

    @property
    def owner_flow(self) -> Flow:
        """In a handover it has no fingerprint, so the next run takes the port as changed."""
        if self.old_groups:
            return layout.owner_flow(self.port.id, self.port.ofport, self.port.vlan)
        return self.port.owner_flow

    @property
    def admitted(self) -> bool:
        return self.state in states.ADMITTED
