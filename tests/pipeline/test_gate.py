"""When the gate closes, and what the lists of a network's ports cost."""

import pytest

from networking_fastsg.model.addresses import Member, server_entry
from networking_fastsg.model.previous_release import RANKS
from networking_fastsg.model.ranks import Action, Rank
from networking_fastsg.model.rules import Direction
from networking_fastsg.model.scopes import StoredScope
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows import group_lookup, tables
from networking_fastsg.pipeline.flows.priorities import port_flow
from networking_fastsg.pipeline.gate import entry
from networking_fastsg.pipeline.gate.quarantine import dhcp_servers, sealing
from tests.pipeline.simulation.host import Rig, make_port, some_id
from tests.pipeline.simulation.server import VIEWS

GROUP = some_id("group")


def lists_in(flows):
    return {k: it for k, it in flows.items() if of.table_of(k) in (tables.FLOOD, tables.BUCKET)}


@pytest.mark.parametrize("groups", [[], None], ids=["filtered", "unfiltered"])
def test_a_port_among_a_thousand_writes_as_few_flows_as_among_twenty(groups):
    costs = []
    for count in (20, 999):
        rig = Rig()
        rig.wire(*(make_port(n, n + 1, groups) for n in range(count)))
        rig.run()
        written = rig.wire(make_port("new", 2_000, groups))
        costs.append(len(written))
        assert max(map(len, written.values())) < 3_000
    assert costs[0] == costs[1]


def test_a_restart_leaves_no_port_out_of_its_networks_lists():
    rig, ports = Rig(), [make_port(n, n + 1, None if n % 3 else []) for n in range(40)]
    rig.wire(*ports)
    rig.run()
    before, rig.bundles = lists_in(rig.switch), []
    rig.start_agent({port.ofport: port.id for port in ports}, is_forwarding=True)
    for port in ports:
        rig.wire(port)
        rig.run()
    assert before
    assert rig.bundles == []


def test_the_gate_closes_once_the_stock_drivers_last_port_is_taken_over():
    rig, port = Rig(), make_port("vm", 1, [GROUP])
    rig.switch.clear()
    rig.server.broken = {SetKind.RULES.of(GROUP)}
    rig.start_agent({1: port.id}, is_forwarding=True)
    rig.host.inherited_flows.stock_keys = set(port.stock_keys)
    rig.run(30)
    rig.wire(port)
    rig.host.all_ports_seen(rig.now)
    rig.run(30)
    assert entry.GATE_FLOW.key not in rig.switch
    rig.server.broken = set()
    rig.run(60)
    assert entry.GATE_FLOW.key in rig.switch


def test_the_flow_that_holds_an_empty_switch_goes_in_the_bundle_that_closes_the_gate():
    rig = Rig()
    rig.switch = dict([entry.HOLD_FLOW])
    rig.start_agent({}, is_forwarding=True)
    assert rig.bundles[-1].items() >= {entry.GATE_FLOW, (entry.HOLD_FLOW.key, None)}


def test_a_router_stays_closed_until_it_is_known_to_be_on_no_denys_list():
    rig, router = Rig(), make_port("router", 1, None, trusted=True)
    closing = port_flow(Direction.INGRESS, router.ofport, (), denies_rest=True)
    rig.server.broken = set(VIEWS)
    rig.wire(router)
    rig.run(30)
    assert closing in rig.switch.items()
    assert not rig.admitted(router)
    sealed = set(sealing.port_flows(router.place, router.addresses, (), True, False))
    assert sealed <= rig.switch.items()
    rig.server.broken = set()
    rig.run(60)
    assert closing.key not in rig.switch
    assert sealed.isdisjoint(rig.switch.items())
    assert rig.admitted(router)


@pytest.mark.parametrize("groups", [[GROUP], None], ids=["filtered", "unfiltered"])
@pytest.mark.parametrize("late", ["nothing", "scopes", "rules", "servers"])
@pytest.mark.parametrize("change", ["restart", "port", "upgrade"])
def test_a_restart_keeps_a_port_sealed_and_its_dhcp_server_known(groups, late, change):
    rig, port, deny = Rig(), make_port("vm", 1, groups), some_id("quarantine")
    rank = Rank(Action.DENY, 0, quarantine=True)
    servers = SetKind.MEMBERS.of(port.network_id)
    server = server_entry(some_id("dhcp"), "10.0.0.2", "fa:16:3e:00:01:02")
    listed = StoredScope(deny, "admin", "ports", rank, port_id=port.id)
    rig.publish({RANKS: set(listed.entries()), servers: {server}})
    rig.wire(port)
    rig.run()
    # A closed port has these too.
    sealed = set(sealing.port_flows(port.place, port.addresses, (), True, False))
    known = {group_lookup.member_flow(way, servers, Member.parse(server)) for way in Direction}
    found = set(dhcp_servers.flows(Direction.EGRESS, servers, Member.parse(server)))
    kept, whole = sealed | known | found, dict(rig.switch)
    assert kept <= whole.items()
    if change == "upgrade":
        # Version 0.2 has only a server's member flows.
        kept = known
        for key, _ in sealed | found:
            del rig.switch[key]
        rig.switch[port.owner_flow.key] = group_lookup.owner_flow(
            port.id, 1, port.vlan
        ).instructions

    rules = {SetKind.RULES.of(deny), SetKind.RULES.of(GROUP)}
    broken = {"nothing": (), "scopes": VIEWS, "rules": rules, "servers": {servers}}
    rig.server.broken, rig.bundles = set(broken[late]), []
    rig.start_agent({1: port.id}, is_forwarding=True)
    rig.wire(make_port("vm", 1, groups, pair_macs=["fa:16:3e:0:0:9"]) if change == "port" else port)
    rig.host.all_ports_seen(rig.now)
    rig.run(30)
    rig.server.broken = set()
    rig.wire(port)
    rig.run(60)
    written = {key for bundle in rig.bundles for key in bundle}
    assert written.isdisjoint(key for key, _ in kept)
    assert rig.switch == whole
