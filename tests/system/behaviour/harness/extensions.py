"""The agent's dns_forwarder and metadata_path extensions, which act before any firewall."""

import contextlib
import re

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.echo import Echo
from networking_fastsg.sandbox.computes.probes import Path
from tests.system.behaviour.harness.lab import any_traffic, rule
from tests.system.end_to_end.observing import PATIENCE, wait_shut

_DNS_SERVER, _UPSTREAM_PORT = "192.0.2.53", 5300
_METADATA = "169.254.169.254"


@contextlib.contextmanager
def running_both(compute):
    """An echo server on the host's loopback stands for the upstream DNS server."""
    agent, usual, upstream = compute.agent, compute.agent.settings, Echo(compute.namespace)
    upstream.listen(_UPSTREAM_PORT)
    datapath = f"datapath_type={compute.switch.datapath_type}"
    compute.switch.vsctl(
        "--may-exist", "add-br", "br-meta", "--", "set", "Bridge", "br-meta", datapath
    )
    own = usual.get("agent", {})
    names = f"{own.get('extensions', 'fastsg')},dns_forwarder,metadata_path"
    agent.settings = usual | {
        "agent": own | {"extensions": names},
        "dns_forwarder": {
            "client_dns_server_ports": f"{_DNS_SERVER}:53",
            "upstream_dns_server_ports": f"127.0.0.1:{_UPSTREAM_PORT}",
        },
        # The extension then starts no proxy, and still writes its flows in br-int.
        "metadata": {"nova_metadata_port": 0},
    }
    agent.kill()
    agent.start()
    with contextlib.closing(upstream):
        yield


def hold_dns_forwarder(lab):
    group = lab.group(rule("udp", 53, egress=True))
    [vm] = lab.boot(lab.port(lab.network(), lab.home, group))
    vm.namespace.ip(f"neighbour replace {_DNS_SERVER} lladdr 02:00:00:00:00:53 dev eth0")
    query = Path(vm.namespace, _DNS_SERVER, "udp", 53)
    assert query.passes(PATIENCE)
    lab.rank(lab.group(rule("udp", 53, egress=True)), "deny", 1, only=[vm])
    wait_shut(query)
    lab.lift_ranked()
    assert query.passes(PATIENCE)
    lab.api.set_groups(vm.port, [])
    wait_shut(query)


def hold_metadata_path(lab):
    """By the switch's trace, so that nothing is sent to the metadata address."""
    switch, group = lab.home.switch, lab.group(rule("tcp", 80, egress=True), rule("tcp", 80))
    [vm] = lab.boot(lab.port(lab.network(), lab.home, group, device_id="some-server"))
    ofport, vlan, address = lab.home.ofport(vm), lab.home.vlan_tag(vm), vm.address()
    request = f"in_port={ofport},dl_src={vm.mac},tcp,nw_src={address},nw_dst={_METADATA},tcp_dst=80"
    to_vm = f"in_port=int-br-meta,dl_vlan={vlan},dl_dst={vm.mac},tcp,nw_src={_METADATA}"
    to_vm += f",nw_dst={address},tcp_dst=80"

    def outcome():
        sent, received = (switch.appctl("ofproto/trace", "br-int", it) for it in (request, to_vm))
        return 'bridge("br-meta")' in sent, bool(re.search(r"^\s+output:", received, re.MULTILINE))

    wait_until(lambda: outcome() == (True, True), "the extension's path to work", PATIENCE)
    lab.rank(lab.group(*any_traffic(), *any_traffic(egress=True)), "deny", 0, only=[vm])
    wait_until(lambda: outcome() == (False, False), "the quarantine to hold", PATIENCE)
    lab.lift_ranked()
    wait_until(lambda: outcome() == (True, True), "the quarantine to end", PATIENCE)
    lab.api.update("port", vm.id, admin_state_up=False)
    wait_until(lambda: outcome() == (False, False), "the disabled port to close", PATIENCE)
    assert switch.flows(f"table=0,in_port={ofport},ip,nw_dst={_METADATA}")
