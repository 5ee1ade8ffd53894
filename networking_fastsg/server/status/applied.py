"""Finds which hosts have applied a group as it is now, or have confirmed that they stopped."""

import dataclasses
import math
import time
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib import constants, context
from neutron_lib.plugins import directory
from oslo_utils import timeutils

from networking_fastsg.model.ids import folded
from networking_fastsg.model.previous_release import SCOPES
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server import waiting
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import groups, scopes
from networking_fastsg.server.db import sets as tables
from networking_fastsg.server.db.sets import followers, hosts, markers, sets
from networking_fastsg.server.entries import queries, sources, store
from networking_fastsg.server.hosts import acks
from networking_fastsg.server.publishing import failures, notifier, publisher
from networking_fastsg.server.publishing.markers import backlog
from networking_fastsg.server.status import unenforceable
from networking_fastsg.server.status.unpublished import markers_of

_LONGEST_WAIT = waiting.LONGEST
POLL_INTERVAL = 0.05
# A host that is prompted just before an update reaches it reports the revision before.
PROMPT_INTERVAL = 0.4
_MOST_CAUSES = 10
_SCOPE_SETS_OF_A_HOST = 2

# This is when this process last prompted each host.
_prompted_at: dict[str, float] = {}


@dataclasses.dataclass(frozen=True)
class GroupStatus:
    applied: tuple[str, ...]
    pending: tuple[str, ...]
    failed: tuple[str, ...]
    unknown: tuple[str, ...]
    # True if a change to the group from before the question has not been published yet.
    unpublished: bool
    # These say why the group has failed, on the server or on those hosts.
    causes: tuple[str, ...]


class _Scope(NamedTuple):
    name: str = "none"
    is_ranked: bool = False

    @property
    def is_in_ranks(self) -> bool:
        return self.is_ranked or self.name == "ports"


def group_statuses(group_ids: Collection[str]) -> dict[str, GroupStatus]:
    """Waits for no host, and reads the agents once."""
    with store.transaction() as db:
        all_hosts = set(db.scalars(sa.select(models.Agent.host)))
    everywhere = agents_with_extension(all_hosts)

    def agents_of(names: Collection[str]) -> dict[str, bool]:
        wanted = set(map(folded, names))
        return {host: is_alive for host, is_alive in everywhere.items() if folded(host) in wanted}

    return {it: group_status(it, lambda: False, agents_of) for it in group_ids}


def group_status(
    group_id: str,
    ask_to_wait: Callable[[], bool],
    agents_of: Callable[[Collection[str]], dict[str, bool]] | None = None,
) -> GroupStatus:
    """Prompts the hosts that lag, and gives them a moment to report if it may wait."""
    # A lagging node would call a change applied that it has not seen.
    with store.transaction(caught_up=True) as db:
        marked = markers_of(db, _sets_of(db, group_id) - {SCOPES})
        scope = _scope_of(db, group_id)
        of_rules = unenforceable.causes(db, group_id)
        concerned = _concerned_hosts(db, group_id, scope)
        last_change = acks.last_id(db)
        holding = _follower_hosts(db, group_id).union(acks.first_of_each_host(db, group_id))
    if marked is not None:
        publisher.wake()
    with_ports = set(map(folded, concerned))
    agents = (agents_of or agents_with_extension)(concerned | holding)
    # A host that has no port of the group counts only while its agent exists and runs fastsg.
    counted = {folded(host): host for host in (*concerned, *agents)}
    alive = {folded(host) for host, is_alive in agents.items() if is_alive}
    deadline, next_prompt, may_wait = time.monotonic() + _LONGEST_WAIT, 0.0, False
    while True:
        with store.transaction() as db:
            unpublished = marked is not None and db.scalar(sa.select(sa.exists().where(marked)))
            names = _sets_of(db, group_id)
            causes = _server_failures(db, names)
            verdicts = {} if unpublished else _verdicts(db, group_id, names, scope.is_in_ranks)
            follower_hosts = set(map(folded, _follower_hosts(db, group_id)))
            unconfirmed = {
                folded(host)
                for host, change in acks.first_of_each_host(db, group_id).items()
                # A host that has let go since the question is no further than it was.
                if change <= last_change or folded(host) not in follower_hosts
            }
        done = {host for host, cause in verdicts.items() if not cause} - unconfirmed
        hosts = with_ports | (counted.keys() & (unconfirmed | (follower_hosts - done)))
        reporting = hosts & alive
        own_causes = {host: cause for host in reporting if (cause := verdicts.get(host))}
        failed = reporting if causes else set(own_causes)
        pending, now = reporting - done - failed, time.monotonic()
        may_wait = bool(pending or unpublished) and (may_wait or ask_to_wait())
        if not unpublished and now >= next_prompt:
            prompt([counted[host] for host in pending | failed], now, may_wait)
            next_prompt = now + PROMPT_INTERVAL
        if now >= deadline or not may_wait:
            causes = sorted({*causes, *of_rules, *own_causes.values()})[:_MOST_CAUSES]
            parts = (reporting - pending - failed, pending, failed, hosts - alive)
            applied, lagging, failing, silent = (
                tuple(sorted(map(counted.__getitem__, part))) for part in parts
            )
            return GroupStatus(applied, lagging, failing, silent, bool(unpublished), tuple(causes))
        time.sleep(POLL_INTERVAL)


def prompt(names: list[str], now: float, is_awaited: bool) -> None:
    """Requests that do not wait can come much faster, and each prompt costs a check."""
    if not is_awaited:
        names = [it for it in names if now - _prompted_at.get(it, -math.inf) >= waiting.LONGEST]
    _prompted_at.update(dict.fromkeys(names, now))
    notifier.prompt(names)


