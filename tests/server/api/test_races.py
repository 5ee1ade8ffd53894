"""Requests that meet a concurrent one, on MariaDB's real locks."""

from concurrent import futures

import pytest
import requests

from networking_fastsg.sandbox import wait_until
from tests.fixtures.interleaving import status_of
from tests.fixtures.rest import refusal, rule_body

WAITING = "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"


def behind(database, statement, group, request):
    """Makes the request while another transaction holds the row that the statement writes."""
    with futures.ThreadPoolExecutor() as pool:
        with database.transaction() as other:
            other.execute(statement, [group["id"]])
            held = pool.submit(request)
            # InnoDB refreshes that table only after 0.1 s without a reader.
            wait_until(lambda: held.done() or database.sql(WAITING), "the request", interval=0.2)
        return held.result()


def test_rule_in_flight_does_not_land_after_a_promotion(api_cloud, tenant):
    group = tenant.create_group()
    promotion = (
        "INSERT INTO fastsg_security_groups (security_group_id, provider_class)"
        " VALUES (%s, 'provider')"
    )
    with refusal(403, "is a provider group"):
        behind(api_cloud.database, promotion, group, lambda: tenant.create_rule(group, "tcp", 22))


def test_scope_in_flight_does_not_land_after_a_demotion(api_cloud, admin):
    group = admin.create_provider_group()
    demotion = (
        "UPDATE fastsg_security_groups SET provider_class = 'tenant' WHERE security_group_id = %s"
    )

    def set_scope():
        admin.update("security_group", group["id"], provider_scope="cloud")

    with refusal(400, "Only a provider group"):
        behind(api_cloud.database, demotion, group, set_scope)


@pytest.mark.parametrize(
    "change",
    [
        {"provider_class": "tenant"},
        {"provider_exempt_projects": ["a"]},
        {"provider_scope": "project"},
    ],
)
def test_if_match_guards_an_update_of_only_our_attributes(admin, change):
    group = admin.create_provider_group()

    def put(revision):
        return requests.put(
            f"{admin.url}/v2.0/security-groups/{group['id']}",
            json={"security_group": change},
            headers={"X-Auth-Token": admin.token, "If-Match": f"revision_number={revision}"},
            timeout=60,
        ).status_code

    assert put(group["revision_number"] - 1) == 412
    assert admin.show("security_group", group["id"]) == group
    assert put(group["revision_number"]) == 200
    admin.update("security_group", group["id"], provider_scope="none")


def test_monitor_sees_a_change_that_cannot_be_published(api_cloud, admin):
    group = admin.create_group()

    def age():
        reply = admin.request("GET", "security-group-publisher")
        return reply["security_group_publisher"]["oldest_marker_age"]

    wait_until(lambda: age() == 0, "earlier changes to be published")
    with api_cloud.database.transaction() as other_publisher:
        assert other_publisher.execute("SELECT * FROM fastsg_state FOR UPDATE")
        admin.create_rule(group, "tcp", 22)
        wait_until(lambda: age() > 0, "the change to age")
        status = admin.status(group)
        assert (status["status"], status["unpublished"]) == ("pending", True)
    wait_until(lambda: age() == 0, "the change to be published")
    assert admin.status(group)["status"] == "applied"


@pytest.mark.parametrize("size", [1, 3])
def test_of_requests_that_race_for_one_rule_only_one_gets_it(api_cloud, tenant, size):
    group = tenant.create_group()

    def create(protocol):
        rules = [rule_body(group, port + 1) | {"protocol": protocol} for port in range(size)]
        if size == 1:
            return status_of(lambda: tenant.create("security_group_rule", **rules[0]))
        return status_of(lambda: tenant.create_many("security_group_rule", rules))

    with futures.ThreadPoolExecutor() as pool:
        with api_cloud.database.transaction() as other:
            other.execute("SELECT 1 FROM securitygroups WHERE id = %s FOR UPDATE", [group["id"]])
            racing = [pool.submit(create, protocol) for protocol in ("tcp", "6")]
            wait_until(lambda: len(api_cloud.database.sql(WAITING)) == 2, "both", interval=0.2)
        assert sorted(it.result() for it in racing) == [200, 409]
    stored = tenant.find("security_group_rule", security_group_id=group["id"], direction="ingress")
    assert len(stored) == size
