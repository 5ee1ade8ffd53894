"""What nobody needs is collected. The tests age the rows instead of waiting for `retention`."""

from networking_fastsg.model import messages
from networking_fastsg.model.calls import ReadRequest
from networking_fastsg.model.encoding import encode
from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox import wait_until
from tests.system.faults.checks import Door, hitless, plug, remove
from tools.soak.interception import deliver

LONG_AGO = "2000-01-01"


def rows(cloud, table, column, pattern):
    return cloud.database.sql(f"SELECT * FROM fastsg_{table} WHERE {column} LIKE %s", pattern)


def wait_gone(cloud, table, column, pattern):
    what = f"{pattern} to leave {table}"
    wait_until(lambda: not rows(cloud, table, column, pattern), what, 120, interval=0.2)


def wait_forgotten(cloud, hosts):
    def forgotten():
        cloud.database.sql(
            "UPDATE fastsg_hosts SET seen_at = %s WHERE host LIKE %s", LONG_AGO, hosts
        )
        return not rows(cloud, "hosts", "host", hosts)

    wait_until(forgotten, f"{hosts} to be forgotten", 120, interval=0.5)
    assert not rows(cloud, "followers", "host", hosts)


def test_the_sets_of_a_group_that_no_host_uses_are_collected(cloud, scene):
    group = cloud.api.create_group()
    cloud.api.create_rule(group, remote_group_id=group["id"])
    cloud.api.create_port(scene.network, [group])
    vm, its_sets = plug(scene, [group]), f"%:{group['id']}"
    assert len(rows(cloud, "followers", "set_name", its_sets)) == 2

    with hitless(scene):
        remove(scene, vm)
        wait_gone(cloud, "followers", "set_name", its_sets)
        assert rows(cloud, "entries", "set_name", its_sets)
        cloud.database.sql("UPDATE fastsg_sets SET used_at = %s", LONG_AGO)
        wait_gone(cloud, "sets", "name", its_sets)
    assert not rows(cloud, "entries", "set_name", its_sets)
    assert len(rows(cloud, "sets", "name", f"%:{scene.group['id']}")) == 2

    cloud.api.create_rule(group, "tcp", 80)
    wait_gone(cloud, "markers", "kind", "%")
    assert not rows(cloud, "entries", "set_name", its_sets)


def test_a_host_that_was_forgotten_finds_out(cloud, scene, change, recovers):
    home = scene.home
    with hitless(scene):
        with home.agent.paused():
            wait_forgotten(cloud, home.host)
            change.make()
        recovers()
        mark = home.agent.log_mark()
        wait_until(
            lambda: Door(scene).open() and "Applied revision" in home.agent.log(mark), "updates"
        )
    assert change.is_in_force()


def test_changes_arrive_while_a_crowd_of_hosts_syncs_and_the_crowd_is_forgotten(
    cloud, scene, change, recovers
):
    request = encode(ReadRequest("", 0, {SetKind.RULES.of(scene.group["id"]): ""}))
    crowd = [
        {"method": "fetch", "version": "1.1", "args": {"host": f"crowd{n}", "request": request}}
        for n in range(200)
    ]
    with hitless(scene):
        deliver(cloud.broker, messages.SERVER_TOPIC, *crowd)
        wait_until(lambda: rows(cloud, "hosts", "host", "crowd%"), "the first of the crowd")
        change.make()
        recovers()
        # Only a sync that has had its turn after the crowd's can bring a new group.
        vm = plug(scene, [cloud.api.create_group()])
        wait_forgotten(cloud, "crowd%")
    assert change.is_in_force()
    remove(scene, vm)
