"""Says where a port is on the integration bridge, and how the agent has set that bridge up."""

from typing import NamedTuple

from networking_fastsg.model.addresses import Prefix


class Placement(NamedTuple):
    ofport: int
    # This is the local VLAN of the port's network.
    vlan: int
    # This is the ofport of the patch port that leads to the rest of the network, or 0 if there is
    # none.
    uplink: int = 0
    # This is the VLAN on the physical network. It is 0 on a flat one, and None on any other kind.
    physical_vlan: int | None = None


class BridgeSettings(NamedTuple):
    permitted_ethertypes: tuple[int, ...] = ()
    explicitly_egress_direct: bool = False
    has_dvr: bool = False
    # The dns_forwarder extension answers at these addresses and ports.
    dns_servers: tuple[tuple[Prefix, int], ...] = ()
    # This is the ofport of the patch port to the metadata_path extension's bridge, or 0 without
    # one.
    metadata_uplink: int = 0
