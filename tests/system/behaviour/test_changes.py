"""The ways in which state changes. Each `expect` also checks what the server has published."""

import secrets

import netaddr

from networking_fastsg.sandbox import wait_until
from tests.system.behaviour.harness.frames import TCP
from tests.system.behaviour.harness.lab import UNFILTERED, any_traffic, ids, rule
from tests.system.behaviour.test_members import Guarded


def _addresses(*ports):
    return [fixed["ip_address"] for port in ports for fixed in port["fixed_ips"]]


def test_groups_rules_and_ports_made_in_bulk(lab):
    network = lab.network()
    servers, clients = lab.api.create_many("security_group", [{"name": "a"}, {"name": "b"}])
    lab.group_ids.update(ids(servers, clients))
    server, anyone = lab.plug(
        lab.port(network, lab.home, servers), lab.port(network, lab.away, **UNFILTERED)
    )
    # A new group has Neutron's template rules.
    lab.expect([server.to(anyone), server.to(anyone, version=6)], [anyone.to(server)])

    lab.add_rules(servers, *(rule("tcp", port, remote=clients) for port in range(80, 85)))
    members = lab.api.create_many(
        "port", [{"network_id": network["id"], "security_groups": ids(clients)}] * 5
    )
    sources = _addresses(*members)
    probes = [anyone.to(server, TCP, port, source=s) for s in sources for port in range(80, 86)]
    lab.expect_only([p for p in probes if p.packet.version == 4 and p.packet.port < 85], probes)
    lab.prove_drops()


def test_a_port_changes_its_address_and_then_its_mac(lab):
    network = lab.network()
    group = lab.group(*any_traffic(egress=True))
    lab.add_rules(group, rule(remote=group))
    mover, peer = lab.plug(lab.port(network, lab.home, group), lab.port(network, lab.away, group))
    old = mover.to(peer)
    new = mover.to(peer, source="10.0.0.1")
    lab.expect([old], [new])

    lab.update(mover, fixed_ips=[{"ip_address": "10.0.0.1"}])
    lab.expect([new, peer.to(mover)], [old])

    # Neutron changes the MAC of an unbound port only.
    old_mac = mover.port["mac_address"]
    lab.unplug(mover)
    lab.update(mover, **{"binding:host_id": ""})
    lab.update(mover, mac_address="fa:16:3e:00:00:99")
    [mover] = lab.plug(lab.home.bind(mover.port))
    lab.expect([mover.to(peer), peer.to(mover)], [mover.to(peer, source_mac=old_mac)])
    lab.prove_drops()


def test_a_slaac_subnet_is_created_and_deleted(lab):
    network = lab.network()
    group = lab.group(*any_traffic(egress=True))
    lab.add_rules(group, rule(version=6, remote=group))
    member, peer, anyone = lab.plug(
        lab.port(network, lab.home, group),
        lab.port(network, lab.away, group),
        lab.port(network, lab.home, **UNFILTERED),
    )
    address = str(netaddr.EUI(member.port["mac_address"]).ipv6(netaddr.IPNetwork("fd07::").value))
    # One needs the port's anti-spoofing to follow, the other only the members.
    probes = [member.to(anyone, source=address), anyone.to(peer, source=address)]
    lab.expect([member.to(peer, version=6)], probes)

    modes = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}
    subnet = lab.api.create(
        "subnet", network_id=network["id"], cidr="fd07::/64", ip_version=6, **modes
    )
    lab.expect(probes)

    lab.api.delete("subnet", subnet["id"])
    lab.expect([member.to(peer, version=6)], probes)


def test_deleting_a_remote_group_deletes_the_rules_that_name_it(lab):
    remote = lab.group()
    guarded = Guarded(lab, remote)
    member = guarded.member(remote, "10.0.0.20")
    guarded.expect(["10.0.0.20"])
    assert lab.home.switch.flows(f"reg15=0x{remote['id'][-8:]}")

    lab.api.delete("port", member["id"])
    lab.api.delete("security_group", remote["id"])
    wait_until(lambda: not lab.home.switch.flows(f"reg15=0x{remote['id'][-8:]}"), "its flows to go")
    guarded.expect(refused=["10.0.0.20"])


def test_deleting_a_network_removes_the_members_that_go_with_it(lab):
    remote = lab.group()
    guarded = Guarded(lab, remote)
    other = lab.api.create_network("10.7.0.0/24")
    member = lab.api.create_port(other, [remote])
    # Neutron deletes ports with this owner along with their network.
    lab.api.update("port", member["id"], device_owner="network:dhcp", device_id="elsewhere")
    guarded.expect(_addresses(member))

    lab.api.delete("network", other["id"])
    guarded.expect(refused=_addresses(member))


def test_port_security_off_and_on_and_trusted_ports(lab):
    network = lab.network()
    group = lab.group(rule("tcp", 80), rule("tcp", 80, egress=True))
    port, *peers = lab.plug(
        lab.port(network, lab.home, group),
        lab.port(network, lab.home, device_owner="network:router_gateway"),
        lab.port(network, lab.away, device_owner="network:router_gateway"),
    )
    allowed = [p for peer in peers for p in (port.to(peer), peer.to(port, source="10.9.9.9"))]
    allowed += [peers[0].to(peers[1], TCP, 81, source="10.9.9.9"), peers[1].to(peers[0], TCP, 81)]
    others = [
        probe
        for peer in peers
        for probe in (
            port.to(peer, TCP, 81),
            peer.to(port, TCP, 81),
            port.to(peer, source="10.9.9.9"),
        )
    ]
    lab.expect(allowed, others)

    lab.update(port, **UNFILTERED)
    lab.expect(allowed + others)

    lab.update(port, port_security_enabled=True)
    lab.expect(allowed[-2:], allowed[:-2] + others)

    lab.update(port, security_groups=ids(group))
    lab.expect(allowed, others)

    lab.update(port, device_owner="network:router_gateway")
    lab.expect(allowed + others)

    lab.update(port, device_owner="compute:nova")
    lab.expect(allowed, others)


def test_a_shared_group_serves_and_admits_the_ports_of_another_project(lab):
    tenant = lab.api.as_project(secrets.token_hex(16))
    network = lab.network()
    shared = lab.group(*any_traffic(egress=True))
    lab.add_rules(shared, rule("tcp", 80, remote=shared))
    for kind, object_id in (("network", network["id"]), ("security_group", shared["id"])):
        sharing = {"action": "access_as_shared", "target_tenant": tenant.project}
        lab.api.create("rbac_policy", object_type=kind, object_id=object_id, **sharing)
    own, guest = lab.plug(
        lab.port(network, lab.home, shared), lab.away.bind(tenant.create_port(network, [shared]))
    )
    web, ssh = ([own.to(guest, TCP, port), guest.to(own, TCP, port)] for port in (80, 22))
    lab.expect(web, ssh)

    lab.add_rules(shared, rule("tcp", 22))
    lab.expect(web + ssh)

    private = tenant.create_group()
    tenant.create_rule(private, "tcp", 80, remote_group_id=shared["id"])
    tenant.set_groups(guest.port, [private])
    lab.expect([web[0], ssh[1]], [web[1], ssh[0]])
