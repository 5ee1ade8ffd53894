"""Keeps a VM's port from becoming a DHCP server, with which no deny stops DHCP.

A server is a port that is bound to the host of one of the network's DHCP agents, with that agent's
device id. Only an admin or Nova binds a port, and Nova gives it a device owner of its own. So a
member who has a VM on such a host would have to change a port that is bound already.
"""

from typing import Any

from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.constants import DEVICE_OWNER_DHCP

from networking_fastsg.server.api import errors


def register() -> None:
    registry.subscribe(_check_port, resources.PORT, events.PRECOMMIT_UPDATE)


def _check_port(resource: str, event: str, trigger: object, payload: Any) -> None:
    before, after = payload.states[0], payload.desired_state
    if payload.context.is_admin or not before.get(portbindings.HOST_ID):
        return
    # Any device id would do for a DHCP server, since an agent takes over a port that is reserved.
    is_changed = any(before[it] != after[it] for it in ("device_owner", "device_id"))
    # The database takes the owner for the same if blanks follow.
    if is_changed and after["device_owner"].startswith(DEVICE_OWNER_DHCP):
        raise errors.ProviderGroupProtected(
            action=f"make a bound port a {DEVICE_OWNER_DHCP} port, or change the device id of one",
            reason="denies could take it for the network's DHCP server",
            needed="an admin",
        )