def hosts_of(db: sa.Connection, group_id: str) -> set[str]:
    """Returns the hosts that have the group or should have it, each in one spelling."""
    concerned = _concerned_hosts(db, group_id, _scope_of(db, group_id))
    return set({folded(it): it for it in (*concerned, *_follower_hosts(db, group_id))}.values())


def of_publisher() -> dict[str, float]:
    oldest = (
        sa.select(markers.c.created_at).where(backlog.IS_CHANGE).order_by(markers.c.id).limit(1)
    )
    with store.transaction() as db:
        created, set_aside = db.scalar(oldest), failures.count(db)
    age = max(0.0, (timeutils.utcnow() - created).total_seconds()) if created else 0.0
    return {"oldest_marker_age": age, "failed_sources": set_aside}


def _sets_of(db: sa.Connection, group_id: str) -> set[str]:
    rules = SetKind.RULES.of(group_id)
    return {rules, SCOPES} | sources.remote_sets(db, [rules])[rules]


def _server_failures(db: sa.Connection, names: set[str]) -> list[str]:
    columns = tables.failures.c
    causes = sa.select(columns.cause).where(columns.set_name.in_(names)).distinct()
    return list(db.scalars(causes.limit(_MOST_CAUSES)))


def _concerned_hosts(db: sa.Connection, group_id: str, scope: _Scope) -> set[str]:
    """Returns the hosts where a port of the group is up, or is bound and has made the host load it.

    For a ranked group or a list of ports, any bound port counts: a port may pass packets before it
    is up, and a host that does not know of a deny has not loaded it.
    """
    port, binding = models.Port, models.PortBinding
    security, member = models.PortSecurityBinding, models.SecurityGroupPortBinding
    bound = sa.select(binding.host).distinct().join(port, port.id == binding.port_id)
    bound = bound.where(binding.host != "")
    untrusted = bound.where(~queries.owner_starts_with(constants.DEVICE_OWNER_NETWORK_PREFIX))
    is_up = port.status == constants.PORT_STATUS_ACTIVE
    filtered = untrusted.outerjoin(security, security.port_id == port.id).where(
        is_up | binding.host.in_(_followers_of(group_id)),
        security.port_security_enabled.is_not(False),
    )
    members = filtered.join(member, member.port_id == port.id)
    found = set(db.scalars(members.where(member.security_group_id == group_id)))
    by_project, by_list = scopes.reach_of(db, group_id)
    if by_list is not None:
        found.update(db.scalars(bound.where(by_list)))
    if by_project is not None:
        found.update(db.scalars((untrusted if scope.is_ranked else filtered).where(by_project)))
    return found


def _scope_of(db: sa.Connection, group_id: str) -> _Scope:
    query = sa.select(groups.SCOPE, groups.IS_RANKED)
    row = db.execute(query.where(groups.GroupSettings.security_group_id == group_id)).first()
    return _Scope(row[0], bool(row[1])) if row else _Scope()


def _follower_hosts(db: sa.Connection, group_id: str) -> set[str]:
    return set(db.scalars(_followers_of(group_id)))


def _followers_of(group_id: str) -> Any:
    return sa.select(followers.c.host).where(followers.c.set_name == SetKind.RULES.of(group_id))


def agents_with_extension(names: Collection[str]) -> dict[str, bool]:
    """Returns those of these hosts whose agent runs fastsg, each with whether it is alive."""
    if not names:
        return {}
    filters = {"agent_type": [constants.AGENT_TYPE_OVS], "host": list(names)}
    return {
        agent["host"]: agent["alive"]
        for agent in directory.get_plugin().get_agents(context.get_admin_context(), filters)
        if "fastsg" in agent["configurations"].get("extensions", ())
    }


def _verdicts(db: sa.Connection, group_id: str, names: set[str], by_ranks: bool) -> dict[str, str]:
    """Returns the hosts that have reported on the group as published, each with any failure.

    With `by_ranks`, a host that has applied its scopes and has not asked for the group has no use
    for it: it would call them pending otherwise.
    """
    is_applied = sets.c.revision <= followers.c.applied_revision
    is_rules = sets.c.name == SetKind.RULES.of(group_id)
    is_scopes, own = sets.c.name.startswith(SetKind.SCOPES.of("")), names - {SCOPES}

    def count(condition: Any) -> Any:
        return sa.func.count(sa.case((condition, 1)))

    reports = (
        sa.select(hosts.c.host, hosts.c.failed_groups, count(is_rules), count(is_scopes))
        .add_columns(count(is_applied & sets.c.ready & is_scopes))
        .add_columns(count(is_applied & sets.c.ready & ~is_scopes))
        .add_columns(sa.func.max(sa.case((is_applied & is_rules, followers.c.failure), else_="")))
        .join(followers, followers.c.host == hosts.c.host)
        .join(sets, sets.c.name == followers.c.set_name)
        .where(sets.c.name.in_(own) | is_scopes)
        .group_by(hosts.c.host, hosts.c.failed_groups)
    )
    verdicts = {}
    for host, failed_groups, has_rules, followed, applied, others, failure in db.execute(reports):
        is_done = others == len(own) or (by_ranks and not has_rules)
        if failed_groups == tables.SWITCH_FAILING:
            verdicts[folded(host)] = "A host cannot write to its switch"
        elif failure or (is_done and applied == followed >= _SCOPE_SETS_OF_A_HOST):
            verdicts[folded(host)] = failure
    return verdicts
