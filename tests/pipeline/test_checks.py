"""A check does not vouch for what the switch still allows from before."""

from networking_fastsg.model.rules import rule_entry
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.ports.registry import HANDOVER
from networking_fastsg.pipeline.sync.client import CallKind
from tests.pipeline.simulation.host import Rig, make_port, some_id
from tests.pipeline.simulation.server import VIEWS

OLD, NEW = some_id("old"), some_id("new")


def running():
    rig = Rig()
    rig.publish({SetKind.RULES.of(OLD): [rule_entry(some_id(1), "ingress", "IPv4", 6, 80, 80)]})
    rig.wire(make_port("vm", 1, [OLD]))
    rig.run()
    assert pending(rig) == set()
    return rig


def pending(rig):
    rig.host.sync_client.check_timer.soon()
    return set(rig.call(CallKind.CHECK).pending)


def test_a_group_is_pending_while_a_port_that_has_left_it_still_uses_it():
    rig, swapped = running(), make_port("vm", 1, [NEW])
    rig.wire(make_port("staying", 2, [OLD]), swapped)
    assert rig.looks_up(swapped, OLD)
    assert pending(rig) == {SetKind.RULES.of(OLD)}
    rig.wait(HANDOVER)
    assert not rig.looks_up(swapped, OLD)
    assert pending(rig) == set()


def test_all_is_pending_while_a_port_has_the_flows_of_an_earlier_run():
    rig, detached = running(), make_port("vm", 1, [])
    rig.start_agent({1: detached.id})
    rig.run()
    assert rig.looks_up(detached, OLD)
    assert pending(rig) == VIEWS
    rig.wire(detached)
    rig.run()
    assert not rig.looks_up(detached, OLD)
    assert pending(rig) == set()
