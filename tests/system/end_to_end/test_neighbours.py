"""What one project does, and what another on the same host notices of it."""

import concurrent.futures
import itertools
import threading
import types
import uuid

import pytest

from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures.rest import Caller, scopes_removed
from tests.system.end_to_end.observing import PATIENCE, wait_published, wait_shut, withheld

INGRESS = TABLES["ingress"]


@pytest.fixture
def site(cloud, tenant):
    """A noisy and a quiet project, each with a VM on the first compute, and a client of both."""
    home = cloud.computes[0]
    network = cloud.api.create_network("10.0.0.0/24")
    cloud.api.update("network", network["id"], shared=True)
    client = home.plug(cloud.api.create_port(network, [], port_security_enabled=False))

    def project():
        api = Caller(tenant.port, tenant.secret).as_project(uuid.uuid4().hex)
        group = api.create_group()
        vm = home.plug(api.create_port(network, [group]))
        return types.SimpleNamespace(
            api=api, group=group, vm=vm, door=lambda port: client.to(vm, "udp", port)
        )

    return types.SimpleNamespace(
        home=home, network=network, client=client, noisy=project(), quiet=project()
    )


def opened(site, port):
    rule = site.quiet.api.create_rule(site.quiet.group, "udp", port)
    assert site.quiet.door(port).passes(PATIENCE)
    return rule


def status_becomes(project, group, wanted):
    def reached():
        status = project.api.status(group)
        return status["status"] == wanted and status

    return wait_until(reached, f"the status to be {wanted}", PATIENCE)


def cidrs(block, count):
    return [f"172.{16 + block}.{n >> 8}.{n & 255}/32" for n in range(count)]


def test_an_id_means_the_same_object_however_it_is_spelled(cloud, site):
    noisy, address = site.noisy, f"{site.client.address()}/32"
    rule, addresses = opened(site, 1), noisy.api.create("address_group")
    shouted = {"id": noisy.group["id"].upper()}
    noisy.api.create_rule(noisy.group, "udp", 2, remote_address_group_id=addresses["id"].upper())
    status_becomes(noisy, noisy.group, "applied")

    for spelling in (addresses["id"].upper(), addresses["id"] + "%20"):
        noisy.api.change_addresses("add", {"id": spelling}, address)
        assert noisy.door(2).passes(PATIENCE)
        noisy.api.change_addresses("remove", {"id": spelling}, address)
        wait_shut(noisy.door(2))
    site.quiet.api.delete("security_group_rule", rule["id"].upper())
    wait_shut(site.quiet.door(1))

    listed = noisy.api.create_rule(shouted, "udp", 3)
    assert noisy.door(3).passes(PATIENCE)
    status_becomes(noisy, shouted, "applied")
    noisy.api.delete("security_group_rule", listed["id"])
    wait_shut(noisy.door(3))
    assert not cloud.database.sql("SELECT * FROM fastsg_failures")


def test_rows_and_markers_that_were_stored_with_odd_spellings_are_enforced(cloud, site):
    noisy, sql = site.noisy, cloud.database.sql
    addresses = noisy.api.create("address_group")
    odd = addresses["id"].upper().replace("A", "Á").replace("E", "É")
    cloud.bulk.rules(
        noisy.group | {"id": noisy.group["id"].upper()},
        [
            {
                "id": (rule_id := str(uuid.uuid4())),
                "remote_address_group_id": addresses["id"].upper(),
            }
        ],
    )
    mark = "INSERT INTO fastsg_markers (kind, source, created_at) VALUES (%s, %s, UTC_TIMESTAMP())"
    sql(mark, "rules", rule_id.upper())
    status_becomes(noisy, noisy.group, "applied")
    assert not noisy.door(1).passes()

    insert = "INSERT INTO address_associations (address, address_group_id) VALUES (%s, %s)"
    sql(insert, f"{site.client.address()}/32", odd)
    sql(mark, "addresses", odd)
    assert noisy.door(1).passes(PATIENCE)


def test_a_scope_takes_a_project_as_the_database_does(cloud, site):
    admin, project = Caller(cloud.api.port, cloud.api.secret), site.noisy.api.project
    with scopes_removed(admin) as scoped:
        group = scoped("project", project_id=project.upper())
        admin.create_rule(group, "udp", 1)
        assert site.noisy.door(1).passes(PATIENCE)
        admin.update(
            "security_group",
            group["id"],
            provider_scope="cloud",
            provider_exempt_projects=[project.upper()],
        )
        assert site.quiet.door(1).passes(PATIENCE)
        wait_shut(site.noisy.door(1))


