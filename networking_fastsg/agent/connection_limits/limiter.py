"""Keeps the zones' limits up to date, on a thread that never makes the engine's loop wait."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from oslo_log import log as logging

from networking_fastsg.agent.compat.privileged import ProgramError
from networking_fastsg.agent.connection_limits import zone_reports as reports
from networking_fastsg.agent.connection_limits.conntrack import ConnectionTable, control_sockets
from networking_fastsg.agent.connection_limits.zone_reports import Subject
from networking_fastsg.agent.engine import Engine, run_forever
from networking_fastsg.pipeline.connection_limits import SHARED, Accounts, Table, Zone, to_write
from networking_fastsg.pipeline.host import Host

LOG = logging.getLogger(__name__)

# A new zone or a new switch has no limit until it is noticed, which takes up to this many seconds.
_LOOK = 0.25
# The table is read every `_FAST` seconds while a zone has used half of its limit, and otherwise
# every `_SLOW` seconds.
_FAST, _SLOW = 1.0, 5.0
# The switch may fail to answer for this many seconds, as in a restart, before that is a problem.
_GRACE = 5.0


class _Users(NamedTuple):
    """Holds, for each zone, the projects and the network of the ports whose connections are
    tracked.
    """

    projects: dict[int, frozenset[str]]
    networks: dict[int, str]

    @classmethod
    def of(cls, host: Host, _now: float) -> "_Users":
        projects: dict[int, set[str]] = {}
        networks = {}
        for wiring in filter(reports.is_tracked, host.ports.wired.values()):
            projects.setdefault(wiring.port.vlan, set()).add(wiring.port.project_id)
            networks[wiring.port.vlan] = wiring.port.network_id
        return cls({zone: frozenset(found) for zone, found in projects.items()}, networks)


class Limiter:
    def __init__(self, engine: Engine, table: ConnectionTable) -> None:
        self._engine = engine
        self._table = table
        self._accounts = Accounts()
        self._problems: dict[Subject, str] = {}
        self._seen: object = None
        self._next_reading = 0.0
        self._failing_since = math.inf
        # Any thread may read this. It is None unless the last round has succeeded.
        self.status: dict[str, Any] | None = None

    def start(self) -> None:
        def step() -> None:
            self.look(time.monotonic())
            time.sleep(_LOOK)

        run_forever("fastsg-connections", step)

    def look(self, now: float) -> None:
        users = self._engine.read(_Users.of)
        seen = users, control_sockets()
        if seen == self._seen and now < self._next_reading:
            return
        self._seen, self._next_reading = seen, now + _FAST
        try:
            table = self._adjust(users)
        except ProgramError as error:
            self._note_failure(error, now)
            return
        self._failing_since = math.inf
        zones = {zone: table.zones[zone] for zone in users.projects}
        if all(2 * zone.entries < zone.limit for zone in zones.values()):
            self._next_reading = now + _SLOW
        full = {zone: self._accounts.account_of(zone) for zone, it in zones.items() if it.is_full}
        problems = {
            reports.full_zone(zone): reports.describe_full_zone(account, users.networks[zone])
            for zone, account in full.items()
        }
        if table.is_full:
            problems[reports.FULL_TABLE] = "The connection table is full"
        self._report(problems)
        self.status = self._describe(table, full, users)

    def _adjust(self, users: _Users) -> Table:
        """Returns the table with the limits that are now in force."""
        table, accounts = self._table.read(), self._accounts
        accounts.update(users.projects, table)
        changed = to_write(accounts.limits(table), table)
        self._table.set_limits(changed)
        drained = accounts.drained(table)
        self._table.remove_limits([zone for zone in drained if zone in table.zones])
        for zone in drained:
            accounts.forget(zone)
        zones = dict(table.zones)
        for zone, limit in changed.items():
            zones[zone] = Zone(limit, zones[zone].entries if zone in zones else 0)
        return table._replace(zones=zones)

    def _note_failure(self, error: ProgramError, now: float) -> None:
        self.status = None
        self._failing_since = min(self._failing_since, now)
        if now >= self._failing_since + _GRACE:
            self._report({reports.NO_LIMITS: f"Connection limits cannot be set: {error}"})

    def _report(self, problems: dict[Subject, str]) -> None:
        old, self._problems = self._problems, problems
        if problems != old:
            self._engine.change(lambda host, _: reports.replace_problems(host, old, problems))

    def _describe(self, table: Table, full: Mapping[int, str], users: _Users) -> dict[str, Any]:
        use = {name: sum(it.values()) for name, it in sorted(self._accounts.use(table).items())}
        return {
            "table_size": table.size,
            "entries": table.entries,
            "shared_network_entries": use.pop(SHARED, 0),
            "project_entries": use,
            "projects_at_limit": sorted(set(full.values()) - {SHARED}),
            "shared_networks_at_limit": sorted(
                {users.networks[zone] for zone, account in full.items() if account == SHARED}
            ),
        }


def remove_limits(table: ConnectionTable) -> None:
    """Removes the limits of an earlier run, which would otherwise stay as they were."""
    try:
        table.remove_limits(table.zones())
    except ProgramError as error:
        LOG.warning("Connection limits of an earlier run, if any, were not removed: %s", error)
