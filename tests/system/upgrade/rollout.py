"""A cloud that the released code has made, and the steps that upgrade it."""

import contextlib
import http.client
from collections.abc import Iterator
from unittest import mock

from prometheus_client.parser import text_string_to_metric_families

from networking_fastsg.alembic_migrations import VERSION_TABLE
from networking_fastsg.sandbox import Cloud, CloudSpec, Compute, ComputeSpec, wait_until
from networking_fastsg.sandbox.backends.database import Database
from networking_fastsg.sandbox.errors import WaitTimeout
from networking_fastsg.sandbox.machine.service import Service
from tests.system.upgrade.scene import PATIENCE
from tests.system.upgrade.versions import Version

_METRICS_PORT = 9697
# Seconds from SIGTERM to SIGKILL, as Docker gives. An agent ends its loop in them, but lingers.
_GRACE = 10


def released_cloud(released: Version) -> contextlib.AbstractContextManager[Cloud]:
    """The first agent's file sets an option that the checkout no longer has."""
    usual = {"sync_interval": 3, "metrics_port": _METRICS_PORT}
    agents = [ComputeSpec(settings={"fastsg": it}) for it in (usual | {"stateless": True}, usual)]
    # No periodic audit comes in time, so what is repaired is repaired by the one at a start.
    spec = CloudSpec(agents, dhcp=True, settings={"fastsg": {"audit_interval": 86400}})
    return _running(Cloud(spec), released)


def released_api(released: Version) -> contextlib.AbstractContextManager[Cloud]:
    """A cloud in which the API is the only process of Neutron's."""
    cloud = Cloud(CloudSpec([ComputeSpec()]))
    for service in (cloud.server.rpc, cloud.server.periodic, cloud.computes[0].agent):
        service.launch = service.wait_ready = lambda: None
    return _running(cloud, released)


@contextlib.contextmanager
def _running(cloud: Cloud, released: Version) -> Iterator[Cloud]:
    database = cloud.database
    for service in (database, *_our_services(cloud)):
        released.give_to(service)

    def create(_fastsg: bool) -> None:
        # The sandbox's cache has our tables as the checkout makes them. Take only Neutron's.
        Database.create(database, fastsg=False)
        database.start()
        database.manage("--subproject", "networking-fastsg", "upgrade", "heads")
        database.stop()

    with mock.patch.object(database, "create", create), cloud:
        yield cloud


def _our_services(cloud: Cloud) -> list[Service]:
    return [*cloud.server.services, *(compute.agent for compute in cloud.computes)]


def schema_revisions(database: Database) -> set[str]:
    return {row["version_num"] for row in database.sql(f"SELECT * FROM {VERSION_TABLE}")}


class Rollout:
    """A step that has been made is not made again, so a test can ask for those that it needs."""

    def __init__(self, cloud: Cloud, released: Version, current: Version) -> None:
        self._cloud = cloud
        self._released = released
        self._current = current
        self._upgraded: set[Service] = set()

    def version_of(self, service: Service) -> Version:
        return self._current if service in self._upgraded else self._released

    def assert_versions(self) -> None:
        """Each process runs the code that it should, and the schema is that of its migration."""
        database = self._cloud.database
        for service in (database, *_our_services(self._cloud)):
            assert service.running, service.name
            assert self.version_of(service).is_run_by(service), service.name
        assert schema_revisions(database) == self.version_of(database).migration_heads()

    def migrate(self) -> None:
        database = self._cloud.database
        if database not in self._upgraded:
            self._current.give_to(database)
            self._upgraded.add(database)
            database.manage("upgrade", "heads")
        self.assert_versions()

    def upgrade(self, *services: Service) -> None:
        self.migrate()
        for service in services:
            if service not in self._upgraded:
                with contextlib.suppress(WaitTimeout):
                    service.stop(timeout=_GRACE)
                with service.down():
                    self._current.give_to(service)
                    self._upgraded.add(service)
        self.assert_versions()

    def wait_settled(self, compute: Compute) -> None:
        """Until its agent has heard from the server, and has written all that its ports need."""

        def is_settled() -> bool:
            status = self.version_of(compute.agent).ctl(compute, "status")
            return (
                status["last_sync_age"] is not None
                and status["switch_confirmed"]
                and status["ports"] == len(compute.vms)
                and not (status["pending_ports"] or status["pending_groups"])
            )

        wait_until(is_settled, f"{compute.host} to settle", PATIENCE, interval=0.2)
        compute.wait_quiet()

    def status_keys(self, compute: Compute) -> set[str]:
        status = self.version_of(compute.agent).ctl(compute, "status")
        return {*status, *(f"counters.{name}" for name in status["counters"])}


def metric_names(compute: Compute) -> set[str]:
    """Each with its type and the names of its labels."""
    with contextlib.closing(
        http.client.HTTPConnection("127.0.0.1", _METRICS_PORT, timeout=60)
    ) as link:
        with compute.namespace.entered():
            link.connect()
        link.request("GET", "/metrics")
        text = link.getresponse().read().decode()
    return {
        " ".join([sample.name, family.type, *sorted(sample.labels)])
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
