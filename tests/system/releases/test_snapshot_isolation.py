"""Each release's oslo.db must take MariaDB's error 1020 for a conflict, and the retries suffice."""

import functools
from concurrent import futures

import pytest

from networking_fastsg.sandbox import wait_until
from tests.fixtures import contention, races
from tests.fixtures.interleaving import PATIENCE, database_set_to, status_of


@pytest.fixture(scope="module")
def database(cloud):
    with database_set_to(cloud.database, "snapshot-isolation"):
        yield cloud.database


def test_the_revision_does_not_run_out_of_retries(database):
    contention.assert_slow_passes_win(database.url)


def test_guarded_requests_for_one_group_do_not_run_out_of_retries(cloud, database):
    admin, tenant = cloud.api, cloud.api.as_project("tenant")
    group, provider = tenant.create_group(), admin.create_group(provider_class="provider")
    join = races.joining_with_a_range(admin, group)
    requests = []
    for port in range(1, 9):
        rule = functools.partial(tenant.create_rule, group, "tcp", port)
        naming = functools.partial(admin.create_rule, provider, remote_group_id=group["id"])
        requests += [rule, functools.partial(rule, direction="egress")]
        requests += [join, functools.partial(naming, "tcp", port)]
    marks = {service: service.log_mark() for service in cloud.server.services}

    with futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(status_of, requests)) == {200}
    waiting = "SELECT 1 FROM fastsg_markers WHERE kind != 'audit'"
    wait_until(lambda: not database.sql(waiting), "publishing", timeout=PATIENCE)
    assert not database.sql("SELECT 1 FROM fastsg_failures")
    assert not [it.name for it, mark in marks.items() if "exceeded retry limit" in it.log(mark)]
