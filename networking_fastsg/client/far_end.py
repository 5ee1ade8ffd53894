"""Finds the port that has an address, as seen from another port.

It makes only the caller's own requests, so it finds nothing that the caller may not see.
"""

import ipaddress
from collections.abc import Iterable, Mapping
from typing import Any

from openstack import exceptions as sdk_exceptions

from networking_fastsg.client import api

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Resource = Mapping[str, Any]

_ROUTER_INTERFACES = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
]
_TRANSLATING = ("network:floatingip", "network:router_gateway")
_PORT_FIELDS = [
    *("id", "network_id", "mac_address", "device_owner"),
    *("fixed_ips", "allowed_address_pairs"),
]


class NotFoundError(Exception):
    """Says why no one port is known to have the address."""


def port_at(network: Any, address: Address, near: Resource, near_address: Address) -> Resource:
    """`near` is the port at the other end, which uses `near_address`."""
    if address.is_multicast or address.packed == b"\xff" * 4:
        raise NotFoundError("it may have many receivers")
    subnets = list(api.listing(network, "subnets", network_id=near["network_id"]))
    network_id = near["network_id"]
    if not any(_has(it["cidr"], address) for it in subnets):
        own = [it for it in subnets if it["id"] == subnet_of(near, near_address)]
        network_id = _behind_gateway(network, address, own[0] if own else None)
    ports = list(api.listing(network, "ports", network_id=network_id, fields=_PORT_FIELDS))
    if subnet_of(near, address):
        raise NotFoundError("it is the port's own address")
    if any(
        _has(pair["ip_address"], address)
        for port in ports
        if port["id"] != near["id"] and not subnet_of(port, address)
        for pair in port.get("allowed_address_pairs") or ()
    ):
        raise NotFoundError("an allowed address pair has it, so it is not known which port uses it")
    owner = next((it for it in ports if subnet_of(it, address)), None)
    if owner is None:
        raise NotFoundError("no port that you can see has it")
    if owner["device_owner"] in _TRANSLATING:
        raise NotFoundError("it is a floating IP or a router's gateway, which translates it")
    return owner


def subnet_of(port: Resource, address: Address) -> str | None:
    """Returns None unless the address is a fixed address of the port."""
    own = (it for it in port["fixed_ips"] if ipaddress.ip_address(it["ip_address"]) == address)
    return next((it["subnet_id"] for it in own), None)


def _behind_gateway(network: Any, address: Address, subnet: Resource | None) -> str:
    """Returns the id of the network to which the subnet's router delivers the address."""
    unknown = NotFoundError("it is not on the port's network, or on one that you see on its router")
    if not (subnet and subnet["gateway_ip"]):
        raise unknown
    _require_no_route(subnet["host_routes"], address, 0)
    gateway = ipaddress.ip_address(subnet["gateway_ip"])
    interfaces = _interfaces(network, network_id=subnet["network_id"])
    router_id = next((it["device_id"] for it in interfaces if subnet_of(it, gateway)), None)
    if not router_id:
        raise unknown
    try:
        router = api.get(network, f"/routers/{router_id}")["router"]
    except (sdk_exceptions.NotFoundException, sdk_exceptions.ForbiddenException):
        raise unknown from None
    attached = _interfaces(network, device_id=router["id"])
    ids = sorted({fixed["subnet_id"] for it in attached for fixed in it["fixed_ips"]})
    found = [it for it in api.with_ids(network, "subnets", ids) if _has(it["cidr"], address)]
    if len(found) != 1:
        raise unknown
    _require_no_route(router.get("routes", ()), address, _network(found[0]["cidr"]).prefixlen)
    return str(found[0]["network_id"])


def _interfaces(network: Any, **query: str) -> list[dict[str, Any]]:
    return list(api.listing(network, "ports", device_owner=_ROUTER_INTERFACES, **query))


def _require_no_route(routes: Iterable[Resource], address: Address, length: int) -> None:
    """Raises if a static route covers the address.

    One shorter than `length` loses to the subnet.
    """
    destinations = (_network(route["destination"]) for route in routes)
    if any(address in it and it.prefixlen >= length for it in destinations):
        raise NotFoundError("a static route may lead it elsewhere")


def _has(cidr: str, address: Address) -> bool:
    try:
        return address in _network(cidr)
    except ValueError:
        # Neutron stores an address pair in spellings that only netaddr reads.
        return True


def _network(cidr: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    return ipaddress.ip_network(cidr, strict=False)
