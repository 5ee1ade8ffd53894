"""A host hears of its own ports, and of no other."""

import contextlib
import re

from networking_fastsg.model import messages
from networking_fastsg.sandbox import wait_until
from tests.fixtures import quarantines
from tests.system.end_to_end.observing import PATIENCE, has_group, wait_shut


@contextlib.contextmanager
def ports_heard(cloud, compute):
    """A list that, after the block, holds the Port messages that the broker routed to a host."""
    listing = cloud.broker.control("list_bindings", "source_name").split()
    others = tuple(f"-{it.host}_fanout" for it in cloud.computes if it is not compute)
    of_ports = (messages.port_topic(""), "neutron-vo-Port-")
    heard = []
    with cloud.broker.channel() as channel:
        queue = channel.queue_declare(exclusive=True).queue
        for exchange in {it for it in listing if it.startswith(of_ports)}:
            if not exchange.endswith(others):
                channel.queue_bind(queue, exchange, "")
        yield heard
        heard += [str(it.body) for it in iter(lambda: channel.basic_get(queue, no_ack=True), None)]


def test_a_vms_whole_life_is_heard_by_its_own_host_alone(cloud, tenant):
    home, away = cloud.computes
    network = tenant.create_network("10.0.0.0/24")
    with ports_heard(cloud, home) as at_home, ports_heard(cloud, away) as elsewhere:
        vm = home.plug(tenant.create_port(network, [tenant.create_group()]))
        tenant.update("port", vm.id, name="renamed")
        home.unplug(vm)
        cloud.api.delete("port", vm.id)
    assert [it for it in at_home if vm.id in it and "renamed" in it]
    assert [it for it in at_home if vm.id in it and "deleted" in it]
    assert not [it for it in elsewhere if vm.id in it]


def test_an_evacuated_port_comes_back_with_the_groups_that_it_got_elsewhere(cloud, tenant):
    home, away = cloud.computes
    network, before, after = (
        tenant.create_network("10.0.0.0/24"),
        *(tenant.create_group() for _ in range(2)),
    )
    tenant.create_rule(before, "udp", 1)
    tenant.create_rule(after, "udp", 2)
    client = away.plug(tenant.create_port(network, [tenant.create_group()]))
    port = home.bind(tenant.create_port(network, [before]))
    wait_until(lambda: has_group(home, before), "the group to be fetched", PATIENCE)

    vm = away.plug(port)
    wait_until(lambda: not has_group(home, before), "the first host to let go", PATIENCE)
    assert client.to(vm, "udp", 1).passes(PATIENCE)
    tenant.set_groups(port, [after])
    wait_shut(client.to(vm, "udp", 1))

    away.unplug(vm)
    vm = home.plug(cloud.api.show("port", port["id"]))
    assert client.to(vm, "udp", 2).passes(PATIENCE)
    assert not client.to(vm, "udp", 1).passes()


def test_a_quarantine_is_heard_by_its_ports_host_alone_and_follows_the_port(cloud, tenant):
    home, away = cloud.computes
    network, group = tenant.create_network("10.0.0.0/24"), tenant.create_group()
    tenant.create_rule(group, "udp", 1)
    vm, client = (it.plug(tenant.create_port(network, [group])) for it in (home, away))
    assert client.to(vm, "udp", 1).passes(PATIENCE)
    marks = [it.agent.log_mark() for it in (home, away)]
    deny = quarantines.quarantine(cloud.api, vm)
    wait_shut(client.to(vm, "udp", 1))
    wait_until(lambda: cloud.api.status(deny)["status"] == "applied", "the status", PATIENCE)
    heard = [it.agent.log(mark) for it, mark in zip((home, away), marks, strict=True)]
    assert [bool(re.search(r"from req-.* scopes:", it)) for it in heard] == [True, False]

    home.unplug(vm)
    moved = away.plug(cloud.api.show("port", vm.id))
    assert not client.to(moved, "udp", 1).passes()
    cloud.api.update("security_group", deny["id"], provider_ports=[], provider_scope="none")
    assert client.to(moved, "udp", 1).passes(PATIENCE)
