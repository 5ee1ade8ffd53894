"""A small client for Neutron's REST API."""

import http.client
import ipaddress
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol
from urllib.parse import urlencode

from networking_fastsg.sandbox.errors import ApiError
from networking_fastsg.sandbox.machine.fabric import PHYSNET

Resource = dict[str, Any]

_PREFIXES = {"log": "log/", "policy": "qos/"}


def _plural(kind: str) -> str:
    return f"{kind[:-1]}ies" if kind.endswith("cy") else f"{kind}s"


def _path(kind: str) -> str:
    return _PREFIXES.get(kind, "") + _plural(kind).replace("_", "-")


class Issuer(Protocol):
    """A real identity service."""

    @property
    def url(self) -> str: ...

    def token(self, project: str, roles: Sequence[str]) -> str: ...


@dataclass(frozen=True)
class Api:
    """A `kind` is a resource's singular name, like "security_group_rule"."""

    port: int
    # Tokens are made from the secret of the stand-in for Keystone, or by Keystone's accounts.
    secret: str | Issuer
    project: str = "admin"
    roles: Sequence[str] = ("admin", "member", "reader")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def token(self) -> str:
        if isinstance(self.secret, str):
            return f"{self.secret}:{self.project}:{','.join(self.roles)}"
        return self.secret.token(self.project, self.roles)

    def as_project(self, project: str, roles: Sequence[str] = ("member", "reader")) -> "Api":
        return replace(self, project=project, roles=roles)

    def client_environment(self) -> dict[str, str]:
        """Returns the variables that point the `openstack` client here."""
        if isinstance(self.secret, str):
            return {"OS_AUTH_TYPE": "admin_token", "OS_ENDPOINT": self.url, "OS_TOKEN": self.token}
        return {"OS_AUTH_TYPE": "v3token", "OS_AUTH_URL": self.secret.url, "OS_TOKEN": self.token}

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Send one request to a path below /v2.0/; raise ApiError unless it succeeds."""
        headers = {"X-Auth-Token": self.token, "Content-Type": "application/json"}
        payload = None if body is None else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        try:
            connection.request(method, f"/v2.0/{path.lstrip('/')}", payload, headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 400:
            try:
                message = json.loads(text)["NeutronError"]["message"]
            except (ValueError, LookupError, TypeError):
                message = text
            raise ApiError(f"{method} {path}", response.status, message)
        return json.loads(text) if text else None

    def create(self, kind: str, /, **fields: object) -> Resource:
        return dict(self.request("POST", _path(kind), {kind: fields})[kind])

    def create_many(self, kind: str, items: Sequence[Mapping[str, object]]) -> list[Resource]:
        return list(self.request("POST", _path(kind), {_plural(kind): items})[_plural(kind)])

    def show(self, kind: str, id: str) -> Resource:
        return dict(self.request("GET", f"{_path(kind)}/{id}")[kind])

    def find(self, kind: str, /, **filters: object) -> list[Resource]:
        query = urlencode(filters, doseq=True)
        return list(self.request("GET", f"{_path(kind)}?{query}")[_plural(kind)])

    def update(self, kind: str, id: str, /, **fields: object) -> Resource:
        return dict(self.request("PUT", f"{_path(kind)}/{id}", {kind: fields})[kind])

    def delete(self, kind: str, id: str) -> None:
        self.request("DELETE", f"{_path(kind)}/{id}")

    def create_network(
        self, *cidrs: str, type: str = "vxlan", dhcp: bool = False, **fields: object
    ) -> Resource:
        """Makes a network with a subnet for each CIDR. Only an admin can make "vlan" and "flat"."""
        if type != "vxlan":
            fields |= {"provider:network_type": type, "provider:physical_network": PHYSNET}
        network = self.create("network", **fields)
        for cidr in cidrs:
            subnet = self.create(
                "subnet",
                network_id=network["id"],
                project_id=network["project_id"],
                cidr=cidr,
                ip_version=6 if ":" in cidr else 4,
                enable_dhcp=dhcp,
                **_allocation_pool(cidr),
            )
            network["subnets"].append(subnet["id"])
        return network

    def create_group(self, name: str = "", **fields: object) -> Resource:
        return self.create("security_group", name=name, **fields)

    def create_rule(
        self,
        group: Resource,
        protocol: str | None = None,
        port: int | None = None,
        **fields: object,
    ) -> Resource:
        """Makes an IPv4 ingress rule, unless `fields` say otherwise."""
        rule = {"security_group_id": group["id"], "direction": "ingress", "protocol": protocol}
        ports = {"port_range_min": port, "port_range_max": port}
        return self.create("security_group_rule", **(rule | ports | fields))

    def create_port(
        self, network: Resource, groups: Sequence[Resource], host: str = "", **fields: object
    ) -> Resource:
        """Makes a port for a VM. Only an admin can bind it to a `host`."""
        port: Resource = {
            "network_id": network["id"],
            "device_owner": "compute:nova",
            "security_groups": [group["id"] for group in groups],
        }
        if host:
            port["binding:host_id"] = host
        return self.create("port", **(port | fields))

    def set_groups(self, port: Resource, groups: Sequence[Resource]) -> Resource:
        return self.update("port", port["id"], security_groups=[group["id"] for group in groups])

    def change_addresses(self, action: str, address_group: Resource, *addresses: str) -> Resource:
        """`action` is "add" or "remove"."""
        path = f"address-groups/{address_group['id']}/{action}_addresses"
        return dict(self.request("PUT", path, {"addresses": addresses})["address_group"])

    def status(self, group: Resource) -> Resource:
        path = f"security-groups/{group['id']}/status"
        return dict(self.request("GET", path)["security_group_status"])

    def usage(self, group: Resource) -> Resource:
        path = f"security-groups/{group['id']}/usage"
        return dict(self.request("GET", path)["security_group_usage"])

    def traffic(self, **query: object) -> Resource:
        path = f"security-group-traffic?{urlencode(query)}"
        return dict(self.request("GET", path)["security_group_traffic"])


def _allocation_pool(cidr: str) -> dict[str, object]:
    """Neutron picks addresses at random. This leaves the others to callers who name their own.

    In a /24 it picks from 100 to 199, and in an IPv6 subnet from above ``::ffff``.
    """
    network = ipaddress.ip_network(cidr, strict=False)
    if network.num_addresses == 2**8:
        first, last = network[100], network[199]
    elif network.version == 6 and network.num_addresses > 2**16:
        first, last = network[2**16], network[-1]
    else:
        return {}
    return {"allocation_pools": [{"start": str(first), "end": str(last)}]}
