"""Reads what we need from the agent's object for the integration bridge."""

from typing import Any, NamedTuple

from neutron_lib.plugins.ml2 import ovs_constants
from os_ken.app.ofctl import api as ofctl_api

from networking_fastsg.agent.switch.connection import SwitchError

# This is a port as Neutron's firewall drivers take it.
Device = dict[str, Any]


class Binding(NamedTuple):
    """Says where the agent has put a port, or is about to."""

    ofport: int
    mac: str
    vlan: int
    network_type: str | None
    segmentation_id: int | None
    physical_network: str | None


def reserve_cookie(bridge: Any, cookie: int) -> None:
    """Keeps the agent's sweep away from our flows. A clone shares the reserved cookies."""
    bridge.clone().set_agent_uuid_stamp(cookie)


def datapath(bridge: Any) -> Any:
    """Returns the present connection.

    The bridge's own lookup would spin for minutes without one.
    """
    try:
        found = ofctl_api.get_datapath(bridge._app, int(bridge.get_datapath_id(), 16))
    except Exception as error:
        raise SwitchError(f"cannot find the switch: {error}") from error
    if found is None:
        raise SwitchError("the switch is not connected")
    return found


def port_ids_by_ofport(bridge: Any) -> dict[int, str]:
    return {ofport: port_id for port_id, ofport in bridge.get_vif_port_to_ofport_map().items()}


def has_ofport(vif: Any) -> bool:
    return isinstance(vif.ofport, int) and vif.ofport > 0


def binding(bridge: Any, port_id: str) -> Binding | None:
    """Reads afresh where the agent has put a port. Returns None unless the port is on a network."""
    vif = bridge.get_vif_port_by_id(port_id)
    if vif is None or not has_ofport(vif):
        return None
    rows = bridge.get_ports_attributes(
        "Port", columns=["tag", "other_config"], ports=[vif.port_name], if_exists=True
    )
    if not rows or rows[0]["tag"] == ovs_constants.DEAD_VLAN_TAG:
        return None
    config = rows[0]["other_config"]
    if "tag" not in config:
        return None
    segment = config.get("segmentation_id", "")
    return Binding(
        vif.ofport,
        vif.vif_mac,
        int(config["tag"]),
        config.get("network_type"),
        int(segment) if segment.isdecimal() else None,
        config.get("physical_network"),
    )
