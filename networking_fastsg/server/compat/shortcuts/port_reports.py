"""Takes an agent's report that an ordinary port is up from one query, not from loading it 4 times.

Neutron still sets the status, and l2population still makes its messages. A host that asks for its
tunnels gets each network's table once for a list of ports, where Neutron sends it for every port.
"""

import contextvars
import dataclasses
from typing import Any

import sqlalchemy as sa
from neutron.db import provisioning_blocks
from neutron.db.models.provisioning_block import ProvisioningBlock
from neutron.db.models.segment import NetworkSegment
from neutron.db.models_v2 import IPAllocation, Port
from neutron.plugins.ml2.models import PortBinding, PortBindingLevel
from neutron.plugins.ml2.rpc import RpcCallbacks
from neutron_lib import constants
from neutron_lib.api.definitions import portbindings
from neutron_lib.callbacks import resources
from neutron_lib.db import api as db_api
from neutron_lib.plugins import directory

from networking_fastsg.server.compat.shortcuts import Original

_NOT_BOUND = (portbindings.VIF_TYPE_UNBOUND, portbindings.VIF_TYPE_BINDING_FAILED)
_ports, _bindings, _levels, _segments, _addresses, _blocks = (
    it.__table__
    for it in (Port, PortBinding, PortBindingLevel, NetworkSegment, IPAllocation, ProvisioningBlock)
)
# This gives a row for each binding, level and address. The last is of the level nearest the port.
_PORT = (
    sa.select(
        *_ports.c["id", "network_id", "mac_address", "device_id", "device_owner", "status"],
        *_bindings.c["host", "vif_type"],
        _bindings.c.status.label("binding_status"),
        *_segments.c["network_type", "segmentation_id"],
        _addresses.c.ip_address,
        sa.exists().where(_blocks.c.standard_attr_id == _ports.c.standard_attr_id).label("blocked"),
    )
    .join_from(_ports, _bindings)
    .outerjoin(_levels, (_levels.c.port_id == _ports.c.id) & (_levels.c.host == _bindings.c.host))
    .outerjoin(_segments, _segments.c.id == _levels.c.segment_id)
    .outerjoin(_addresses, _addresses.c.port_id == _ports.c.id)
    .where(_ports.c.id == sa.bindparam("id"))
    .order_by(_levels.c.level, _addresses.c.ip_address)
)

# These segments have had their table sent for the list of ports that is being reported.
_refreshed: contextvars.ContextVar[set[tuple[Any, ...]]] = contextvars.ContextVar("fastsg_segments")


@dataclasses.dataclass(frozen=True)
class _Reported:
    """Has what l2population reads from ML2's context of a port."""

    plugin_context: Any
    host: str
    current: dict[str, Any]
    bottom_bound_segment: dict[str, Any]
    is_settled: bool


@db_api.retry_if_session_inactive()
def _look_up(context: Any, device: object, host: object) -> _Reported | None:
    """Returns None unless the port is bound to this host alone, and is not one of Neutron's own."""
    if not (isinstance(device, str) and context.is_admin):
        return None
    with db_api.CONTEXT_READER.using(context) as session:
        found = session.execute(_PORT, {"id": device}).all()
    if {(it.id, it.host, it.binding_status) for it in found} != {(device, host, constants.ACTIVE)}:
        return None
    port = found[-1]
    if port.vif_type in _NOT_BOUND or port.network_type is None:
        return None
    if port.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX):
        return None
    addresses = dict.fromkeys(it.ip_address for it in found if it.ip_address)
    return _Reported(
        context,
        port.host,
        {**port._mapping, "fixed_ips": [{"ip_address": it} for it in addresses]},
        {"network_type": port.network_type, "segmentation_id": port.segmentation_id},
        is_settled=port.status == constants.PORT_STATUS_ACTIVE and not port.blocked,
    )


def _report_list(original: Original, *args: Any, **kwargs: Any) -> Any:
    token = _refreshed.set(set())
    try:
        return original(*args, **kwargs)
    finally:
        _refreshed.reset(token)


def _report_up(original: Original, callbacks: Any, rpc_context: Any, **report: Any) -> Any:
    device, host = report.get("device"), report.get("host")
    port = before = _look_up(rpc_context, device, host)
    if before is None:
        return original(callbacks, rpc_context, **report)
    asks_for_table = bool(report.get("refresh_tunnels") or report.get("agent_restarted"))
    l2population = directory.get_plugin().mechanism_manager.mech_drivers.get("l2population")
    if not before.is_settled:
        entity = provisioning_blocks.L2_AGENT_ENTITY
        provisioning_blocks.provisioning_complete(rpc_context, device, resources.PORT, entity)
        port = l2population and _look_up(rpc_context, device, host)
    if not l2population:
        return None
    if not port:
        # The port has moved or gone meanwhile.
        status = constants.PORT_STATUS_ACTIVE
        return callbacks.notify_l2pop_port_wiring(device, rpc_context, status, host, asks_for_table)
    sent = _refreshed.get(set())
    segment = port.current["network_id"], *port.bottom_bound_segment.values()
    needs_table = asks_for_table and segment not in sent
    # When a port turns ACTIVE, l2population announces it by itself.
    has_turned = port.is_settled and before.current["status"] != constants.PORT_STATUS_ACTIVE
    if needs_table or not has_turned:
        l2population.obj.update_port_up(port, needs_table)
    if needs_table:
        sent.add(segment)
    return None


REPLACED = [
    (RpcCallbacks, "update_device_list", _report_list),
    (RpcCallbacks, "update_device_up", _report_up),
]
