"""A port's fixed addresses and DHCP options are bounded."""

from networking_fastsg.model import limits
from tests.fixtures.rest import refusal
from tests.server.in_process.base import statements


def options(*names, value="x"):
    return {"extra_dhcp_opts": [{"opt_name": str(it), "opt_value": value} for it in names]}


def test_a_long_list_is_refused_before_anything_is_written(tenant, database):
    network = tenant.create_network("10.0.0.0/16")
    port = tenant.create_port(network, [])
    addresses = {"fixed_ips": [{"subnet_id": network["subnets"][0]}] * 501}
    for fields, message in (
        (addresses, "501 fixed addresses; the limit is 500"),
        (options(*range(25_000)), "25000 DHCP options; the limit is 500"),
    ):
        with statements(database) as seen:
            with refusal(409, message):
                tenant.create_port(network, [], **fields)
            with refusal(409, message):
                tenant.update("port", port["id"], **fields)
        assert not [it for it in seen if it.startswith(("INSERT", "UPDATE"))]


def test_options_count_over_all_updates_and_can_always_shrink(tenant, monkeypatch):
    def update(fields):
        return len(tenant.update("port", port["id"], **fields)["extra_dhcp_opts"])

    port = tenant.create_port(tenant.create_network(), [], **options(1, 2, 3, 4, 5))
    monkeypatch.setattr(limits, "MAX_DHCP_OPTIONS_PER_PORT", 3)
    assert update(options(1, value="changed")) == 5
    assert update(options(1, 2, 3, value=None)) == 2
    assert update(options(5, 6)) == 3
    with refusal(409, "4 DHCP options; the limit is 3"):
        update(options(7))
