"""Stops a real request in the middle of its transaction, and changes the database's settings."""

import contextlib
from concurrent import futures

import pymysql

from networking_fastsg.sandbox import ApiError, wait_until

PATIENCE = 120
SETTINGS = {
    "repeatable-read": ("REPEATABLE-READ", "OFF"),
    "read-committed": ("READ-COMMITTED", "OFF"),
    "snapshot-isolation": ("REPEATABLE-READ", "ON"),
}
_NO_SUCH_CONNECTION = 1094


@contextlib.contextmanager
def database_set_to(database, name):
    def apply(level, snapshots):
        database.sql(
            "SET GLOBAL tx_isolation = %s, GLOBAL innodb_snapshot_isolation = %s", level, snapshots
        )
        _drop_connections(database)

    [before] = database.sql("SELECT @@tx_isolation, IF(@@innodb_snapshot_isolation, 'ON', 'OFF')")
    apply(*SETTINGS[name])
    try:
        yield
    finally:
        apply(*before.values())


def _drop_connections(database):
    """A connection keeps the settings that it began with."""
    others = (
        "SELECT id FROM information_schema.processlist"
        " WHERE db = 'neutron' AND user = 'root' AND id != CONNECTION_ID()"
    )
    for row in database.sql(others):
        try:
            database.sql("KILL CONNECTION %s", row["id"])
        except pymysql.OperationalError as error:
            if error.args[0] != _NO_SUCH_CONNECTION:
                raise


def status_of(request):
    try:
        request()
    except ApiError as error:
        return error.status
    return 200


def _waiting_requests(database):
    """Publishers wait too, for the revision and for markers."""
    query = (
        "SELECT 1 FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT'"
        " AND trx_query NOT RLIKE '^(UPDATE|DELETE FROM) fastsg_(state|markers|hosts|followers)'"
    )
    return len(database.sql(query))


@contextlib.contextmanager
def _gate(database, write, condition):
    """Such a write waits for whoever has locked the table `gate` on its node."""
    database.sql("CREATE TABLE gate (id INT PRIMARY KEY)")
    database.sql("INSERT INTO gate VALUES (1)")
    database.sql(
        f"CREATE TRIGGER gate BEFORE {write} FOR EACH ROW IF {condition} THEN"
        " SELECT id INTO @passed FROM gate LOCK IN SHARE MODE; END IF"
    )
    try:
        yield
    finally:
        database.sql("DROP TRIGGER gate")
        database.sql("DROP TABLE gate")


def interleave(database, first, write, second, condition="TRUE"):
    """Stops `first` before a write such as "INSERT ON ports", and makes `second` meanwhile.

    Returns the status of each, and whether `second` was answered while `first` stood still.
    """

    def wait_for(request, waits):
        # InnoDB refreshes its table of transactions only after 0.1 s without a reader.
        wait_until(
            lambda: request.done() or _waiting_requests(database) >= waits,
            "a request to end or to wait",
            timeout=PATIENCE,
            interval=0.15,
        )

    # The gate is dropped last: on Galera that would abort a request that still runs.
    with (
        _gate(database, write, condition),
        futures.ThreadPoolExecutor() as pool,
        database.transaction() as keeper,
    ):
        keeper.execute("SELECT id FROM gate FOR UPDATE")
        stopped = pool.submit(status_of, first)
        wait_for(stopped, waits=1)
        assert not stopped.done(), f"It ended with {stopped.result()} before any {write}"
        other = pool.submit(status_of, second)
        wait_for(other, waits=2)
        overtook = other.done()
    return stopped.result(), other.result(), overtook
