"""RabbitMQ."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import amqp

from networking_fastsg.sandbox.machine.fabric import CONTROLLER_ADDRESS
from networking_fastsg.sandbox.machine.netns import Namespace
from networking_fastsg.sandbox.machine.processes import run
from networking_fastsg.sandbox.machine.service import Service
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.spec import Settings

# Debian's /usr/sbin/rabbitmq-server is a wrapper that acts on the machine's own broker.
RABBITMQ_SERVER = "/usr/lib/rabbitmq/bin/rabbitmq-server"
# The user is not "guest", who may only connect over loopback.
_USER = "neutron"


class Broker(Service):
    # True if clients declare their exchanges as durable.
    durable = False

    def __init__(self, site: Site, namespace: Namespace, name: str = "broker") -> None:
        super().__init__(site, namespace, name)
        self.address = CONTROLLER_ADDRESS
        self.config: dict[str, object] = {"default_user": _USER, "default_pass": _USER}
        self.services: Sequence[Service] = [self]
        self._folder = site.folder / name
        self.env |= {
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_CONF_ENV_FILE": str(self._folder / "env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self._folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self._folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self._folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self._folder / "data"),
            "RABBITMQ_LOG_BASE": str(self._folder),
            "RABBITMQ_LOGS": "-",
            # Erlang's schedulers spin while idle, which would take a core from the tests.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
        }

    @property
    def login(self) -> str:
        return f"{_USER}:{_USER}@{self.address}:5672"

    def client_settings(self) -> Settings:
        return {"DEFAULT": {"transport_url": f"rabbit://{self.login}/"}}

    def create(self) -> None:
        """One node makes all that it needs when it starts."""

    def _command(self) -> Sequence[object]:
        self._folder.mkdir(exist_ok=True)
        lines = [f"{key} = {value}\n" for key, value in self.config.items()]
        (self._folder / "rabbitmq.conf").write_text("".join(lines))
        return [RABBITMQ_SERVER]

    def _ready(self) -> bool:
        try:
            with self.channel():
                return True
        except (OSError, amqp.AMQPError):
            return False

    @contextlib.contextmanager
    def channel(self) -> Iterator[Any]:
        """Yields a py-amqp channel."""
        node = self._reachable()
        connection = amqp.Connection(node.address, _USER, _USER, read_timeout=30)
        try:
            with node.namespace.entered():
                connection.connect()
            yield connection.channel()
            connection.close()
        finally:
            connection.collect()

    def consumers(self, queue: str) -> int:
        with self.channel() as channel:
            try:
                return int(channel.queue_declare(queue, passive=True).consumer_count)
            except amqp.NotFound:
                return 0

    def control(self, *arguments: str) -> str:
        """Run rabbitmqctl."""
        program = Path(RABBITMQ_SERVER).with_name("rabbitmqctl")
        node = self._reachable()
        return run(*node.namespace.command(program, "--silent", *arguments), env=node.env)

    def _reachable(self) -> "Broker":
        return self
