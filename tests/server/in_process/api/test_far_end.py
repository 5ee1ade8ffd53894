"""Which port the client takes to be at an address, on Neutron's own API with routers."""

import ipaddress
import json
from urllib.parse import urlencode

import pytest
import requests

from networking_fastsg.client import far_end
from networking_fastsg.sandbox import ApiError
from tests.fixtures.rest import new_project

NEAR, BESIDE, ROUTED = "10.0.0.5", "10.0.0.21", "10.1.0.21"


@pytest.fixture
def server_settings():
    return {"service_plugins": ("fastsg", "router", "flavors")}


class Client:
    """The SDK's `get`, on the in-process server."""

    def __init__(self, caller):
        self._caller = caller

    def get(self, path, params):
        response = requests.Response()
        try:
            body = self._caller.request("GET", f"{path}?{urlencode(params, doseq=True)}")
            response.status_code = 200
        except ApiError as error:
            body, response.status_code = {}, error.status
        response._content = json.dumps(body).encode()
        return response


def port_with(caller, network, address, **fields):
    return caller.create_port(network, [], fixed_ips=[{"ip_address": address}], **fields)


def found(caller, near, address):
    """The port's id, or why there is none."""
    address, own = (ipaddress.ip_address(it) for it in (address, NEAR))
    try:
        return far_end.port_at(Client(caller), address, near, own)["id"]
    except far_end.NotFoundError as error:
        return str(error)


def attach(caller, router, network):
    [subnet] = caller.find("subnet", network_id=network["id"])
    path = f"routers/{router['id']}/add_router_interface"
    caller.request("PUT", path, {"subnet_id": subnet["id"]})


def test_on_its_network_only_an_address_that_one_port_has_is_resolved(admin, tenant):
    network, overlapping = (tenant.create_network("10.0.0.0/24") for _ in range(2))
    near = port_with(tenant, network, NEAR)
    port_with(tenant, overlapping, BESIDE)
    assert "no port" in found(tenant, near, BESIDE)
    beside = port_with(tenant, network, BESIDE)
    assert found(tenant, near, BESIDE) == found(admin, near, BESIDE) == beside["id"]
    assert "own address" in found(tenant, near, NEAR)
    assert "many receivers" in found(tenant, near, "224.0.0.18")
    port_with(admin, network, "10.0.0.22", device_owner="network:floatingip")
    assert "translates" in found(admin, near, "10.0.0.22")
    port_with(tenant, network, "10.0.0.6", allowed_address_pairs=[{"ip_address": "10.0.0.20/31"}])
    assert "address pair" in found(tenant, near, BESIDE)


def test_a_port_that_the_caller_cannot_see_is_like_none(admin, tenant):
    network = admin.create_network("10.0.0.0/24", shared=True)
    near = port_with(admin, network, NEAR, project_id=tenant.project)
    without = found(tenant, near, BESIDE)
    hidden = port_with(admin, network, BESIDE, project_id=new_project())
    assert found(tenant, near, BESIDE) == without
    assert found(admin, near, BESIDE) == hidden["id"]


def test_another_network_counts_only_behind_the_gateway_and_without_a_static_route(tenant):
    network = tenant.create_network("10.0.0.0/24")
    routed, apart = (tenant.create_network("10.1.0.0/24") for _ in range(2))
    near = port_with(tenant, network, NEAR)
    _, far = (port_with(tenant, it, ROUTED) for it in (apart, routed))
    router = tenant.create("router")
    attach(tenant, router, network)
    attach(tenant, tenant.create("router"), apart)
    assert "not on the port's network" in found(tenant, near, ROUTED)
    attach(tenant, router, routed)
    assert found(tenant, near, ROUTED) == far["id"]

    def routes(cidr):
        return [{"destination": cidr, "nexthop": "10.0.0.9"}]

    tenant.update("router", router["id"], routes=routes("10.0.0.0/8"))
    assert found(tenant, near, ROUTED) == far["id"]
    tenant.update("router", router["id"], routes=routes("10.1.0.16/28"))
    assert "static route" in found(tenant, near, ROUTED)
    tenant.update("router", router["id"], routes=[])
    tenant.update("subnet", near["fixed_ips"][0]["subnet_id"], host_routes=routes("10.0.0.0/8"))
    assert "static route" in found(tenant, near, ROUTED)