def test_what_cannot_be_published_fails_its_own_group_and_no_other(cloud, site):
    noisy, quiet, rule = site.noisy, site.quiet, opened(site, 1)
    kept = noisy.api.create_rule(noisy.group, "udp", 1)
    assert noisy.door(1).passes(PATIENCE)
    unheld = noisy.api.create_group()

    def failed_sources():
        shown = cloud.api.request("GET", "security-group-publisher")
        return shown["security_group_publisher"]["failed_sources"]

    with withheld(cloud, noisy.group), withheld(cloud, unheld):
        stuck = noisy.api.create_rule(noisy.group, "udp", 2)
        site.home.plug(noisy.api.create_port(site.network, [unheld]), wait=False)
        [cause] = status_becomes(noisy, noisy.group, "failed")["causes"]
        assert stuck["id"] in cause
        status_becomes(noisy, unheld, "failed")
        assert failed_sources() == 2

        quiet.api.delete("security_group_rule", rule["id"])
        noisy.api.delete("security_group_rule", kept["id"])
        wait_shut(quiet.door(1))
        wait_shut(noisy.door(1))
        assert status_becomes(quiet, quiet.group, "applied")["counts"]["applied"] == 1
        assert not noisy.door(2).passes()
    assert noisy.door(2).passes(PATIENCE)
    status_becomes(noisy, unheld, "applied")
    assert failed_sources() == 0


@pytest.mark.long
def test_a_revocation_and_a_new_port_overtake_a_large_load(cloud, site):
    noisy, quiet, switch = site.noisy, site.quiet, site.home.switch
    size, rule = 45_000, opened(site, 1)
    own = f"{site.client.address()}/32"
    loads = cloud.bulk.address_groups(noisy.api.project, [cidrs(0, size), [*cidrs(1, size), own]])
    fresh = quiet.api.create_group()
    port = quiet.api.create_port(site.network, [fresh])

    def loaded():
        """Not all member flows: those of earlier tests may go meanwhile."""
        sets = (f"table={INGRESS.member},xxreg3=0x{it['id'].replace('-', '')}" for it in loads)
        return sum(map(switch.flow_count, sets))

    with switch.flow_mods() as mods:
        rules = [
            noisy.api.create_rule(noisy.group, "udp", 1, remote_address_group_id=load["id"])
            for load in loads
        ]
        wait_until(lambda: loaded() > SLICE, "the load to begin", 300, interval=0.2)
        quiet.api.delete("security_group_rule", rule["id"])
        site.home.plug(port)
        assert loaded() < 2 * size
        assert not quiet.door(1).passes()
        assert noisy.api.status(noisy.group)["status"] == "pending"
        status_becomes(quiet, quiet.group, "applied")
        assert noisy.door(1).passes(600)
        wait_until(lambda: loaded() > 2 * size, "the rest", 600, interval=1)

    # Each set was switched on by its group's flow, after the last of its members.
    mods, own_group = list(mods), f"{int(noisy.group['id'][:8], 16):#x}"
    for load in loads:
        register = f"{int(load['id'][:8], 16):#x}"
        members = [
            n for n, m in enumerate(mods) if m.table == INGRESS.member and register in m.text
        ]
        switched_on = next(
            n
            for n, m in enumerate(mods)
            if m.table == INGRESS.by_headers.group
            and own_group in m.text
            and register[2:] in m.text
        )
        assert len(members) in (size, size + 1)
        assert switched_on > members[-SLICE - 1]
    assert max(switch_bundles(mods)) <= 2 * SLICE

    # The large table is verified in parts, which together miss nothing.
    switch.ofctl("del-flows", "br-int", f"table={INGRESS.member},ip,nw_src=172.16.0.7")
    switch.ofctl("add-flow", "br-int", f"table={INGRESS.member},priority=7,actions=drop")
    assert fastsg_ctl(site.home, "resync", "--timeout", 300, "--wait", 120).returncode == 0
    assert switch.flows(f"table={INGRESS.member},ip,nw_src=172.16.0.7")
    assert not [it for it in switch.flows(f"table={INGRESS.member}") if "=drop" in it]

    for each in rules:
        noisy.api.delete("security_group_rule", each["id"])
    wait_shut(noisy.door(1))
    wait_until(lambda: not loaded(), "the sets to go", 300, interval=1)


def switch_bundles(mods):
    """All messages of a bundle have its id."""
    return [len(list(its)) for _, its in itertools.groupby(mods, key=lambda mod: mod.xid)]


def test_revocations_and_a_new_port_get_through_while_another_project_churns(cloud, site):
    noisy, quiet, done = site.noisy, site.quiet, threading.Event()
    addresses = noisy.api.create("address_group")
    noisy.api.create_rule(noisy.group, "udp", 1, remote_address_group_id=addresses["id"])
    rounds = []

    def churn():
        while len(rounds) < 1_000 and not done.is_set():
            noisy.api.change_addresses("add", addresses, *cidrs(0, 20))
            noisy.api.change_addresses("remove", addresses, *cidrs(0, 20))
            rounds.append(True)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        try:
            wait_until(lambda: rounds, "the churn to begin")
            for port in (1, 2, 3):
                quiet.api.delete("security_group_rule", opened(site, port)["id"])
                wait_shut(quiet.door(port))
                status_becomes(quiet, quiet.group, "applied")
            site.home.plug(quiet.api.create_port(site.network, [quiet.api.create_group()]))
            assert not churning.done()
        finally:
            done.set()
        churning.result()
    wait_published(cloud)
