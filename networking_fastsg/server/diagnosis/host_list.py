"""Lists each host that has an Open vSwitch agent, as the database knows it. It asks no host."""

import datetime
import json
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa
from neutron_lib import constants
from oslo_config import cfg
from oslo_utils import timeutils

from networking_fastsg.model import previous_release
from networking_fastsg.model.ids import folded
from networking_fastsg.options import NAME
from networking_fastsg.server.compat.models import Agent
from networking_fastsg.server.db.sets import followers, health, hosts, sets, unconfirmed
from networking_fastsg.server.entries import store

STOCK = "stock"
# No agent leaves more than 60 seconds between two checks.
_LONGEST_SILENCE = 65


class HostState(NamedTuple):
    """A field is None if the host does not report it."""

    host: str
    alive: bool
    driver: str
    version: str | None = None
    rpc_version: str | None = None
    last_check_age: float | None = None
    # The host may have lacked a change for at most this many seconds.
    lag: float | None = None
    flows: int | None = None
    largest_project_flows: int | None = None
    flow_budget: int | None = None
    pending_ports: int | None = None
    problem_count: int | None = None
    problems: list[str] | None = None

    @property
    def is_lagging(self) -> bool:
        return bool((self.lag or 0) > cfg.CONF.agent_down_time)

    @property
    def runs_this_release(self) -> bool:
        return self.version is not None and not self.version.startswith(previous_release.VERSION)

    @property
    def cause_of_silence(self) -> str:
        """Says why the host tells nothing of its traffic, if it is known not to."""
        if self.driver == STOCK:
            return "A host runs a stock firewall driver"
        if not self.runs_this_release:
            return "A host's fastsg is too old, or has yet to report"
        if not self.alive or (self.last_check_age or 0) > _LONGEST_SILENCE:
            return "A host's agent is down or cut off"
        return ""


class Page(NamedTuple):
    limit: int | None = None
    marker: str | None = None
    backwards: bool = False


def read(page: Page, only: Collection[str] = ()) -> list[HostState]:
    """Returns a page of hosts by name, in three queries."""
    query = sa.select(Agent.host, Agent.heartbeat_timestamp, Agent.configurations)
    query = query.where(Agent.agent_type == constants.AGENT_TYPE_OVS)
    if only:
        query = query.where(Agent.host.in_(only))
    if page.marker:
        query = query.where(
            Agent.host < page.marker if page.backwards else Agent.host > page.marker
        )
    query = query.order_by(Agent.host.desc() if page.backwards else Agent.host).limit(page.limit)
    with store.transaction() as db:
        agents = db.execute(query).all()
        # Neutron's tables and ours may differ in collation, so they are not joined.
        names = [agent.host for agent in agents]
        reports = _by_host(db.execute(sa.select(health).where(health.c.host.in_(names))))
        progress = _by_host(db.execute(_progress_of(names)))
    now = timeutils.utcnow()
    return [
        _state(agent, reports.get(folded(agent.host)), progress.get(folded(agent.host)), now)
        for agent in (agents[::-1] if page.backwards else agents)
    ]


def by_name(names: Collection[str]) -> dict[str, HostState]:
    """Returns those of these hosts that have an agent, by their folded names."""
    return {folded(it.host): it for it in read(Page(), names)} if names else {}


def _progress_of(names: list[str]) -> sa.Executable:
    """A host that the server has forgotten has only unconfirmed changes."""
    lacks_a_change = sa.exists().where(
        followers.c.host == hosts.c.host,
        sets.c.name == followers.c.set_name,
        sets.c.revision > followers.c.applied_revision,
    )
    is_unconfirmed = sa.exists().where(unconfirmed.c.host == hosts.c.host)
    known = sa.select(
        hosts.c.host, hosts.c.rpc_version, (lacks_a_change | is_unconfirmed).label("behind")
    )
    forgotten = sa.select(unconfirmed.c.host, sa.null(), sa.true()).where(
        unconfirmed.c.host.in_(names), unconfirmed.c.host.not_in(sa.select(hosts.c.host))
    )
    return sa.union(known.where(hosts.c.host.in_(names)), forgotten)


def _by_host(rows: Iterable[Any]) -> dict[str, Any]:
    return {folded(row.host): row for row in rows}


def _state(agent: Any, checked: Any, progress: Any, now: datetime.datetime) -> HostState:
    def age(moment: datetime.datetime) -> float:
        return round(max(0.0, (now - moment).total_seconds()), 1)

    alive = age(agent.heartbeat_timestamp) <= cfg.CONF.agent_down_time
    if NAME not in json.loads(agent.configurations).get("extensions", ()):
        return HostState(agent.host, alive, STOCK)
    state = HostState(agent.host, alive, NAME, rpc_version=progress and progress.rpc_version)
    if checked is None:
        return state
    is_behind = checked.behind or (progress and progress.behind)
    said = json.loads(checked.report or "{}")
    return state._replace(
        last_check_age=age(checked.checked_at),
        lag=age(checked.caught_up_at) if is_behind else 0.0,
        **{name: said[name] for name in said.keys() & HostState._fields},
    )
