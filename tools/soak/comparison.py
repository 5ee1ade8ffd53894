"""Compares every switch, and the published sets, with Neutron's tables."""

import collections
import time
from collections.abc import Iterator
from typing import Any

from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.flood_lists import FloodLists
from networking_fastsg.pipeline.flow_state.read_back import matched_ofport
from networking_fastsg.pipeline.flows import connections, group_lookup
from networking_fastsg.pipeline.flows.tables import OWN_TABLES, RECORD
from networking_fastsg.pipeline.gate import base_flows
from networking_fastsg.pipeline.gate.placement import BridgeSettings
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.computes.compute import Compute
from networking_fastsg.sandbox.errors import WaitTimeout
from networking_fastsg.sandbox.machine import fabric
from networking_fastsg.sandbox.waiting import wait_until
from tools.soak import observed
from tools.soak.expected import NeutronTables, lines_by


def differences(cloud: Cloud) -> collections.Counter[str]:
    """Returns how many flows, entries or ports are wrong, by kind."""
    return collections.Counter(_differences(cloud))


def wait_right(cloud: Cloud, timeout: float = 120) -> float:
    """Wait until nothing differs. Returns the seconds of the last look, which found that."""
    starts = []

    def is_right() -> bool:
        starts.append(time.monotonic())
        # A look ends at its first difference, to leave the CPU to those that it waits for.
        return not any(_differences(cloud))

    try:
        wait_until(is_right, "all to be right", timeout, interval=0.3)
    except WaitTimeout as error:
        raise WaitTimeout(f"{error}: {dict(differences(cloud))}") from None
    return time.monotonic() - starts[-1]


def _differences(cloud: Cloud) -> Iterator[str]:
    with cloud.database.transaction() as cursor:
        tables = NeutronTables(cursor)
        published = list(_in_published_sets(cursor, tables))
    yield from published
    for compute in cloud.computes:
        yield from (f"{compute.host}: {kind}" for kind in _in_switch(compute, tables))


def _in_published_sets(cursor: Any, tables: NeutronTables) -> Iterator[str]:
    # A set that is not ready and that nobody follows is on its way out, and need not be whole.
    cursor.execute(
        "SELECT name, ready OR name IN (SELECT set_name FROM fastsg_followers) AS due"
        " FROM fastsg_sets"
    )
    due = {row["name"]: row["due"] for row in cursor.fetchall()}
    entries = lines_by(cursor, "set_name", "source, ' ', value", "fastsg_entries")
    for name in due.keys() | entries.keys():
        wanted = tables.sets[name] if name in due else set()
        found = set(entries.get(name, ()))
        if due.get(name):
            yield from [f"{name}: entry not published"] * len(wanted - found)
        yield from [f"{name}: surplus entry published"] * len(found - wanted)


def _in_switch(compute: Compute, tables: NeutronTables) -> Iterator[str]:
    dumped = observed.dump(compute.switch)
    ours = {key: actions for cookie, key, actions in dumped if cookie == group_lookup.COOKIE}
    found = {key: actions for key, actions in ours.items() if of.table_of(key) != RECORD}
    recorded = {matched_ofport(key) for key in ours.keys() - found.keys()}
    for cookie, key, _ in dumped:
        if cookie != group_lookup.COOKIE and of.table_of(key) in OWN_TABLES:
            yield f"stray flow in table {of.table_of(key)}"

    uplinks = {
        kind: int(compute.switch.vsctl("get", "Interface", name, "ofport"))
        for kind, name in (("vxlan", "patch-tun"), ("vlan", f"int-br-{fabric.PHYSNET}"))
    }
    flows = [*connections.static_flows(), *base_flows.flows(BridgeSettings(), is_closed=True)]
    lists = FloodLists(of_lists := DesiredFlows())
    bound = tables.ports_on(compute.host)
    groups: set[str] = set()
    for attachment in observed.attachments(compute.switch):
        if attachment.port_id in bound:
            flows += tables.port_flows(attachment, uplinks)
            lists.add(attachment.ofport, attachment.vlan, is_filtered=True)
            if attachment.ofport not in recorded:
                yield f"port {attachment.port_id} is not recorded"
            recorded.discard(attachment.ofport)
            groups.update(
                tables.groups_of(attachment.port_id), tables.ranked_of(attachment.port_id)
            )
        if (attachment.vlan == observed.DEAD_VLAN) == (attachment.port_id in bound):
            yield f"port {attachment.port_id} has VLAN {attachment.vlan}"
    yield from (f"ofport {ofport} is recorded without a port" for ofport in recorded)
    # The groups of a port that is bound here but not plugged may have been fetched ahead.
    groups.update(
        group_id
        for port_id in bound
        for group_id in tables.groups_of(port_id) + tables.ranked_of(port_id)
        if group_lookup.group_flow(Direction.INGRESS, group_id, ()).key in found
    )
    wanted = dict([*flows, *tables.group_flows(groups)]) | of_lists.flows
    for key in wanted.keys() | found.keys():
        if wanted.get(key) != found.get(key):
            how = "missing" if key not in found else "altered" if key in wanted else "surplus"
            yield f"{how} flow in table {of.table_of(key)}"
