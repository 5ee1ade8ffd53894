"""While an agent's list of ports goes up or down, reads those ports in batches, not one by one.

ML2 still changes each status in a transaction of its own, and tells its drivers and callbacks.
"""

import contextvars
import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import sqlalchemy as sa
from neutron.api.rpc.callbacks import events as rpc_events
from neutron.db import segments_db
from neutron.objects.ports import Port, PortBindingLevel
from neutron.plugins.ml2 import db as ml2_db
from neutron.plugins.ml2 import driver_context, ovo_rpc
from neutron.plugins.ml2.rpc import RpcCallbacks
from neutron_lib import context as contexts
from neutron_lib.db import api as db_api
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_log import log as logging

from networking_fastsg.server.compat import pushes
from networking_fastsg.server.compat.shortcuts import Original

LOG = logging.getLogger(__name__)

_BATCH = 25
_standard = StandardAttribute.__table__
_REVISION = sa.select(_standard.c.revision_number).filter_by(id=sa.bindparam("id"))


@dataclasses.dataclass
class _Report:
    context: Any
    unread: list[str]
    rows: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Changed ports that the agents have yet to be sent, each with Neutron's way to send it alone.
    untold: dict[str, Callable[[], None]] = dataclasses.field(default_factory=dict)
    sender: Any = None


_current: contextvars.ContextVar[_Report | None] = contextvars.ContextVar(
    "fastsg_report", default=None
)


def _report_list(original: Original, callbacks: Any, rpc_context: Any, **report: Any) -> Any:
    devices = [*(report.get("devices_up") or ()), *(report.get("devices_down") or ())]
    current = _Report(rpc_context, [it for it in devices if isinstance(it, str)])
    token = _current.set(current)
    try:
        return original(callbacks, rpc_context, **report)
    finally:
        _current.reset(token)
        _tell_agents(current)


def _row(context: Any, port_id: str) -> Any:
    """None unless the port is in the report, and has not changed since its batch was read."""
    report = _current.get()
    # Whoever has a transaction open expects a row that belongs to it.
    if not report or db_api.is_session_active(context.session):
        return None
    if port_id in report.unread:
        waiting = report.unread[report.unread.index(port_id) :]
        batch, report.unread = waiting[:_BATCH], waiting[_BATCH:]
        report.rows = {}
        report.rows = ml2_db.get_port_db_objects(context, batch)
        return report.rows[port_id]
    if (row := report.rows.get(port_id)) is None:
        return None
    with db_api.CONTEXT_READER.using(context) as session:
        revision = session.scalar(_REVISION, {"id": row.standard_attr_id})
    return row if revision == row.revision_number else None


def _look_at(original: Original, context: Any, port_id: str) -> Any:
    return _row(context, port_id) or original(context, port_id)


def _take(original: Original, context: Any, port_ids: Collection[str]) -> Any:
    """ML2 changes the row that it gets here, so nobody gets that row again."""
    report = _current.get()
    if report and len(port_ids) == 1 and (row := _row(context, *port_ids)):
        return {row.id: report.rows.pop(row.id)}
    return original(context, port_ids)


def _hold_back(original: Original, handler: Any, resource_id: str, *args: Any) -> None:
    report = _current.get()
    if not (report and handler._obj_class is Port):
        original(handler, resource_id, *args)
        return
    report.sender = handler._resource_push_api
    report.untold[resource_id] = lambda: original(handler, resource_id, *args)
    if len(report.untold) >= _BATCH:
        _tell_agents(report)


def _tell_agents(report: _Report) -> None:
    untold, report.untold = report.untold, {}
    if len(untold) > 1:
        context = contexts.Context.from_dict(report.context.to_dict())
        try:
            for port in Port.get_objects(context, id=list(untold)):
                pushes.PortPusher(report.sender, port.id).push(context, [port], rpc_events.UPDATED)
                untold.pop(port.id, None)
        except Exception:
            LOG.exception("Cannot send the agents a batch of ports, so each goes alone")
    for send in untold.values():
        send()


def _bound_segment(original: Original, port_context: Any, segment_id: str) -> Any:
    """A binding level comes with its segment, for which ML2 would load the whole network."""
    if not port_context._network_context:
        for level in port_context._binding_levels:
            is_whole = isinstance(level, PortBindingLevel) and level.obj_attr_is_set("segment")
            if is_whole and level.segment and level.segment_id == segment_id:
                return segments_db._make_segment_dict(level.segment)
    return original(port_context, segment_id)


REPLACED = [
    (RpcCallbacks, "update_device_list", _report_list),
    (ml2_db, "get_port", _look_at),
    (ml2_db, "get_port_db_objects", _take),
    (ovo_rpc._ObjectChangeHandler, "dispatch_event", _hold_back),
    (driver_context.PortContext, "_expand_segment", _bound_segment),
]
