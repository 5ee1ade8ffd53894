"""What a test can see of, or do to, the pipeline from outside."""

import contextlib
import re

from networking_fastsg.model import messages
from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.sandbox import wait_until
from tools.bench import hosts

# Long enough for a loaded machine. A path that works answers at once.
PATIENCE = 60


def has_group(compute, group):
    value = group["id"].replace("-", "")
    table = TABLES["ingress"].by_headers.group
    return bool(compute.switch.flows(f"table={table},xxreg2=0x{value}"))


def was_reported_up(compute, vm, since=None):
    return bool(re.search(rf"devices up \[[^]]*{vm.id}", compute.agent.log(since)))


def assert_joins_many_hosts(cloud, compute, group, join):
    """`join` adds a member, which the real host must get in one broadcast with simulated ones."""
    count = "SELECT COUNT(*) AS n FROM fastsg_entries WHERE set_name = %s"
    wait_published(cloud)
    members = cloud.database.sql(count, f"members:{group['id']}")[0]["n"]
    with hosts.simulated(cloud.broker, messages.MANY_HOSTS, group["id"], {}) as fleet:
        mark = compute.agent.log_mark()
        join()
        fleet.wait_members(members + 1)
        compute.agent.wait_logged(f"members:{group['id']} +1 -0", mark)
    assert {host.updates for host in fleet.hosts} == {1}
    assert all(host.broadcasts == 1 for host in fleet.hosts)


def wait_shut(path):
    wait_until(lambda: not path.passes(), f"{path} to be shut", PATIENCE)


def wait_published(cloud):
    query = "SELECT id FROM fastsg_markers WHERE kind != 'audit'"
    wait_until(lambda: not cloud.database.sql(query), "all changes to be published", PATIENCE)


@contextlib.contextmanager
def withheld(cloud, group):
    """The database refuses to publish a group's rules, so no host can have them."""
    name = f"withhold_{group['id'][:8]}"
    cloud.database.sql(
        f"CREATE TRIGGER {name} BEFORE INSERT ON fastsg_entries FOR EACH ROW "
        f"IF NEW.set_name = 'rules:{group['id']}' THEN SIGNAL SQLSTATE '45000'; END IF"
    )
    try:
        yield
    finally:
        cloud.database.sql(f"DROP TRIGGER {name}")


@contextlib.contextmanager
def queries_to(cloud):
    """A list that, after the block, holds every statement that the database ran meanwhile."""
    sql, queries = cloud.database.sql, []
    sql("SET GLOBAL log_output = 'TABLE', general_log = 'ON'")
    try:
        yield queries
    finally:
        sql("SET GLOBAL general_log = 'OFF'")
        queries += [row["argument"] for row in sql("SELECT argument FROM mysql.general_log")]
        sql("TRUNCATE mysql.general_log")
