"""The guards against a concurrent request, on MariaDB's real locks."""

from concurrent import futures

from networking_fastsg.sandbox import wait_until
from tests.server.rest import refusal

WAITING = "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"


def test_rule_in_flight_does_not_land_after_a_promotion(api_cloud, tenant):
    group = tenant.create_group()
    database = api_cloud.database
    with futures.ThreadPoolExecutor() as pool:
        with database.transaction() as promotion:
            promotion.execute(
                "INSERT INTO fastsg_security_groups (security_group_id, provider_class)"
                " VALUES (%s, 'provider')",
                [group["id"]],
            )
            rule = pool.submit(tenant.create_rule, group, "tcp", 22)
            # InnoDB refreshes that table only after 0.1 s without a reader.
            wait_until(lambda: rule.done() or database.sql(WAITING), "the rule", interval=0.2)
        with refusal(403, "is a provider group"):
            rule.result()
