"""Bounds the parts of a port that Neutron leaves unbounded.

Every change to a port sends all of it to its host, where other projects' changes wait meanwhile.
Only requests are counted, so a router's or a DHCP server's port may have an address on any number
of subnets. A port that is past a limit stays as it is, and can shrink to the limit.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from neutron_lib.callbacks import events, registry, resources
from neutron_lib.db import api as db_api

from networking_fastsg.model import limits
from networking_fastsg.server.api.errors import require_within
from networking_fastsg.server.compat import validation
from networking_fastsg.server.compat.models import ExtraDhcpOpt

Port = Mapping[str, Any]

_FIXED_IPS, _OPTIONS = "fixed_ips", "extra_dhcp_opts"


def register() -> None:
    validation.precede(_count_requests, updates_too=True)
    registry.subscribe(_count_options_after_update, resources.PORT, events.BEFORE_UPDATE)


def _count_requests(context: Any, resource: str, ports: Sequence[Port]) -> None:
    """Counts before Neutron validates, which takes minutes for a long list."""
    for port in ports if resource == resources.PORT else ():
        addresses, options = (len(_listed(port, key)) for key in (_FIXED_IPS, _OPTIONS))
        require_within("The port", addresses, "fixed addresses", limits.MAX_FIXED_IPS_PER_PORT)
        require_within("The port", options, "DHCP options", limits.MAX_DHCP_OPTIONS_PER_PORT)


def _count_options_after_update(resource: str, event: str, trigger: object, payload: Any) -> None:
    """An update keeps the options that it does not name, and deletes those without a value."""
    if not (options := _listed(payload.latest_state, _OPTIONS)):
        return
    query = sa.select(ExtraDhcpOpt.opt_name, ExtraDhcpOpt.ip_version)
    with db_api.CONTEXT_READER.using(payload.context) as session:
        held = set(map(tuple, session.execute(query.filter_by(port_id=payload.resource_id))))
    named = {(it["opt_name"], it.get("ip_version", 4)): it["opt_value"] for it in options}
    after = held - named.keys() | {key for key, value in named.items() if value is not None}
    if after - held:
        require_within("The port", len(after), "DHCP options", limits.MAX_DHCP_OPTIONS_PER_PORT)


def _listed(port: Port, key: str) -> list[Any]:
    items = port.get(key)
    return items if isinstance(items, list) else []
