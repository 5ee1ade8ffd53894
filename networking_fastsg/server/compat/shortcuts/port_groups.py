"""Checks a port's groups, and finds a project's default group, without loading their rules."""

from collections.abc import Mapping
from typing import Any

from neutron.db.models.securitygroup import SecurityGroup
from neutron.db.securitygroups_db import SecurityGroupDbMixin
from neutron.objects import securitygroup as objects
from neutron_lib.db import api as db_api
from neutron_lib.db import model_query
from neutron_lib.utils import net

from networking_fastsg.server.compat import rows
from networking_fastsg.server.compat.shortcuts import Original


def _groups_on_port(original: Original, plugin: Any, context: Any, port: Mapping[str, Any]) -> Any:
    """Callers read only `id` and `stateful`. Every refusal is left to Neutron."""
    request = port["port"]
    wanted = request.get("security_groups")
    is_trusted = request.get("device_owner") and net.is_port_trusted(request)
    if is_trusted or not (wanted and isinstance(wanted, list)):
        return original(plugin, context, port)
    with db_api.CONTEXT_READER.using(context):
        query = model_query.get_collection_query(context, SecurityGroup, {"id": wanted})
        columns = SecurityGroup.id, SecurityGroup.project_id, SecurityGroup.stateful
        groups = query.with_entities(*columns).all()
    owners = set() if context.is_admin else {request.get(it) for it in ("project_id", "tenant_id")}
    if {group.id for group in groups} == set(wanted) and all(
        group.project_id == owner
        or objects.SecurityGroup.is_shared_with_project(context, group.id, owner)
        for group in groups
        for owner in filter(None, owners)
    ):
        return groups
    return original(plugin, context, port)


def _default_group_id(original: Original, plugin: Any, context: Any, project_id: str | None) -> Any:
    return rows.default_group_id(context, project_id)


REPLACED = [
    (SecurityGroupDbMixin, "_get_security_groups_on_port", _groups_on_port),
    (SecurityGroupDbMixin, "_get_default_sg_id", _default_group_id),
]
