"""API workers die or race, and the database fails, goes back in time or is changed unseen."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest

from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.machine import processes
from tests.fixtures import logs
from tests.fixtures.controls import add_workers
from tests.system.faults.checks import Door, hitless, plug, remove, waiting
from tools.soak.comparison import differences, wait_right
from tools.soak.interception import Updates


def markers(cloud):
    return cloud.database.sql("SELECT * FROM fastsg_markers WHERE kind != 'audit'")


@contextlib.contextmanager
def publishers_held(cloud):
    with cloud.database.transaction() as cursor:
        cursor.execute("SELECT * FROM fastsg_state FOR UPDATE")
        yield


def test_a_worker_dies_between_commit_and_publish(cloud, scene, change, recovers):
    api = cloud.server.api
    with hitless(scene):
        with publishers_held(cloud):
            change.make()
            api.kill_workers(api.worker_pids())
            assert len(markers(cloud)) == 2
        recovers()
    assert change.is_in_force()
    assert not markers(cloud)


def test_a_worker_dies_between_publish_and_cast(cloud, scene, recovers):
    """The worker is frozen while the database holds up its publisher's commit."""
    api, door = cloud.server.api, Door(scene).open()
    updates = Updates(cloud.broker, scene.home.host)
    with hitless(scene), updates.diverted():
        with contextlib.ExitStack() as stack:
            backup = stack.enter_context(cloud.database.transaction())
            with publishers_held(cloud):
                stack.enter_context(cloud.server.periodic.paused())
                door.revoke()
                held = wait_until(lambda: waiting(cloud, "UPDATE fastsg_state"), "the publisher")
                backup.execute("BACKUP STAGE START")
                backup.execute("BACKUP STAGE BLOCK_COMMIT")
            wait_until(lambda: held & waiting(cloud, "COMMIT"), "the publisher's commit")
            workers = api.worker_pids()
            processes.send(workers, signal.SIGSTOP)
            backup.execute("BACKUP STAGE END")
            wait_until(lambda: not markers(cloud), "the commit to go through")
            processes.send(workers, signal.SIGKILL)
        recovers()
        assert not updates.caught()
    assert door.is_shut()


@pytest.fixture(scope="module")
def four_workers(cloud):
    wait_until(lambda: cloud.api.find("network") is not None, "the API")
    add_workers(cloud.server.api, 3)


@contextlib.contextmanager
def changing_at_once(cloud, scene):
    """Four clients each add and remove rules and members of one group; none may be refused."""

    def work(doors):
        for kept, dropped in doors:
            dropped.grant()
            port = cloud.api.create_port(scene.network, [scene.group])
            kept.grant()
            dropped.revoke()
            cloud.api.delete("port", port["id"])

    shares = [[(Door(scene), Door(scene)) for _ in range(3)] for _ in range(4)]
    mark = cloud.server.periodic.log_mark()
    with ThreadPoolExecutor(4) as clients:
        results = clients.map(work, shares)
        yield
        list(results)
    wait_right(cloud)
    assert all(kept.path.passes(timeout=30) for share in shares for kept, _ in share)
    assert not logs.lines_with(cloud.server.periodic.log(mark), "repairing")


def test_four_workers_change_one_group(cloud, scene, four_workers):
    with hitless(scene), changing_at_once(cloud, scene):
        assert len(cloud.server.api.worker_pids()) == 4


@contextlib.contextmanager
def deadlocking(database, *tables):
    """Every fifth row that is put into one of these tables meets MariaDB's deadlock error."""
    for table in tables:
        database.sql(f"CREATE SEQUENCE rows_{table}")
        database.sql(
            f"CREATE TRIGGER deadlock_{table} BEFORE INSERT ON {table} FOR EACH ROW"
            f" IF NEXTVAL(rows_{table}) % 5 = 0 THEN"
            " SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213,"
            " MESSAGE_TEXT = 'Deadlock found when trying to get lock'; END IF"
        )
    try:
        yield
    finally:
        for table in tables:
            database.sql(f"DROP TRIGGER deadlock_{table}")
    for table in tables:
        assert database.sql(f"SELECT NEXTVAL(rows_{table}) AS n")[0]["n"] > 5
        database.sql(f"DROP SEQUENCE rows_{table}")


def test_deadlocks_in_our_tables_fail_no_request(cloud, scene, four_workers, recovers):
    with hitless(scene), deadlocking(cloud.database, "fastsg_markers", "fastsg_entries"):
        with changing_at_once(cloud, scene):
            wait_until(lambda: markers(cloud), "the first change")
        recovers()


def test_the_database_dies_with_changes_unpublished(cloud, scene, change, recovers):
    with hitless(scene):
        with pytest.raises(pymysql.OperationalError), publishers_held(cloud):
            change.make()
            assert len(markers(cloud)) == 2
            cloud.database.sql("FLUSH ENGINE LOGS")  # The sandbox's database is lax about that.
            cloud.database.kill()
        cloud.database.start()
        recovers()
        Door(scene).open()
    assert change.is_in_force()


def revision(cloud):
    return cloud.database.sql("SELECT revision FROM fastsg_state")[0]["revision"]


@pytest.mark.parametrize("revisions", ["behind the hosts", "caught up"])
def test_hosts_follow_a_restored_database(cloud, scene, change, recovers, revisions):
    """If the server counts up to the hosts' revision again, the number alone looks right."""
    server, group = cloud.server, cloud.api.create_group()
    vm = plug(scene)
    by_group = Door(scene, vm, group).grant()
    backup = cloud.database.backup()
    change.make()
    cloud.api.set_groups(vm.port, [group])
    assert change.is_in_force()
    assert by_group.path.passes(timeout=60)
    wait_right(cloud)

    with hitless(scene):
        with server.rpc.paused(), server.periodic.paused():
            reached = revision(cloud)
            cloud.database.restart()  # Ends the paused workers' transactions.
            cloud.database.restore(backup)
            assert revision(cloud) < reached
            if revisions == "caught up":
                wait_until(
                    lambda: cloud.api.create_group() and revision(cloud) >= reached, "revisions"
                )
            assert differences(cloud)
        recovers(change.revoked.path)
    assert change.granted.is_shut()
    assert by_group.is_shut()
    remove(scene, vm)


def test_changes_made_while_the_plugin_was_off_arrive_when_it_is_on(cloud, scene, change, recovers):
    server = cloud.server
    with hitless(scene):
        server.kill()
        server.fastsg = False
        try:
            server.api.start()
            change.make()
            assert not markers(cloud)
            assert change.revoked.path.passes(timeout=30)
        finally:
            server.kill()
            server.fastsg = True
            server.start()
        recovers()
    assert change.is_in_force()
