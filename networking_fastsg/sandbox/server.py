"""Neutron's server: the API, the RPC server and the periodic workers."""

import contextlib
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from networking_fastsg.sandbox import settings
from networking_fastsg.sandbox.api import Api
from networking_fastsg.sandbox.auth.identity import Identity
from networking_fastsg.sandbox.backends.broker import Broker
from networking_fastsg.sandbox.backends.database import Database
from networking_fastsg.sandbox.machine import processes
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.spec import CloudSpec, Settings


def neutron_command(program: str, config: Path) -> Sequence[object]:
    return [Path(sys.executable).with_name(program), "--config-file", config]


class ApiPort:
    """A port on the machine's loopback. The kernel deals its connections out to the servers that
    are up, and gives it to nobody else while none is.
    """

    def __init__(self) -> None:
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.number: int = self._reservation.getsockname()[1]

    def release(self) -> None:
        self._reservation.close()


class Server:
    """Its attributes may be changed; each process reads them when it next starts."""

    def __init__(
        self,
        spec: CloudSpec,
        database: Database,
        broker: Broker,
        identity: Identity,
        port: ApiPort,
        suffix: str = "",
    ) -> None:
        self.host = f"controller{suffix}"
        self.stack = spec.stack
        self.identity = identity
        self.fastsg = spec.fastsg
        self.logging = spec.logging
        self.api_workers = spec.api_workers
        self.rpc_workers = spec.rpc_workers
        self.uwsgi = spec.uwsgi
        self.settings: Settings = spec.settings
        self.database = database
        self.broker = broker
        self.api = ApiServer(self, f"api{suffix}", port)
        self.rpc = RpcServer(self, f"rpc{suffix}")
        self.periodic = PeriodicWorkers(self, f"periodic{suffix}")
        self.services = (self.api, self.rpc, self.periodic)

    @property
    def admin(self) -> Api:
        return Api(self.api.port, self.identity.secret)

    def write_config(self, name: str = "neutron") -> Path:
        folder = self.database.site.folder / self.host
        folder.mkdir(exist_ok=True)
        paste = folder / f"{name}-paste.ini"
        paste.write_text(settings.PASTE.format(identity=self.identity.filters))
        return settings.write(
            folder / f"{name}.conf",
            settings.common(self.host, folder),
            settings.server(paste, self.database.url, self.rpc_workers, self.fastsg, self.logging),
            self.broker.client_settings(),
            self.identity.server_settings(),
            self.settings,
        )

    def start(self) -> None:
        # The API goes first: it fills the segment tables, which the others would race to do.
        self.api.start()
        self.rpc.launch()
        self.periodic.launch()
        self.identity.publish_api(self.admin.url)
        self.rpc.wait_ready()
        self.periodic.wait_ready()

    def stop(self) -> None:
        for service in self.services:
            service.stop()

    def kill(self) -> None:
        for service in self.services:
            service.kill()

    @contextlib.contextmanager
    def down(self) -> Iterator[None]:
        self.kill()
        try:
            yield
        finally:
            self.start()


class _ServerProcess(Service):
    def __init__(self, server: Server, name: str) -> None:
        super().__init__(server.database.site, server.database.namespace, name)
        self._server = server


class ApiServer(_ServerProcess):
    """Runs in the controller's namespace, on a socket handed in from the machine's loopback."""

    def __init__(self, server: Server, name: str, port: ApiPort) -> None:
        super().__init__(server, name)
        self.port = port.number
        self.secret = server.identity.secret

    def launch(self) -> None:
        self.env |= self._server.identity.api_environment()
        self.env["OS_NEUTRON_CONFIG_FILES"] = str(self._server.write_config(self.name))
        with socket.create_server(("127.0.0.1", self.port), reuse_port=True) as listener:
            self._listener = listener.fileno()
            self._spawn(self._command(), pass_fds=[self._listener])

    def _command(self) -> Sequence[object]:
        application, workers = "networking_fastsg.sandbox.wsgi:load()", self._server.api_workers
        if self._server.uwsgi:
            return [
                *("uwsgi", "--master", "--lazy-apps", "--enable-threads", "--need-app"),
                *("--die-on-term", f"--processes={workers}", f"--module={application}"),
                f"--http-socket=fd://{self._listener}",
            ]
        return [
            *(sys.executable, "-m", "gunicorn", application, f"--bind=fd://{self._listener}"),
            *(f"--workers={workers}", "--timeout=600", "--graceful-timeout=5"),
        ]

    def _ready(self) -> bool:
        return self.log().count("API worker loaded") >= self._server.api_workers

    def kill_workers(self, pids: Sequence[int]) -> None:
        """Returns once gunicorn has replaced them."""
        mark = self.log_mark()
        processes.send(pids, signal.SIGKILL)
        self.wait_logged("API worker loaded", mark, times=len(pids))


class RpcServer(_ServerProcess):
    def _command(self) -> Sequence[object]:
        return neutron_command("neutron-rpc-server", self._server.write_config(self.name))

    def _ready(self) -> bool:
        # A call made before its queue exists is lost, and costs the agent a minute.
        return all(
            self._server.broker.consumers(f"{queue}.{self._server.host}")
            >= self._server.rpc_workers
            for queue in ("q-plugin", "q-reports-plugin", "q-server-resource-versions")
        )


class PeriodicWorkers(_ServerProcess):
    def _command(self) -> Sequence[object]:
        return neutron_command("neutron-periodic-workers", self._server.write_config(self.name))

    def _ready(self) -> bool:
        return bool(self.worker_pids())
