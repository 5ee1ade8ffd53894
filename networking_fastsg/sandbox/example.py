"""What `up --example` puts into a cloud."""

from networking_fastsg.sandbox.api import Api
from networking_fastsg.sandbox.cloud import Cloud
from networking_fastsg.sandbox.computes.vm import VM
from networking_fastsg.sandbox.waiting import wait_until


def boot(cloud: Cloud, owner: Api) -> list[VM]:
    """Boots a client, and on another host a server that admits it on port 80 alone."""
    network = owner.create_network("10.0.0.0/24", name="example")
    clients, web = owner.create_group("clients"), owner.create_group("web")
    owner.create_rule(web, "tcp", 80, remote_group_id=clients["id"])
    return [
        cloud.computes[0].plug(owner.create_port(network, [clients], name="client")),
        cloud.computes[-1].plug(owner.create_port(network, [web], name="server")),
    ]


def add_policy_and_traffic(cloud: Cloud, client: VM, server: VM) -> None:
    """Adds a deny and an audit, and sends packets that meet them or that no rule allows."""
    admin = cloud.api
    for name, mode, priority, direction, port, why in (
        ("no-telnet", "enforce", 10, "ingress", 23, "Telnet is not encrypted"),
        ("no-mail", "audit", 100, "egress", 25, "Mail goes by the relay"),
    ):
        rank = {"provider_action": "deny", "provider_priority": priority, "provider_mode": mode}
        group = admin.create_group(
            name, description=why, provider_class="provider", provider_scope="cloud", **rank
        )
        for ethertype in ("IPv4", "IPv6"):
            admin.create_rule(group, "tcp", port, direction=direction, ethertype=ethertype)
        wait_until(lambda: admin.status(group)["status"] == "applied", name)  # noqa: B023

    def is_recorded() -> bool:
        for port in (80, 23, 25, 443):
            client.to(server, "tcp", port).passes(0.5)
        return {23, 25, 443} <= {it["port"] for it in admin.traffic(port_id=server.id)["records"]}

    wait_until(is_recorded, "the example's traffic to be recorded")
