"""Publishing code run in the test's own threads, on a cloud's real database."""

import contextlib
import itertools
import threading
import time
import uuid
from concurrent import futures
from unittest import mock

from neutron_lib.db import api as db_api
from oslo_db.sqlalchemy import engines

from networking_fastsg.model import calls
from networking_fastsg.server.db.sets import followers, hosts
from networking_fastsg.server.entries import store
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.publishing import notifier

# Kolla's size, and without the overflow that would hide the need for a second connection.
POOL_OF_ONE = {"max_pool_size": 1, "max_overflow": 0}
_LONGEST_RUN = 600

_thread = threading.local()


@contextlib.contextmanager
def connected(url):
    """This thread is a server with a pool of one. Only inside `publishing_here`."""
    _thread.engine = engines.create_engine(url, pool_timeout=1, **POOL_OF_ONE)
    try:
        yield
    finally:
        _thread.engine.dispose()


@contextlib.contextmanager
def publishing_here(url):
    """Gives the name of a host that follows nothing yet, and sends it nothing."""
    host = f"host-{uuid.uuid4()}"
    with (
        mock.patch.object(db_api.CONTEXT_WRITER, "get_engine", lambda: _thread.engine),
        mock.patch.multiple(notifier, send=lambda outcome: None, prompt=lambda hosts: None),
        connected(url),
    ):
        follow(host)
        try:
            yield host
        finally:
            _forget(host)


def follow(host, *names):
    subscriptions.follow(subscriptions.Caller(host, calls.RPC_VERSION, "", 0), names)


@store.retried
def _forget(host):
    with store.next_revision() as revision:
        for table in (followers, hosts):
            revision.db.execute(table.delete().filter_by(host=host))


@contextlib.contextmanager
def rivals(urls, step):
    """A server for each URL repeats `step(number)` without a pause. None of them may fail."""
    stop, numbers = threading.Event(), itertools.count()
    deadline, started = time.monotonic() + _LONGEST_RUN, threading.Barrier(len(urls) + 1)

    def repeat(url):
        with connected(url):
            started.wait(_LONGEST_RUN)
            while not stop.is_set() and time.monotonic() < deadline:
                step(next(numbers))

    with futures.ThreadPoolExecutor(len(urls)) as pool:
        running = [pool.submit(repeat, url) for url in urls]
        try:
            started.wait(_LONGEST_RUN)
            yield
        finally:
            stop.set()
    for rival in running:
        rival.result()


def assert_slow_passes_win(url):
    """Against reports, which write a host's row without the revision, and against quick passes."""
    attempts, taken = [], []

    @store.retried
    def a_pass(seconds):
        attempts.append(seconds)
        with store.next_revision() as revision:
            time.sleep(seconds)
            revision.db.execute(of_host.values(sent_revision=revision.number))
        taken.append(revision.number)

    @store.retried
    def report(number):
        with store.transaction() as db:
            db.execute(of_host.values(applied_revision=number + 1))

    with publishing_here(url) as host:
        of_host = hosts.update().filter_by(host=host)
        with rivals([url], report), rivals([url] * 2, lambda number: a_pass(0)):
            for passes in range(1, 100):
                a_pass(0.2)
                if (losses := attempts.count(0.2) - passes) >= 6:
                    break
    assert losses >= 6
    assert len(set(taken)) == len(taken)
