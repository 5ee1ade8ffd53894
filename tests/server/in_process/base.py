"""Neutron's in-process API server, on SQLite, with our plugin and mechanism driver loaded."""

import contextlib
import math
from unittest import mock

import sqlalchemy as sa
from neutron.conf.plugins.ml2 import config as ml2_config
from neutron.tests.unit.extensions import test_securitygroup
from oslo_config import cfg

# Neutron's fixture creates the tables once, from the models that are imported by then.
import networking_fastsg.server.plugin  # noqa: F401


# The base class has moved between releases; this module always knows where it is.
class WithFastsg(test_securitygroup.test_db_base_plugin_v2.NeutronDbPluginV2TestCase):
    """List this last among the bases of a test case: it overrides the plugins they ask for."""

    mechanism_drivers = ("logger", "fastsg")
    service_plugins = ("fastsg",)

    def setUp(self, plugin=None, service_plugins=None, ext_mgr=None):
        # The in-memory database has one connection, which the publisher's thread would roll back
        # under the request. Changes are still captured.
        no_thread = mock.patch("networking_fastsg.server.publishing.publisher.wake")
        no_thread.start()
        self.addCleanup(no_thread.stop)
        # Neutron would read the agents' versions again each minute, in a request that we count.
        no_expiry = mock.patch("neutron.api.rpc.callbacks.version_manager.VERSIONS_TTL", math.inf)
        no_expiry.start()
        self.addCleanup(no_expiry.stop)
        ml2_config.register_ml2_plugin_opts()
        cfg.CONF.set_override("mechanism_drivers", list(self.mechanism_drivers), group="ml2")
        super().setUp("ml2", list(self.service_plugins), ext_mgr)


@contextlib.contextmanager
def running(**settings):
    """Neutron's test case, used only for the server that it sets up."""
    server = type("Server", (WithFastsg,), {"runTest": lambda self: None, **settings})()
    try:
        server.setUp()
        # A test's agents report once, and must outlive it on a slow machine too.
        cfg.CONF.set_override("agent_down_time", 1800)
        yield server
    finally:
        server.doCleanups()


@contextlib.contextmanager
def statements(database):
    seen = []

    def record(connection, cursor, statement, *rest):
        seen.append(" ".join(statement.split()))

    sa.event.listen(database, "before_cursor_execute", record)
    try:
        yield seen
    finally:
        sa.event.remove(database, "before_cursor_execute", record)
