"""Two real requests in a forced order, at each isolation level that clouds use."""

import uuid

import pytest

from networking_fastsg import options
from networking_fastsg.model.previous_release import RANKS
from tests.fixtures import contention, list_races, races
from tests.fixtures.interleaving import SETTINGS, database_set_to, interleave
from tests.server.in_process.publishing.driver import Follower

GROUP = "security_group"
LAST_WRITE = "INSERT ON fastsg_markers"


@pytest.fixture(scope="module", params=SETTINGS)
def database(request, upgrade):
    with database_set_to(upgrade.cloud.database, request.param):
        yield upgrade.cloud.database


@pytest.mark.parametrize("prepare", races.RACES)
def test_a_change_that_passed_its_guard_does_not_land_after_the_admins(
    database, admin, tenant, prepare
):
    race = prepare(admin, tenant)
    tenants, admins, admin_was_first = interleave(
        database, race.tenants, race.write, race.admins, races.by(tenant, race.write)
    )
    assert (tenants, admins) == (403 if admin_was_first else 200, 200)


@pytest.mark.parametrize("prepare", races.RACES)
def test_a_change_that_began_before_the_admins_commit_is_refused(database, admin, tenant, prepare):
    race = prepare(admin, tenant)
    outcome = interleave(
        database, race.admins, LAST_WRITE, race.tenants, races.by(admin, LAST_WRITE)
    )
    assert outcome == (200, 403, False)


@pytest.fixture(scope="module")
def published_lists(upgrade):
    """Lists are published from the time when a host first asks for them."""
    options.register()
    with contention.publishing_here(upgrade.cloud.database.url) as host:
        Follower(host, RANKS)


@pytest.mark.parametrize("case", list_races.CASES)
def test_a_change_that_began_before_its_port_was_listed_is_published_or_refused(
    database, published_lists, admin, tenant, case
):
    prepare, settings, statuses = list_races.CASES[case]
    group, change = admin.create_provider_group(**settings), prepare(tenant)
    list_races.assert_the_list_is_published_as_it_ends(database, admin, group, change, statuses)


def test_a_port_in_flight_holds_up_neither_its_groups_ports_nor_its_rules(database, tenant):
    group = tenant.create_group()
    first, second = (races.joining_with_a_range(tenant, group) for _ in range(2))
    network = tenant.create_network()

    def overtakes(request):
        # Only the first request to come this far is stopped.
        condition = f"GET_LOCK('{uuid.uuid4()}', 0)"
        *statuses, overtook = interleave(database, first, LAST_WRITE, request, condition)
        assert statuses == [200, 200]
        return overtook

    assert overtakes(lambda: (tenant.create_port(network, [group]), tenant.create_rule(group)))
    # Two ports with ranges seldom draw the same slot.
    assert any(overtakes(second) for _ in range(5))


@pytest.mark.parametrize(
    ("provider_class", "change"),
    [
        ("tenant", {"provider_class": "provider"}),
        ("provider", {"provider_class": "tenant"}),
        ("provider", {"provider_exempt_projects": ["a"]}),
    ],
)
def test_a_change_of_settings_behind_the_groups_deletion_is_not_found(
    database, admin, provider_class, change
):
    group_id = admin.create_group(provider_class=provider_class)["id"]
    outcome = interleave(
        database,
        lambda: admin.delete(GROUP, group_id),
        LAST_WRITE,
        lambda: admin.update(GROUP, group_id, **change),
    )
    assert outcome == (200, 404, False)
