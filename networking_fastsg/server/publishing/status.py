"""Which hosts have applied a group as it is now."""

import dataclasses
import time
from collections.abc import Collection

import oslo_messaging
import sqlalchemy as sa
from neutron.db import models_v2
from neutron.db.models import securitygroup
from neutron.db.port_security import models as port_security
from neutron.plugins.ml2 import models as ml2_models
from neutron_lib import constants, context
from neutron_lib.plugins import directory
from oslo_log import log as logging
from oslo_utils import timeutils

from networking_fastsg.model import messages
from networking_fastsg.model.scopes import SCOPES
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.db import groups
from networking_fastsg.server.db.sets import followers, hosts, markers, sets
from networking_fastsg.server.publishing import delivery, publisher, sources, store

LOG = logging.getLogger(__name__)

_PATIENCE = 1.0
_POLL_INTERVAL = 0.05
# A host that is prompted just before an update reaches it reports the revision before.
_PROMPT_INTERVAL = 0.4

_CHANGES = markers.c.kind.in_([kind.value for kind in SetKind])


@dataclasses.dataclass(frozen=True)
class GroupStatus:
    applied: tuple[str, ...]
    pending: tuple[str, ...]
    failed: tuple[str, ...]
    unknown: tuple[str, ...]
    # A change from before the question has not been published yet.
    unpublished: bool


def group_status(group_id: str) -> GroupStatus:
    """Prompts the hosts that lag, and gives them a moment to report."""
    with store.transaction() as db:
        waiting = db.scalars(sa.select(markers.c.id).where(_CHANGES)).all()
        concerned = _concerned_hosts(db, group_id)
    if waiting:
        publisher.wake()
    reporting = _hosts_with_live_extension(concerned)
    deadline, next_prompt = time.monotonic() + _PATIENCE, 0.0
    while True:
        with store.transaction() as db:
            unpublished = db.scalar(sa.select(sa.exists().where(markers.c.id.in_(waiting))))
            current = {} if unpublished else _current_hosts(db, group_id, reporting)
        failed = {host for host, has_failed in current.items() if has_failed}
        pending, now = reporting - current.keys(), time.monotonic()
        if not unpublished and now >= next_prompt:
            _prompt(pending | failed)
            next_prompt = now + _PROMPT_INTERVAL
        if now >= deadline or not (pending or unpublished):
            parts = (current.keys() - failed, pending, failed, concerned - reporting)
            applied, lagging, failing, unknown = (tuple(sorted(part)) for part in parts)
            return GroupStatus(applied, lagging, failing, unknown, bool(unpublished))
        time.sleep(_POLL_INTERVAL)


def oldest_marker_age() -> float:
    """Seconds for which the oldest change has waited to be published."""
    with store.transaction() as db:
        oldest = db.scalar(sa.select(sa.func.min(markers.c.created_at)).where(_CHANGES))
    return max(0.0, (timeutils.utcnow() - oldest).total_seconds()) if oldest else 0.0


def _concerned_hosts(db: sa.Connection, group_id: str) -> set[str]:
    """Where a port to which the group applies is up, or is bound and has made the host load it."""
    port, binding = models_v2.Port, ml2_models.PortBinding
    security, member = port_security.PortSecurityBinding, securitygroup.SecurityGroupPortBinding
    following = sa.select(followers.c.host).where(
        followers.c.set_name == SetKind.RULES.of(group_id)
    )
    filtered = (
        sa.select(binding.host)
        .distinct()
        .join(port, port.id == binding.port_id)
        .outerjoin(security, security.port_id == port.id)
        .where(
            binding.host != "",
            sa.or_(port.status == constants.PORT_STATUS_ACTIVE, binding.host.in_(following)),
            security.port_security_enabled.is_not(False),
            ~port.device_owner.startswith(constants.DEVICE_OWNER_NETWORK_PREFIX),
        )
    )
    members = filtered.join(member, member.port_id == port.id)
    found = set(db.scalars(members.where(member.security_group_id == group_id)))
    scope = _scope_of(db, group_id)
    if scope != "none":
        exempt = sa.select(groups.ExemptProject.project_id).filter_by(security_group_id=group_id)
        in_scope = filtered.where(port.project_id.not_in(exempt))
        if scope == "project":
            owner = sa.select(securitygroup.SecurityGroup.project_id).filter_by(id=group_id)
            in_scope = in_scope.where(port.project_id == owner.scalar_subquery())
        found.update(db.scalars(in_scope))
    return found


def _scope_of(db: sa.Connection, group_id: str) -> str:
    scope = sa.select(groups.GroupSettings.provider_scope).filter_by(security_group_id=group_id)
    return db.scalar(scope) or "none"


def _hosts_with_live_extension(names: Collection[str]) -> set[str]:
    if not names:
        return set()
    filters = {"agent_type": [constants.AGENT_TYPE_OVS], "host": list(names)}
    return {
        agent["host"]
        for agent in directory.get_plugin().get_agents(context.get_admin_context(), filters)
        if agent["alive"] and "fastsg" in agent["configurations"].get("extensions", ())
    }


def _current_hosts(db: sa.Connection, group_id: str, among: Collection[str]) -> dict[str, bool]:
    """The hosts that have reported on the group as published, and whether each failed."""
    rules = SetKind.RULES.of(group_id)
    names = {rules, SCOPES} | sources.remote_sets(db, [rules])[rules]
    up_to_date = (
        sa.select(hosts.c.host)
        .join(followers, followers.c.host == hosts.c.host)
        .join(sets, sets.c.name == followers.c.set_name)
        .where(sets.c.name.in_(names), sets.c.ready, sets.c.revision <= hosts.c.applied_revision)
        .group_by(hosts.c.host)
        .having(sa.func.count() == len(names))
    )
    reports = sa.select(hosts.c.host, hosts.c.failed_groups).where(
        hosts.c.host.in_(up_to_date), hosts.c.host.in_(among)
    )
    return {
        host: not {group_id, messages.ALL_GROUPS}.isdisjoint((failed or "").split())
        for host, failed in db.execute(reports)
    }


def _prompt(names: Collection[str]) -> None:
    try:
        for host in names:
            delivery.cast(host, "report")
    except oslo_messaging.MessagingException as error:
        LOG.warning("Cannot prompt hosts to report: %s", error)
