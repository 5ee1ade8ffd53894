"""Where a port is on the integration bridge, and how the agent has set that bridge up."""

from typing import NamedTuple

from networking_fastsg.model.addresses import Prefix


class Placement(NamedTuple):
    ofport: int
    # The local VLAN of its network.
    vlan: int
    # The ofport of the patch port that leads to the rest of its network; 0 if there is none.
    uplink: int = 0
    # The VLAN on the physical network: 0 on a flat one, and None on any other kind.
    physical_vlan: int | None = None


class BridgeSettings(NamedTuple):
    permitted_ethertypes: tuple[int, ...] = ()
    explicitly_egress_direct: bool = False
    has_dvr: bool = False
    # The addresses and ports at which the dns_forwarder extension answers.
    dns_servers: tuple[tuple[Prefix, int], ...] = ()
    # The ofport of the patch port to the bridge of the metadata_path extension; 0 without it.
    metadata_uplink: int = 0
