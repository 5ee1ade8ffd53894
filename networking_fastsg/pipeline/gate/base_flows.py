"""The gate's flows that belong to no port."""

from collections.abc import Iterator

from networking_fastsg.pipeline.gate import classes, dhcp_nd, egress, entry, extensions, ingress
from networking_fastsg.pipeline.gate.forwarding import flooding, unicast
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.pipeline.gate.quarantine import sealing
from networking_fastsg.pipeline.openflow import Flow


def flows(settings: BridgeSettings, is_closed: bool) -> Iterator[Flow]:
    for module in (egress, ingress, dhcp_nd, sealing, unicast, flooding):
        yield from module.static_flows()
    for module in (classes, entry, extensions):
        yield from module.static_flows(settings)
    if is_closed:
        yield from entry.closed_flows()
        yield from extensions.closed_flows(settings)
    else:
        yield from entry.takeover_flows()
