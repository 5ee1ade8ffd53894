"""A whole private cloud."""

import contextlib
import resource
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

from networking_fastsg.sandbox import requirements
from networking_fastsg.sandbox.api import Api
from networking_fastsg.sandbox.auth.identity import make_identity
from networking_fastsg.sandbox.backends.broker import Broker
from networking_fastsg.sandbox.backends.broker_cluster import BrokerCluster
from networking_fastsg.sandbox.backends.bulk import BulkLoader
from networking_fastsg.sandbox.backends.database import Database
from networking_fastsg.sandbox.backends.galera import Galera
from networking_fastsg.sandbox.computes.agents import DhcpAgent
from networking_fastsg.sandbox.computes.compute import Compute
from networking_fastsg.sandbox.errors import SandboxError
from networking_fastsg.sandbox.machine.fabric import Fabric
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import Janitor, Site
from networking_fastsg.sandbox.server import ApiPort, Server
from networking_fastsg.sandbox.spec import CloudSpec


@contextlib.contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _allow_many_sockets() -> None:
    """Traffic at 1 ms holds about a thousand unanswered sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16384)), hard))


class Cloud:
    """Runs for the length of a `with` block, and leaves nothing behind but a failure's logs."""

    def __init__(
        self,
        spec: CloudSpec | None = None,
        name: str | None = None,
        progress: Callable[[str], None] = lambda step: None,
    ) -> None:
        self.spec = spec or CloudSpec()
        if not self.spec.computes:
            raise SandboxError("a cloud needs at least one compute")
        self.site = Site(secrets.token_hex(3) if name is None else name)
        self.controller = self.site.namespace("controller")
        self._fabric = Fabric(self.controller)
        stack = self.spec.stack
        self.database = (Galera if stack.galera else Database)(self.site, self.controller)
        self.broker = (BrokerCluster if stack.broker_cluster else Broker)(
            self.site, self.controller
        )
        self.identity = make_identity(stack, self.database)
        self._port = ApiPort()
        self.servers = [
            Server(self.spec, self.database, self.broker, self.identity, self._port, suffix)
            for suffix in ("", *map(str, range(2, stack.servers + 1)))
        ]
        self.server = self.servers[0]
        self.computes = [
            Compute(number, compute, self._fabric, self.server)
            for number, compute in enumerate(self.spec.computes, start=1)
        ]
        self.dhcp = DhcpAgent(self.computes[0].switch, self.server)
        self.bulk = BulkLoader(self.database)
        # These are the caller's own services, which then end with the cloud.
        self.added_services: list[Service] = []
        self._progress = progress
        self._stack = contextlib.ExitStack()
        self._detached = False

    @property
    def api(self) -> Api:
        """Returns a client of the REST API, as an admin."""
        return self.server.admin

    @property
    def services(self) -> list[Service]:
        services = [*self.database.services, *self.broker.services, *self.identity.services]
        for server in self.servers:
            services += server.services
        services.append(self.dhcp)
        for compute in self.computes:
            services += compute.services
        return services + self.added_services

    def __enter__(self) -> Self:
        requirements.check(self.spec)
        _allow_many_sockets()
        with contextlib.ExitStack() as stack:
            stack.enter_context(_sigterm_interrupts())
            stack.enter_context(self._occupied_site())
            self._start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def detach(self) -> None:
        """Leave the cloud running when the block ends, until `fastsg-sandbox down`."""
        self._detached = True

    @contextlib.contextmanager
    def _occupied_site(self) -> Iterator[None]:
        self.site.create()
        janitor = Janitor(self.site)
        try:
            yield
        except Exception as error:
            error.add_note(f"The cloud's logs are in {self.site.keep_logs()}")
            raise
        finally:
            if not self._detached:
                self._destroy()
            janitor.dismiss()

    def _destroy(self) -> None:
        for service in reversed(self.services):
            service.kill()
        self.site.destroy()
        self._port.release()
        for compute in self.computes:
            for vm in compute.vms:
                vm.silence()

    def _start(self) -> None:
        self._progress("Starting RabbitMQ, MariaDB and Open vSwitch (the first time takes longer)")
        self._fabric.create()
        self.broker.create()
        self.broker.launch()
        self.database.create(self.spec.fastsg)
        self.database.launch()
        for compute in self.computes:
            compute.create()
        self.database.wait_ready()
        self.identity.launch()
        self.broker.wait_ready()
        self.identity.wait_ready()

        self._progress("Starting Neutron's API, RPC server and periodic workers")
        self.server.start()
        # Further servers come up beside the agents.
        further: list[Service] = [it for server in self.servers[1:] for it in server.services]

        self._progress("Starting the agents")
        agents: list[Service] = [compute.agent for compute in self.computes]
        if self.spec.dhcp:
            agents.append(self.dhcp)
        for service in further + agents:
            service.launch()
        for service in further + agents:
            service.wait_ready()
